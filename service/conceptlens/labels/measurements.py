"""Columns of numbers, as people write them."""

import re

from ..errors import InvalidData
from .cells import number_text
from .dataset import Dataset

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def numbers_in(dataset: Dataset, name: str) -> list[float]:
    """NaN is a blank."""
    cells = list(map(number_text, dataset.column(name)))
    # 1,250 may be either. Another cell of the column, such as 1,5, has to show which.
    decimal_comma = any("," in cell and not _THOUSANDS.fullmatch(cell) for cell in cells)
    texts = [cell.replace(",", ".") if decimal_comma else cell for cell in cells]
    for file, cell, text in zip(dataset.files, dataset.column(name), texts, strict=True):
        if text and not (_NUMBER.fullmatch(text) and abs(float(text)) < 1e18):
            raise InvalidData(
                f"The measured concept {name!r} has {cell!r} for {file.name}. It needs a number,"
                " without units or a thousands separator, or a blank."
            )
    return [float(text or "nan") for text in texts]
