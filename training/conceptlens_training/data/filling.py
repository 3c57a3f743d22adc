"""Reads a run's images into its cache, and writes which went where."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conceptlens.bundle.splits import SplitRecord, digests_of
from conceptlens.images import Preprocessing
from conceptlens.labels import Columns, Dataset
from conceptlens.labels.loading import ImageStream, Skipped
from conceptlens.labels.measurements import sampling_weights
from conceptlens.labels.table import further_columns
from conceptlens.util.files import as_cell, replacing, write_csv
from conceptlens.util.progress import Progress

from .augment import AugmentConfig
from .cache import ANCESTORS_KEY, INDEX_FILE, PIXELS_FILE, WEIGHTS_KEY, TrainingData
from .splitting import ADDED, SplitConfig, with_splits
from .writing import label_cell

_SAMPLE = 200
_LEAST_FILLED = 0.75  # of the frame, along its better filled side


def choose_preprocessing(dataset: Dataset, size: int, colour: str, margins: str) -> Preprocessing:
    """A sample of the images settles what is `auto`.

    They are grey unless more than one in twenty has colour. Their margins are trimmed unless those
    are most of a typical image: then a thing's size and place in the frame would be lost.
    """
    coloured, trimmed = colour == "rgb", margins == "trimmed"
    if "auto" in (colour, margins):
        rows = np.unique(np.linspace(0, len(dataset.files) - 1, _SAMPLE).astype(np.intp))
        preprocessing = Preprocessing(size=64, channels=3, margins="trimmed")
        stream = ImageStream(dataset.select(rows), preprocessing)
        has_colour = [
            (np.ptp(pixels, axis=2) > 8).mean() > 0.01 for chunk in stream for pixels in chunk
        ]
        if colour == "auto":
            coloured = bool(np.mean(has_colour) > 0.05)
        if margins == "auto":
            left, top, right, bottom = np.array(stream.regions).T
            trimmed = bool(np.median(np.maximum(right - left, bottom - top)) > _LEAST_FILLED)
    return Preprocessing(
        size=size, channels=3 if coloured else 1, margins="trimmed" if trimmed else "kept"
    )


def build_cache(
    run: Path,
    data: TrainingData,
    preprocessing: Preprocessing,
    split: SplitConfig,
    columns: Columns,
    augment: AugmentConfig,
    progress: Progress,
    earlier: SplitRecord,
) -> Dataset:
    """Also writes split.csv and skipped.csv. Returns the readable images, with their splits."""
    stream = ImageStream(data.dataset, preprocessing, progress)
    known: list[str] = []
    with replacing(run / PIXELS_FILE) as temporary, temporary.open("wb") as file:
        for chunk in stream:
            augment.refuse_flips_for(stream.modalities)
            file.write(np.stack(chunk).tobytes())
            known += earlier.splits_of(digests_of(chunk)).tolist() if earlier.digests else []
        readable = stream.readable()
        dataset = with_splits(readable, split, data.taught_files, known)

    _write_split(run / "split.csv", dataset, columns)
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
