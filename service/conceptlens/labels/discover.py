"""Decides what DATA is."""

import contextlib
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..cases.folder import is_store
from ..errors import InvalidData, NotFound
from .dataset import Columns, Dataset
from .folders import read_folders
from .paths import files_below, is_hidden
from .spreadsheet import NoHeader, is_table, read_spreadsheet
from .table import file_headers, read_table


def read_dataset(
    data: str | os.PathLike[str],
    columns: Columns | None = None,
    keep_unlabelled: bool = False,
    not_labels: Collection[str] = (),
) -> Dataset:
    """A label table, a folder with one label table in it, class folders, or a case store."""
    path, columns = Path(data), columns or Columns()
    if not path.exists():
        raise NotFound(f"There is no file or folder {path}.")
    if is_store(path):
        from .reviewed import read_reviewed  # slow to import

        return read_reviewed(path)
    tables = (
        tables_in(path, file_headers(columns.file), "label", columns.encoding)
        if path.is_dir()
        else [path]
    )
    if len(tables) > 1:
        names = ", ".join(table.name for table in tables)
        raise InvalidData(f"{path} has several label tables: {names}. Give the path of one.")
    if not tables and columns.weight:
        raise InvalidData(f"--weight-column needs a label table, and {path} has none.")
    if not tables:
        return read_folders(path, columns.task)
    dataset = read_table(tables[0], columns, not_labels=not_labels)
    labelled = np.isfinite(dataset.targets).any(1)
    if not labelled.any():
        raise InvalidData(f"No row of {tables[0]} has a label.")
    if labelled.all():
        return dataset
    fate = "used as unlabelled images" if keep_unlabelled else "left out"
    clear = "No Finding" if dataset.exhaustive else "0 in each label's column"
    dataset = dataset.noting(
        f"{(~labelled).sum()} rows have no label and are {fate}; the first is that of"
        f" {dataset.files[labelled.argmin()].name}. If an image has no findings, write {clear}."
    )
    if keep_unlabelled:
        return dataset
    left_out = tuple(dataset.files[row] for row in np.flatnonzero(~labelled))
    return replace(dataset.select(np.flatnonzero(labelled)), without_labels=left_out)


def read_images_or_dataset(data: str | os.PathLike[str], columns: Columns | None = None) -> Dataset:
    """As `read_dataset`, but a folder of loose files without a table gives them all, unlabelled."""
    path = Path(data)
    columns = columns or Columns()
    is_folder = path.is_dir() and not is_store(path)
    if is_folder and not tables_in(path, file_headers(columns.file), "label", columns.encoding):
        files = list(files_below(path))
        if any(file.parent == path for file in files):
            return Dataset.unlabelled(files, [""] * len(files), [""] * len(files))
    return read_dataset(path, columns, keep_unlabelled=True)


def tables_in(
    place: Path, key_names: Collection[str], meant: str, encoding: str | None
) -> list[Path]:
    """The folder's tables that have such a column, or the file itself if it has.

    A folder's table with `meant` in its name is listed in any case, so that its fault is reported.
    """
    if place.is_file():
        paths = [place]
    else:
        paths = [path for path in sorted(place.iterdir()) if is_table(path)]
    tables = []
    for path in paths:
        if path == place or not (is_hidden(path.name) or path.name.startswith("~$")):
            with contextlib.suppress(NoHeader):
                if path == place or meant not in path.stem.lower():
                    read_spreadsheet(path, key_names, encoding)
                tables.append(path)
    return tables
