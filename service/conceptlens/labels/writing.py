"""Writes a data set as a label table that reads the same."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..util.arrays import Floats
from ..util.files import as_cell, write_csv
from .columns import further_columns
from .dataset import Dataset


def label_cell(labels: Mapping[str, object]) -> str:
    """Return the cell that names the labels which hold."""
    return "|".join(name for name, holds in labels.items() if holds) or "No Finding"


def _names(labels: Sequence[str], targets: Floats) -> str:
    holds = dict(zip(labels, targets == 1, strict=True))
    return "" if np.isnan(targets).all() else label_cell(holds)


def labels_and_further_columns(dataset: Dataset) -> dict[str, list[str]]:
    """Return every column but those of the files, the groups and the splits."""
    if dataset.labels and (dataset.exhaustive or dataset.task == "exclusive"):
        # Beside a column of names, no further column can be taken for a label.
        columns = {"label": [_names(dataset.labels, row) for row in dataset.targets]}
    else:
        columns = {
            label: ["" if np.isnan(each) else str(int(each)) for each in targets]
            for label, targets in zip(dataset.labels, dataset.targets.T, strict=True)
        }
    return columns | {name: list(dataset.columns[name]) for name in further_columns(dataset)}


def write_table(path: Path, files: Sequence[str], columns: Mapping[str, Sequence[str]]) -> None:
    """Write a row for each file. No other cell can run as a formula."""
    rows = zip(files, *(map(as_cell, cells) for cells in columns.values()), strict=True)
    write_csv(path, ["file", *map(as_cell, columns)], map(list, rows))
