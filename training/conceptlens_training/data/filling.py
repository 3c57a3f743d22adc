"""Reads a run's images into its cache, and writes which went where."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from conceptlens.bundle.manifest import IntendedUse
from conceptlens.bundle.splits import SplitRecord, digests_of
from conceptlens.evaluation.intended_use import objection_to
from conceptlens.images import Preprocessing
from conceptlens.labels import Dataset
from conceptlens.labels.loading import ImageStream, Skipped
from conceptlens.labels.measurements import sampling_weights
from conceptlens.labels.writing import labels_and_further_columns, write_table
from conceptlens.util.files import as_cell, replacing, write_csv
from conceptlens.util.progress import Progress

from .augment import AugmentConfig
from .cache import ANCESTORS_KEY, INDEX_FILE, PIXELS_FILE, WEIGHTS_KEY, TrainingData
from .splitting import ADDED, SplitConfig, with_splits


def build_cache(
    run: Path,
    data: TrainingData,
    preprocessing: Preprocessing,
    split: SplitConfig | None,
    augment: AugmentConfig,
    progress: Progress,
    earlier: SplitRecord,
    use: IntendedUse,
) -> Dataset:
    """Also writes split.csv and skipped.csv. Returns the readable images, with their splits.

    Without `split`, all of them are for training.
    """
    stream = ImageStream(
        data.dataset, preprocessing, progress, objection_to(data.dataset, use, by_tags=True)
    )
    known: list[str] = []
    with replacing(run / PIXELS_FILE) as temporary, temporary.open("wb") as file:
        for chunk in stream:
            augment.refuse_flips_for(stream.modalities)
            file.write(chunk.tobytes())
            known += earlier.splits_of(digests_of(chunk)).tolist() if earlier.digests else []
        readable = stream.readable()
        dataset = replace(readable, splits=["train"] * len(readable.files))
        if split:
            dataset = with_splits(readable, split, data.taught_files, known)

    _write_split(run / "split.csv", dataset)
    _write_skipped(run / "skipped.csv", stream.skipped)
    arrays: dict[str, Any] = {
        "targets": dataset.targets,
        "groups": dataset.group_numbers(),
        "splits": np.array(dataset.splits),
        "added": np.char.startswith(readable.splits, ADDED),
        **data.arrays(dataset),
    }
    if known:
        arrays[ANCESTORS_KEY] = np.array(known) == "train"
    if (weights := sampling_weights(dataset)) is not None:
        arrays[WEIGHTS_KEY] = weights
    with replacing(run / INDEX_FILE) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
    return dataset


def _write_skipped(path: Path, skipped: Sequence[Skipped]) -> None:
    path.unlink(missing_ok=True)
    if skipped:
        rows = ([str(each.file.absolute()), as_cell(each.reason)] for each in skipped)
        write_csv(path, ["file", "reason"], rows)


def _write_split(path: Path, dataset: Dataset) -> None:
    """A label table that `evaluate` and `calibrate` read. Groups are numbers, not patient ids."""
    places = {"group": list(map(str, dataset.group_numbers())), "split": dataset.splits}
    files = [str(file.absolute()) for file in dataset.files]
    write_table(path, files, places | labels_and_further_columns(dataset))
