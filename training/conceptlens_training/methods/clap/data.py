"""CLAP's data: labelled and unlabelled images, and the columns of measured concepts."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from conceptlens.bundle.manifest import Manifest
from conceptlens.labels import Dataset, read_dataset
from conceptlens.labels.measurements import numbers_in

from ...data.cache import Cache, MethodArrays, TrainingData
from .config import ClapTraining


def measurements(cache: Cache) -> NDArray[np.float32]:
    """(images, measured concepts), with NaN for unknown."""
    return cache.arrays["measured"]


def read_images(path: Path, config: ClapTraining, parent: Manifest | None) -> TrainingData:
    """A concept that a parent model already measures needs no column."""
    names = config.clap.measured
    expected = [label.name for label in parent.labels] if parent else []
    dataset = read_dataset(path, config.columns, True, not_labels=names, expected=expected)
    if parent:
        dataset = dataset.with_columns(names)

    def arrays(images: Dataset) -> MethodArrays:
        columns = np.array([numbers_in(images, name) for name in names], np.float32)
        return {"measured": columns.reshape(len(names), len(images.files)).T}

    measured = arrays(dataset)["measured"].tobytes()
    return TrainingData(dataset, arrays=arrays, identity=measured, has_measurements=bool(names))
