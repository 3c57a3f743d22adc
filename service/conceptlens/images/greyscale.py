"""DICOM's greyscale pipeline (PS3.3 C.11): modality transform, VOI transform, polarity, padding."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from . import depth
from .header import macro, tag_number

Values = NDArray[np.float64]
Shown = Callable[[Values], Values]
"""From stored values to 0 (black) .. 1 (white), before any inversion."""

_BLIND = 1 / 8  # a window is unusable if it leaves the whole picture this near to black or white


def to_grey(
    stored: NDArray[Any], dataset: Dataset, rule: depth.Rule, sample: NDArray[Any] | None = None
) -> NDArray[np.uint8]:
    """Stored values, (height, width), to 0 (black) .. 255 (white).

    `sample` is some of the values that count as picture; by default, of all.
    """
    sample = depth.sample_of(stored) if sample is None else sample
    shown = _presentation(sample[~_is_padding(sample, dataset)], dataset, rule)
    # MONOCHROME1 images normally carry both marks, and they mean the same single inversion.
    inverse = dataset.get("PresentationLUTShape") == "INVERSE"
    inverse = inverse or dataset.PhotometricInterpretation == "MONOCHROME1"

    def grey(values: NDArray[Any]) -> NDArray[np.uint8]:
        unit = shown(np.nan_to_num(values.astype(np.float64), nan=0, posinf=0, neginf=0))
        return depth.to_bytes(
            np.where(_is_padding(values, dataset), 0, 1 - unit if inverse else unit)
        )

    table = None
    if stored.dtype.kind != "f" and stored.dtype.itemsize <= 2:
        # Working out each possible value once is far cheaper than working out each pixel.
        levels = np.arange(int(stored.min()), int(stored.max()) + 1)
        table = np.zeros(2**16, np.uint8)
        table[levels] = grey(levels)  # negative levels wrap, here as below
    result = np.empty(stored.shape, np.uint8)
    for rows in depth.strips(*stored.shape):
        result[rows] = grey(stored[rows]) if table is None else table[stored[rows]]
    return result


def _is_padding(stored: NDArray[Any], dataset: Dataset) -> NDArray[np.bool_]:
    """The pixels that the file says are no part of the picture."""
    for kind in ("", "Float", "DoubleFloat"):
        value = tag_number(dataset, f"{kind}PixelPaddingValue")
        if value is None:
            continue
        limit = tag_number(dataset, f"{kind}PixelPaddingRangeLimit")
        ends = [value, value if limit is None else limit]
        if not kind:  # writers mix up US and SS
            signed = dataset.get("PixelRepresentation") == 1
            ends = [(end + 2**15 * signed) % 2**16 - 2**15 * signed for end in ends]
        return (min(ends) <= stored) & (stored <= max(ends))
    return np.zeros(stored.shape, bool)


def _presentation(sample: NDArray[Any], dataset: Dataset, rule: depth.Rule) -> Shown:
    """By the file's VOI LUT or window; or if it has no usable one, by the sample's own range."""
    transform = macro(dataset, "PixelValueTransformationSequence")
    modality_lut = _lookup_table(transform, "ModalityLUTSequence", dataset)
    slope = tag_number(transform, "RescaleSlope") or 1
    intercept = tag_number(transform, "RescaleIntercept") or 0

    def modality(stored: Values) -> Values:
        return modality_lut.apply(stored) if modality_lut else stored * slope + intercept

    voi = _voi(macro(dataset, "FrameVOILUTSequence"), dataset)
    if voi:
        # A few values are enough to see that a window shows something, as nearly all do.
        some = np.sort(sample[:: 1 + len(sample) // 2000]).astype(np.float64)
        some = some[len(some) // 100 : len(some) - len(some) // 100]
        if len(some) and not _is_blind(voi(modality(some)), some):
            return lambda stored: voi(modality(stored))
    if modality_lut:
        return lambda stored: modality(stored) / modality_lut.top

    low: float
    high: float
    if "PixelData" in dataset and dataset.BitsAllocated <= 8:
        low = -(2 ** (dataset.BitsStored - 1)) if dataset.PixelRepresentation == 1 else 0
        high = low + 2**dataset.BitsStored - 1
    else:
        low, high = depth.range_of(
            depth.picture_levels(sample), rule, dataset.get("BitsStored") or 0
        )
    if slope < 0:
        low, high = high, low
    return lambda stored: (stored - low) / ((high - low) or 1)


def _is_blind(shown: Values, stored: Values) -> bool:
    """Whether a picture that isn't flat comes out all but black, or all but white."""
    return bool(stored[0] < stored[-1] and (shown.max() < _BLIND or shown.min() > 1 - _BLIND))


def _voi(tags: Dataset, dataset: Dataset) -> Shown | None:
    """The first VOI LUT, or else the first window."""
    if table := _lookup_table(tags, "VOILUTSequence", dataset):
        return lambda values: table.apply(values) / table.top
    centre, width = tag_number(tags, "WindowCenter"), tag_number(tags, "WindowWidth")
    if centre is None or width is None or width <= 0:
        return None
    function = tags.get("VOILUTFunction")
    if function == "SIGMOID":
        return lambda values: (1 + np.tanh(2 * (values - centre) / width)) / 2
    if function == "LINEAR_EXACT":
        return lambda values: (values - centre) / width + 0.5
    return lambda values: (values - (centre - 0.5)) / max(width - 1, 1e-9) + 0.5


class _LookupTable:
    def __init__(self, item: Dataset, dataset: Dataset) -> None:
        entries, self._first, _ = item.LUTDescriptor
        entries = entries % 2**16 or 2**16
        may_be_negative = dataset.get("PixelRepresentation") == 1
        may_be_negative = may_be_negative or (tag_number(dataset, "RescaleIntercept") or 0) < 0
        if self._first >= 2**15 and may_be_negative:
            self._first -= 2**16  # implicit VR: a signed number was read as unsigned
        table = item.LUTData
        if isinstance(table, bytes):
            order = ">" if dataset.original_encoding[1] is False else "<"
            table = np.frombuffer(table, "u1" if len(table) < 2 * entries else f"{order}u2")
        self._table = np.atleast_1d(np.asarray(table, np.float64))[:entries]
        self.top = 2 ** depth.bits_for(self._table.max()) - 1
        """White. The entries say how deep they are, whatever the descriptor declares."""

    def apply(self, values: Values) -> Values:
        index = np.clip(np.rint(values) - self._first, 0, len(self._table) - 1)
        return self._table[index.astype(np.intp)]


def _lookup_table(tags: Dataset, sequence: str, dataset: Dataset) -> _LookupTable | None:
    """The first item that really holds a table."""
    for item in tags.get(sequence) or ():
        if item.get("LUTData") and item.get("LUTDescriptor"):
            return _LookupTable(item, dataset)
    return None
