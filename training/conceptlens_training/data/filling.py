"""Reads a run's images into its cache, and writes which went where."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conceptlens.files import as_cell, replacing, write_csv
from conceptlens.images import Preprocessing
from conceptlens.labels import Columns, Dataset
from conceptlens.labels.loading import ImageStream, Skipped
from conceptlens.labels.table import further_columns
from conceptlens.progress import Progress

from .augment import AugmentConfig
from .cache import INDEX_FILE, PIXELS_FILE, TrainingData
from .splitting import ADDED, SplitConfig, with_splits
from .writing import label_cell

_COLOUR_SAMPLE = 200


def choose_recipe(dataset: Dataset, size: int, colour: str) -> Preprocessing:
    """With `auto`: grey, unless more than one in twenty of a sample of the images has colour."""
    coloured = colour == "rgb"
    if colour == "auto":
        rows = np.unique(np.linspace(0, len(dataset.files) - 1, _COLOUR_SAMPLE).astype(np.intp))
        stream = ImageStream(dataset.select(rows), Preprocessing(size=64, channels=3))
        has_colour = [
            (np.ptp(pixels, axis=2) > 8).mean() > 0.01 for chunk in stream for pixels in chunk
        ]
        coloured = bool(np.mean(has_colour) > 0.05)
    return Preprocessing(size=size, channels=3 if coloured else 1)


def build_cache(
    run: Path,
    data: TrainingData,
    recipe: Preprocessing,
    split: SplitConfig,
    columns: Columns,
    augment: AugmentConfig,
    progress: Progress,
) -> Dataset:
    """Also writes split.csv and skipped.csv. Returns the readable images, with their splits."""
    stream = ImageStream(data.dataset, recipe, progress)
    with replacing(run / PIXELS_FILE) as temporary, temporary.open("wb") as file:
        for chunk in stream:
            augment.refuse_flips_for(stream.modalities)
            file.write(np.stack(chunk).tobytes())
        readable = stream.readable()
        dataset = with_splits(readable, split)
    taught = set(map(os.path.abspath, data.taught_files))
    for row, path in enumerate(dataset.files):
        if os.path.abspath(path) in taught:
            dataset.splits[row] = "train"

    _write_split(run / "split.csv", dataset, columns)
    _write_skipped(run / "skipped.csv", stream.skipped)
    arrays: dict[str, Any] = {
        "targets": dataset.targets,
        "groups": dataset.group_numbers(),
        "splits": np.array(dataset.splits),
        "added": np.char.startswith(readable.splits, ADDED),
        **data.arrays(dataset),
    }
    with replacing(run / INDEX_FILE) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
    return dataset


def _write_skipped(path: Path, skipped: Sequence[Skipped]) -> None:
    path.unlink(missing_ok=True)
    if skipped:
        rows = ([str(each.file.absolute()), as_cell(each.reason)] for each in skipped)
        write_csv(path, ["file", "reason"], rows)


def _label_names(labels: Sequence[str], targets: NDArray[np.float32]) -> str:
    holds = dict(zip(labels, targets == 1, strict=True))
    return "" if np.isnan(targets).all() else as_cell(label_cell(holds))


def _write_split(path: Path, dataset: Dataset, chosen: Columns) -> None:
    """A label table that `evaluate` and `calibrate` read. Groups are numbers, not patient ids."""
    header = dataset.labels
    further = further_columns(dataset, chosen)
    cells = [["" if np.isnan(y) else str(int(y)) for y in row] for row in dataset.targets]
    if header and (dataset.exhaustive or dataset.task == "exclusive"):
        # Beside a column of names, no further column can be taken for a label.
        header = ["label"]
        cells = [[_label_names(dataset.labels, row)] for row in dataset.targets]
    for name in further:
        for row, cell in zip(cells, dataset.columns[name], strict=True):
            row.append(as_cell(cell))
    rows = zip(dataset.files, dataset.group_numbers(), dataset.splits, cells, strict=True)
    write_csv(
        path,
        ["file", "group", "split", *map(as_cell, header + further)],
        ([str(file.absolute()), str(group), split, *row] for file, group, split, row in rows),
    )
