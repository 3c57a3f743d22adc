"""CLAP's data: labelled and unlabelled images, and the columns of measured concepts."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from conceptlens.datasets import Dataset, read_dataset
from conceptlens.datasets.labels import number_text
from conceptlens.errors import InvalidData

from ..cache import Source
from ..config import TrainConfig

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def _numbers(dataset: Dataset, name: str) -> list[float]:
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


def _measurements(names: Sequence[str], dataset: Dataset) -> NDArray[np.float32]:
    columns = [_numbers(dataset, name) for name in names]
    return np.array(columns, np.float32).reshape(len(names), len(dataset.files)).T


def read_images(data: Path, config: TrainConfig, inherited: Sequence[str]) -> Source:
    """A concept that a parent model already measures needs no column."""
    names = config.clap.measured
    dataset = read_dataset(data, config.columns, keep_unlabelled=True, not_labels=names)
    dataset = dataset.with_columns(inherited)
    values = _measurements(names, dataset)
    return Source(dataset, measured=partial(_measurements, names), identity=values.tobytes())
