"""Runs a model over a data set."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import InvalidData
from ..images import Pixels
from ..labels import Columns, Dataset, read_dataset
from ..labels.dataset import SPLITS, fold
from ..labels.loading import ImageStream
from ..labels.measurements import sampling_weights
from ..labels.table import reading_for
from ..runtime.assessment import reported_findings
from ..runtime.model import Model
from ..runtime.sessions import CPU_BATCH_PIXELS
from ..util.arrays import Flags, Floats, Indexes
from ..util.progress import Progress
from .scores import Outcomes

_CODES_AT_ONCE = 4096


@dataclass(frozen=True)
class Encoded:
    """What is kept of many images' encodings: a row for each."""

    codes: Floats
    features: Floats
    familiar: Flags

    def outcomes(
        self, model: Model, targets: Floats, groups: Indexes, weights: Floats | None = None
    ) -> Outcomes:
        """The model's answers for these codes, beside the truth."""
        parts = np.array_split(self.codes, 1 + len(self.codes) // _CODES_AT_ONCE)
        probabilities = np.vstack([model.classifier.classify(part).probabilities for part in parts])
        decisions = model.classifier.decide(probabilities)
        findings = reported_findings(model.manifest, probabilities, decisions)
        return Outcomes(targets, probabilities, decisions, self.familiar, groups, findings, weights)


@dataclass(frozen=True)
class EncodedDataset:
    dataset: Dataset
    """The readable images."""
    images: Encoded

    def outcomes(self, model: Model) -> Outcomes:
        dataset = self.dataset
        weights = sampling_weights(dataset)
        return self.images.outcomes(model, dataset.targets, dataset.group_numbers(), weights)


def in_batches(model: Model, chunks: Iterable[Sequence[Pixels] | Pixels]) -> Iterable[Pixels]:
    """Chunks of images, cut into batches of a size that suits the model."""
    size = max(1, CPU_BATCH_PIXELS // model.manifest.preprocessing.size**2)
    for chunk in chunks:
        for start in range(0, len(chunk), size):
            yield np.asarray(chunk[start : start + size])


def encode_all(model: Model, chunks: Iterable[Sequence[Pixels] | Pixels]) -> Encoded:
    codes, features, familiar = [], [], []
    for pixels in in_batches(model, chunks):
        encoding = model.concepts.encode(pixels)
        codes.append(encoding.code)
        features.append(encoding.features)
        familiar.append(model.familiar(encoding))
    return Encoded(np.concatenate(codes), np.concatenate(features), np.concatenate(familiar))


def encode_dataset(model: Model, dataset: Dataset, progress: Progress | None) -> EncodedDataset:
    stream = ImageStream(dataset, model.manifest.preprocessing, progress)
    images = encode_all(model, stream)
    return EncodedDataset(stream.readable(), images)


def read_for(model: Model, data: str | os.PathLike[str], columns: Columns | None) -> Dataset:
    """The data with the model's task and labels."""
    model.classifier.need_labels()
    labels = model.classifier.labels
    columns = (columns or Columns()).model_copy(update={"task": model.manifest.task})
    measured = model.concepts.measured_columns().values()
    with reading_for(labels):
        dataset = read_dataset(data, columns, not_labels=measured).for_model(labels)
    weights = sampling_weights(dataset)
    if weights is None or weights.all():
        return dataset
    if not weights.any():
        raise InvalidData("Every sampling weight is 0.")
    counted = replace(dataset, targets=np.where(weights > 0, dataset.targets, np.nan))
    return counted.select(np.flatnonzero(weights.any(1)))


def choose_split(dataset: Dataset, split: str | None, usual: str) -> tuple[Dataset, str]:
    """The named split. Without a name: the usual one, or everything if the data isn't split."""
    if split == "all":
        return dataset, "all"
    if split is None and not any(dataset.splits):
        advice = "If the model was trained on some of it, give its run's split.csv instead."
        return dataset.noting(f"The data has no splits, so all of it is used. {advice}"), "all"
    name = SPLITS.get(fold(split), split) if split else usual
    if not len(rows := dataset.rows_of(name)):
        choices = ", ".join(sorted({*dataset.splits, "all"} - {""}))
        raise InvalidData(f"The data has no {name!r} split. Choose with --split from: {choices}.")
    return dataset.select(rows), name
