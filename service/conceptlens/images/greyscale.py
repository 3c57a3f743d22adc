"""DICOM's greyscale pipeline (PS3.3 C.11): modality transform, VOI transform, then polarity."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.multival import MultiValue

from . import depth

Values = NDArray[np.float64]


def to_grey(stored: NDArray[Any], dataset: Dataset) -> NDArray[np.uint8]:
    """Stored values to 0 (black) .. 255 (white)."""
    if stored.dtype.kind == "f" or stored.dtype.itemsize > 2:
        return _present(stored.astype(np.float64), dataset)
    # Working out each possible value once is far cheaper than working out each pixel.
    levels = np.arange(int(stored.min()), int(stored.max()) + 1)
    table = np.zeros(2**16, np.uint8)
    table[levels] = _present(levels.astype(np.float64), dataset)  # negative levels wrap, as below
    return table[stored]


def _present(stored: Values, dataset: Dataset) -> NDArray[np.uint8]:
    stored = np.nan_to_num(stored, nan=0, posinf=0, neginf=0)
    transform = _macro(dataset, "PixelValueTransformationSequence")
    values, low, high = _modality(stored, transform, dataset)
    unit = _voi(values, _macro(dataset, "FrameVOILUTSequence"), dataset)
    if unit is None:
        unit = (values - low) / ((high - low) or 1)
    # MONOCHROME1 images normally carry both marks, and they mean the same single inversion.
    inverse = dataset.get("PresentationLUTShape") == "INVERSE"
    if inverse or dataset.PhotometricInterpretation == "MONOCHROME1":
        unit = 1 - unit
    return depth.to_bytes(unit)


def _macro(dataset: Dataset, name: str) -> Dataset:
    """Where the tags are: in a functional group for enhanced images, else at the top."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if dataset.get(groups) and dataset[groups][0].get(name):
            item: Dataset = dataset[groups][0][name][0]
            return item
    return dataset


def _number(tags: Dataset, name: str) -> float | None:
    """The first value; None if it is missing or no number."""
    try:
        value = tags.get(name)
        number = float(value[0] if isinstance(value, MultiValue) else value)
    except (TypeError, ValueError, IndexError):
        return None
    return number if math.isfinite(number) else None


def _modality(stored: Values, tags: Dataset, dataset: Dataset) -> tuple[Values, float, float]:
    """The values after the modality LUT or rescale, and the ends of their possible range."""
    if tags.get("ModalityLUTSequence"):
        values, top = _look_up(stored, tags.ModalityLUTSequence[0], dataset)
        return values, 0, top
    ends: tuple[float, float]
    if "PixelData" not in dataset:  # floating-point pixels
        ends = stored.min(), stored.max()
    elif dataset.BitsStored >= 16:  # often only the container's size
        ends = depth.used_range(stored.min(), stored.max())
    else:
        ends = depth.integer_range(dataset.BitsStored, signed=dataset.PixelRepresentation == 1)
    slope, intercept = _number(tags, "RescaleSlope") or 1, _number(tags, "RescaleIntercept") or 0
    low, high = sorted(end * slope + intercept for end in ends)
    return stored * slope + intercept, low, high


def _voi(values: Values, tags: Dataset, dataset: Dataset) -> Values | None:
    """0..1 by the first VOI LUT, or else the first window; None if neither is usable."""
    if tags.get("VOILUTSequence"):
        shown, top = _look_up(values, tags.VOILUTSequence[0], dataset)
        return shown / top
    centre, width = _number(tags, "WindowCenter"), _number(tags, "WindowWidth")
    if centre is None or width is None or width <= 0:
        return None
    function = tags.get("VOILUTFunction")
    if function == "SIGMOID":
        return (1 + np.tanh(2 * (values - centre) / width)) / 2
    if function == "LINEAR_EXACT":
        return (values - centre) / width + 0.5
    return (values - (centre - 0.5)) / max(width - 1, 1e-9) + 0.5


def _look_up(values: Values, item: Dataset, dataset: Dataset) -> tuple[Values, int]:
    """The table's output, and the largest output that its bit depth allows."""
    entries, first, bits = item.LUTDescriptor
    entries = entries % 2**16 or 2**16
    if first >= 2**15 and values.max() < first and values.min() < 0:
        first -= 2**16  # implicit VR: a signed number was read as unsigned
    table = item.LUTData
    if isinstance(table, bytes):
        order = ">" if dataset.original_encoding[1] is False else "<"
        table = np.frombuffer(table, "u1" if len(table) < 2 * entries else f"{order}u2")
    table = np.atleast_1d(np.asarray(table, np.float64))[:entries]
    index = np.clip(np.rint(values) - first, 0, len(table) - 1).astype(np.intp)
    top = (
        2**bits - 1 if bits < 16 and table.max() < 2**bits else depth.used_range(0, table.max())[1]
    )
    return table[index], top
