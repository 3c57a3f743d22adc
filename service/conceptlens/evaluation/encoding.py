"""Runs a model over a data set."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..bundle.graphs import Floats
from ..datasets import Columns, Dataset, read_dataset
from ..datasets.dataset import SPLITS, fold
from ..datasets.loading import ImageStream
from ..datasets.table import reading_for
from ..errors import InvalidData
from ..explain.predictor import Predictor
from ..explain.sessions import Arrays
from ..images import Pixels
from ..progress import Progress
from .scores import Outcomes

_KEPT = ("code", "style", "features", "familiar")
_BATCH = 64


@dataclass(frozen=True)
class Encoded:
    dataset: Dataset
    batch: Arrays

    def outcomes(self, predictor: Predictor) -> Outcomes:
        return outcomes_of(
            predictor, self.batch, self.dataset.targets, self.dataset.group_numbers()
        )


def outcomes_of(
    predictor: Predictor, batch: Arrays, targets: Floats, groups: NDArray[np.intp]
) -> Outcomes:
    parts = np.array_split(batch["code"], 1 + len(targets) // 4096)
    probabilities = np.vstack([predictor.score(codes)["probabilities"] for codes in parts])
    decisions = predictor.decide(probabilities)
    return Outcomes(targets, probabilities, decisions, batch["familiar"], groups)


def encode_all(predictor: Predictor, chunks: Iterable[Sequence[Pixels] | Pixels]) -> Arrays:
    kept = []
    for chunk in chunks:
        for start in range(0, len(chunk), _BATCH):
            batch = predictor.encode(np.asarray(chunk[start : start + _BATCH]))
            kept.append({name: batch[name] for name in _KEPT})
    return {name: np.concatenate([batch[name] for batch in kept]) for name in _KEPT}


def encode(predictor: Predictor, dataset: Dataset, progress: Progress | None) -> Encoded:
    stream = ImageStream(dataset, predictor.manifest.preprocessing, progress)
    batch = encode_all(predictor, stream)
    return Encoded(stream.readable(), batch)


def read_for(
    predictor: Predictor, data: str | os.PathLike[str], columns: Columns | None
) -> Dataset:
    """The data with the model's task and labels."""
    predictor.need_labels()
    columns = (columns or Columns()).model_copy(update={"task": predictor.manifest.task})
    measured = [each.source for each in predictor.space.concepts if each.scale and each.source]
    with reading_for(predictor.labels):
        return read_dataset(data, columns, not_labels=measured).for_model(predictor.labels)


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
