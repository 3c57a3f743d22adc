"""The laboratory's own images, with their labels and descriptions."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from conceptlens.cases.folder import is_store
from conceptlens.errors import InvalidData
from conceptlens.evaluation.encoding import read_for
from conceptlens.evaluation.intended_use import objection_to
from conceptlens.images import Pixels, Preprocessing
from conceptlens.labels import Columns, Dataset
from conceptlens.labels.descriptions import read_descriptions
from conceptlens.labels.discover import read_images_or_dataset
from conceptlens.labels.loading import ImageStream, sample_of
from conceptlens.runtime.model import Model
from conceptlens.util.arrays import Floats, Indexes
from conceptlens.util.progress import Reporter

from ..methods.parts.folds import dealt_into_folds

_FOLDS = 5
_MOST_A_LABEL = 60
_MOST_UNLABELLED = 300


def _read(model: Model, data: Path, columns: Columns) -> Dataset:
    if not is_store(data):
        return read_for(model, data, columns, keep_unlabelled=True)
    from conceptlens.labels.reviewed import read_reviewed  # slow to import

    return read_reviewed(data, weighted=False).for_model(model.classifier.labels)


def _not_too_many(dataset: Dataset) -> Dataset:
    """Keep a random few of each label, of the images with no finding, and of the unlabelled."""
    order = np.random.default_rng(0).permutation(len(dataset.files))
    targets = dataset.targets[order]
    is_labelled = np.isfinite(targets).any(1)
    kinds = np.column_stack([targets == 1, is_labelled & ~(targets == 1).any(1), ~is_labelled])
    most = np.append(np.full(kinds.shape[1] - 1, _MOST_A_LABEL), _MOST_UNLABELLED)
    kept = np.sort(order[(kinds & (kinds.cumsum(0) <= most)).any(1)])
    if len(kept) == len(order):
        return dataset
    note = f"It uses {len(kept):,} of the {len(order):,} images. `train --from` would use all."
    return dataset.select(kept).noting(note)


def read_local_data(model: Model, data: Path, unlabelled: Path | None, columns: Columns) -> Dataset:
    """A test split is left alone, so that it can judge the new bundle."""
    dataset = _read(model, data, columns)
    if len(test := dataset.rows_of("test")):
        if len(test) == len(dataset.files):
            raise InvalidData("All the images are in the test split, which adapt leaves alone.")
        dataset = dataset.select(np.setdiff1d(np.arange(len(dataset.files)), test))
        dataset = dataset.noting("The test split is left out, for `conceptlens compare`.")
    if unlabelled:
        own, dataset = len(dataset.files), dataset.joined(read_images_or_dataset(unlabelled))
        dataset = dataset.noting(f"--unlabelled adds {len(dataset.files) - own:,} to its {own:,}.")
    return _not_too_many(dataset)


@dataclass(frozen=True)
class LocalImages:
    dataset: Dataset
    pixels: Pixels
    descriptions: Floats
    """Shaped like the model's codes, with NaN for what nobody has described."""

    @classmethod
    def read(cls, model: Model, dataset: Dataset, reporter: Reporter) -> Self:
        objection = objection_to(dataset, model.manifest.intended_use, by_tags=True)
        advance = reporter.task("Reading the images")
        stream = ImageStream(dataset, model.manifest.preprocessing, advance, objection)
        pixels, dataset = np.concatenate(list(stream)), stream.readable()
        descriptions, notes = read_descriptions(dataset, model.concepts)
        return cls(dataset.noting(*notes), pixels, descriptions)

    def framed_by(self, preprocessing: Preprocessing, most: int | None = None) -> Pixels:
        """Read them again in that way; with `most`, only that many of the labelled ones."""
        dataset = sample_of(self.dataset.select(self.labelled), most) if most else self.dataset
        return np.concatenate(list(ImageStream(dataset, preprocessing)))

    def at_zoom(self, preprocessing: Preprocessing) -> Self:
        return replace(self, pixels=self.framed_by(preprocessing))

    @property
    def targets(self) -> Floats:
        return self.dataset.targets

    @property
    def labelled(self) -> Indexes:
        return np.flatnonzero(np.isfinite(self.targets).any(1))

    @property
    def unlabelled(self) -> Indexes:
        return np.flatnonzero(np.isnan(self.targets).all(1))

    def folds(self) -> Indexes:
        """Return each image's fold. A patient's images and an image's copies share one."""
        groups, folds = self.dataset.group_numbers(), np.full(len(self.targets), -1)
        rows = self.labelled
        folds[rows] = dealt_into_folds(groups[rows], self.targets[rows], _FOLDS)
        of_group = np.arange(groups.max() + 1) % _FOLDS
        of_group[groups[rows]] = folds[rows]
        return of_group[groups]
