"""Decides what DATA is."""

import contextlib
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..cases.folder import is_store
from ..errors import InvalidData, NotFound
from .columns import LABEL_NAMES, NoLabelColumn, file_headers, label_columns
from .dataset import Columns, Dataset, Source, fold
from .folders import NoClasses, read_folders
from .paths import files_below, is_hidden
from .spreadsheet import NoHeader, is_table, read_spreadsheet
from .table import Table, read_tables
from .words import split_in, split_of


def _table_files(folder: Path) -> list[Path]:
    files = (path for path in sorted(folder.iterdir()) if is_table(path))
    return [path for path in files if not (is_hidden(path.name) or path.name.startswith("~$"))]


def _tables_of_images(folder: Path, chosen: Columns) -> list[Table]:
    """Return the folder's tables that list images. One with "label" in its name has to."""
    tables = []
    for path in (each for each in _table_files(folder) if "submission" not in each.name.lower()):
        try:
            table = Table.open(path, chosen)
        except NoHeader:
            if "label" in path.name.lower():
                raise
        else:
            tables.append(table)
    return tables


def _one_for_each_split(
    folder: Path, tables: list[Table], chosen: Columns, expected: Collection[str]
) -> tuple[list[Table], list[str]]:
    """Return the tables that have labels, with training's first, and a note on the others."""
    splits = [table.split or split_in(table.sheet.path.name) for table in tables]
    if not all(splits) or len(set(splits)) < len(splits):
        names = ", ".join(str(table.sheet.path.relative_to(folder)) for table in tables)
        raise InvalidData(f"{folder} has several label tables: {names}. Give the path of one.")
    by_split = {split: replace(t, split=split) for split, t in zip(splits, tables, strict=True)}
    first, *others = (by_split[each] for each in ("train", "val", "test") if each in by_split)
    labels = set(map(fold, label_columns(first.sheet, chosen, [first.file_column], expected)[0]))
    labelled, notes = [first], []
    for table in others:
        if labels.isdisjoint(map(fold, table.sheet.columns)):
            notes.append(f"{table.sheet.path.name} has no labels, so its images are left out.")
        else:
            labelled.append(table)
    return labelled, notes


def _read_folder(
    folder: Path, chosen: Columns, not_labels: Collection[str], expected: Collection[str]
) -> Dataset:
    """A table comes before class folders, if a usual name shows that it is meant."""
    tables = _tables_of_images(folder, chosen)
    usual = {*file_headers(chosen.file), *LABEL_NAMES}
    is_meant = any(fold(name) in usual for table in tables for name in table.sheet.columns)
    if not (is_meant or (tables and chosen.labels)):
        try:
            return read_folders(folder, chosen, expected)
        except NoClasses:
            inner = [each for each in sorted(folder.iterdir()) if each.is_dir()]
            tables = tables or [
                replace(table, split=split_of(each.name))
                for each in inner
                if split_of(each.name)
                for table in _tables_of_images(each, chosen)
            ]
            if not tables:
                raise
    notes: list[str] = []
    try:
        if len(tables) > 1:
            tables, notes = _one_for_each_split(folder, tables, chosen, expected)
        if len(tables) == 1:  # so that training holds out a test split of its own
            tables = [replace(tables[0], split="")]
        return read_tables(tables, chosen, not_labels=not_labels, expected=expected).noting(*notes)
    except NoLabelColumn as refusal:
        with contextlib.suppress(NoClasses):
            dataset = read_folders(folder, chosen, expected)
            if len(dataset.labels) > 1:
                return dataset.noting(f"{tables[0].sheet.path.name} has no labels, and is ignored.")
        raise refusal


def read_dataset(
    data: str | os.PathLike[str],
    columns: Columns | None = None,
    keep_unlabelled: bool = False,
    not_labels: Collection[str] = (),
    expected: Collection[str] = (),
) -> Dataset:
    """A label table, a folder with label tables in it, class folders, or a case store.

    `expected` are the labels of a model that the data is for.
    """
    path, columns = Path(data), columns or Columns()
    if not path.exists():
        raise NotFound(f"There is no file or folder {path}.")
    if is_store(path):
        from .reviewed import read_reviewed  # slow to import

        return replace(read_reviewed(path), source=Source(f"the verdicts in {path}"))
    if path.is_dir():
        dataset = _read_folder(path, columns, not_labels, expected)
    else:
        dataset = read_tables([Table.open(path, columns)], columns, True, not_labels, expected)
    if columns.weight and not dataset.columns:
        raise InvalidData(f"--weight-column needs a label table, and {path} has none.")
    labelled = np.isfinite(dataset.targets).any(1)
    if not labelled.any():
        raise InvalidData(f"No row of {dataset.source.place} has a label.")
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
    if is_folder and not _tables_of_images(path, columns):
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
    tables = []
    for path in [place] if place.is_file() else _table_files(place):
        with contextlib.suppress(NoHeader):
            if path == place or meant not in path.stem.lower():
                read_spreadsheet(path, key_names, encoding)
            tables.append(path)
    return tables
