"""CLAP's data: labelled and unlabelled images, and the columns of measured concepts."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from conceptlens.datasets import Dataset, read_dataset
from conceptlens.datasets.measurements import numbers_in

from ..cache import Source
from ..config import TrainConfig


def _measurements(names: Sequence[str], dataset: Dataset) -> NDArray[np.float32]:
    columns = [numbers_in(dataset, name) for name in names]
    return np.array(columns, np.float32).reshape(len(names), len(dataset.files)).T


def read_images(data: Path, config: TrainConfig, inherited: Sequence[str]) -> Source:
    """A concept that a parent model already measures needs no column."""
    names = config.clap.measured
    dataset = read_dataset(data, config.columns, keep_unlabelled=True, not_labels=names)
    dataset = dataset.with_columns(inherited)
    values = _measurements(names, dataset)
    return Source(dataset, measured=partial(_measurements, names), identity=values.tobytes())
