"""Columns of numbers, as people write them."""

import re

import numpy as np

from ..errors import InvalidData
from ..util.arrays import Floats
from .cells import number_text
from .dataset import Dataset, fold

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def numbers_in(dataset: Dataset, name: str, what: str = "measured concept") -> list[float]:
    """NaN is a blank."""
    cells = list(map(number_text, dataset.column(name)))
    # 1,250 may be either. Another cell of the column, such as 1,5, has to show which.
    decimal_comma = any("," in cell and not _THOUSANDS.fullmatch(cell) for cell in cells)
    texts = [cell.replace(",", ".") if decimal_comma else cell for cell in cells]
    for file, cell, text in zip(dataset.files, dataset.column(name), texts, strict=True):
        if text and not (_NUMBER.fullmatch(text) and abs(float(text)) < 1e18):
            raise InvalidData(
                f"The {what} {name!r} has {cell!r} for {file.name}. It needs a number,"
                " without units or a thousands separator, or a blank."
            )
    return [float(text or "nan") for text in texts]


def sampling_weights(dataset: Dataset) -> Floats | None:
    """For each target, 1 over the chance that it had of being known. None without such a column.

    A column named like `weight.Effusion` stands in for `weight`, for that label.
    """
    if not (name := dataset.weight_column):
        return None
    present = set(map(fold, dataset.columns))
    sources = [f"{name}.{label}" for label in dataset.labels]
    sources = [each if fold(each) in present else name for each in sources]
    numbers = {each: numbers_in(dataset, each, "column of weights") for each in set(sources)}
    weights = np.array([numbers[each] for each in sources]).T.reshape(dataset.targets.shape)
    known = np.isfinite(dataset.targets)
    for row, column in np.argwhere(known & ~(weights >= 0))[:1]:
        raise InvalidData(
            f"{sources[column]!r} needs a number, of 0 or more, for {dataset.files[row]}."
        )
    return np.where(known, weights, 0)
