"""Label tables."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..errors import InvalidData
from . import cells, columns
from .dataset import SPLITS, Columns, Dataset, Source, fold, refuse_unknown_labels
from .masks import find_masks
from .paths import FileFinder
from .spreadsheet import Spreadsheet, joined
from .studies import STUDY_NAME, by_image, with_groups_from_paths


class NotExclusive(InvalidData):
    def __init__(self, message: str, labels: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.labels = labels


@contextmanager
def reading_for(labels: Sequence[str]) -> Iterator[None]:
    """Around reading data with a model's task. If its labels are foreign, that is the fault."""
    try:
        yield
    except NotExclusive as error:
        refuse_unknown_labels(error.labels, labels or error.labels)
        raise


@dataclass(frozen=True)
class Table:
    """A label table that is open, but whose cells aren't understood yet."""

    sheet: Spreadsheet
    file_column: str
    split: str = ""
    """That of all its rows, if it is one of several tables."""

    @classmethod
    def open(cls, path: Path, chosen: Columns) -> "Table":
        return cls(*columns.open_table(path, chosen))


def _with_files(
    table: Table, chosen: Columns
) -> tuple[Spreadsheet, list[Path], list[tuple[Path, ...]]]:
    """Return a row for each image, with its file and its masks."""
    sheet = table.sheet
    if fold(table.file_column) == STUDY_NAME and not chosen.file:
        sheet, files = by_image(sheet, table.file_column)
    else:
        finder = FileFinder(sheet)
        files = finder.column(table.file_column)
        sheet = replace(sheet, notes=(*sheet.notes, *finder.notes()))
    name = columns.mask_column(sheet, chosen.mask)
    listed = sheet.columns[name] if name else [""] * len(files)
    masks: list[tuple[Path, ...]] = [(sheet.path.parent / cell,) if cell else () for cell in listed]
    return sheet, files, masks


def read_tables(
    tables: Sequence[Table],
    chosen: Columns,
    need_labels: bool = True,
    not_labels: Collection[str] = (),
    expected: Collection[str] = (),
) -> Dataset:
    """Read one table, or one for each split.

    No 0/1 column is a label unasked if it is among `not_labels`, or without `need_labels`.
    `expected` are the labels of a model that the data is for.
    """
    parts = [_with_files(table, chosen) for table in tables]
    sheet = joined([part[0] for part in parts])
    files = [file for part in parts for file in part[1]]
    file = next(name for name in sheet.columns if fold(name) == fold(tables[0].file_column))
    group = columns.group_column(sheet, chosen.group)
    split = sheet.find(chosen.split, columns.SPLIT_NAMES, "--split-column")
    mask = columns.mask_column(sheet, chosen.mask)
    weights = [
        n
        for n in sheet.columns
        if chosen.weight and fold(n.partition(".")[0]) == fold(chosen.weight)
    ]
    measured = [name for name in sheet.columns if fold(name) in map(fold, not_labels)]

    groups = [cells.known(cell).casefold() for cell in sheet.columns[group]] if group else None
    splits = [table.split for table, part in zip(tables, parts, strict=True) for _ in part[1]]
    dataset = replace(
        Dataset.unlabelled(
            files, groups or [""] * len(files), read_splits(sheet, split) if split else splits
        ),
        masks=[each for part in parts for each in part[2]],
        columns=sheet.columns,
        weight_column=chosen.weight,
        notes=sheet.notes,
    )
    if not group:
        dataset = with_groups_from_paths(dataset, sheet.columns[file])
    labels: list[str] = []
    if need_labels or chosen.labels or sheet.find(None, columns.LABEL_NAMES, "--label-column"):
        taken = {file, group, split, mask, *weights, *measured}
        labels, as_flags = columns.label_columns(sheet, chosen, taken, expected)
        dataset = _with_labels(dataset, sheet, chosen, labels, as_flags, expected)
    roles: dict[str, Sequence[str | None]] = {
        "images": [file],
        "labels": labels,
        "groups": [group],
        "splits": [split],
        "masks": [mask],
        "weights": weights,
        "concepts": measured,
    }
    used = {role: list(filter(None, names)) for role, names in roles.items() if any(names)}
    place = " and ".join(str(table.sheet.path) for table in tables)
    dataset = replace(dataset, source=Source(place, used))
    first = _first_mentions(sheet, dataset)
    if len(first) < len(files):
        again = sorted(set(range(len(files))) - set(first))
        dataset = dataset.select(first).noting(*sheet.note(again, "left out, listing a file again"))
    lists_masks = any("mask" in cell.casefold() for cell in sheet.columns[file])
    return _without_masks(dataset) if lists_masks else dataset


def _without_masks(dataset: Dataset) -> Dataset:
    """A table that was made by listing a folder has rows for its masks too."""
    root = Path(os.path.commonpath([file.absolute().parent for file in dataset.files]))
    masks = find_masks(root, [file.absolute() for file in dataset.files])
    if not masks.of_image:
        return dataset
    images = dataset.select(
        [r for r, f in enumerate(dataset.files) if f.absolute() not in masks.files]
    )
    return replace(
        images, masks=[tuple(masks.of_image.get(f.absolute(), ())) for f in images.files]
    )


def _with_labels(
    dataset: Dataset,
    sheet: Spreadsheet,
    chosen: Columns,
    names: list[str],
    as_flags: bool,
    expected: Collection[str],
) -> Dataset:
    if as_flags:
        labels = names
        absent = (
            chosen.blank == "absent" if chosen.blank else cells.blanks_mean_absent(sheet, names)
        )
        targets = cells.from_flags(sheet, names, 0 if absent else np.nan)
        for name in (name for name in sheet.columns if fold(name) == "unlabeled"):  # Roboflow's
            targets[cells.from_flags(sheet, [name])[:, 0] == 1] = np.nan
        dataset = dataset.noting(*cells.unknown_flags(sheet, names, targets))
    else:
        column = sheet.columns[names[0]]
        no_answer = {cell for cell in set(column) if cells.says_unknown(cell)}
        no_answer -= {cell for cell in no_answer if fold(cell) in map(fold, expected)}
        texts = ["" if cell in no_answer else cell for cell in column]
        lists, notes = cells.label_lists(texts, chosen.separator, expected, sheet.error)
        labels, targets = cells.from_names(lists)
        dataset = dataset.noting(*notes, *cells.merged_spellings(lists, labels))
        bracketed = [row for row, cell in enumerate(column) if cell[:2] in ("['", '["', "[]")]
        dataset = dataset.noting(*sheet.note(bracketed, "the labels are read as a list"))
    labelled = ~np.isnan(targets).all(1)
    not_one = np.flatnonzero(labelled & (targets.sum(1) != 1))
    task = chosen.task or ("multilabel" if len(not_one) or as_flags and len(labels) == 1 else None)
    if task == "multilabel":
        labels, targets = cells.without_no_finding(labels, targets)
    elif len(not_one):
        cause = "the model's or the config's task is exclusive, so it needs exactly one label."
        raise NotExclusive(str(sheet.error(not_one[0], cause)), labels)
    return replace(
        dataset, labels=labels, targets=targets, task=task or "exclusive", exhaustive=not as_flags
    )


def read_splits(sheet: Spreadsheet, name: str) -> list[str]:
    column = sheet.columns[name]
    for row, cell in enumerate(column if any(column) else ()):
        if fold(cell) not in SPLITS:
            raise sheet.error(row, f"the split is {cell!r}; it must be train, val or test.")
    return [SPLITS.get(fold(cell), "") for cell in column]


def _first_mentions(sheet: Spreadsheet, dataset: Dataset) -> list[int]:
    """A file may be listed twice only with the same labels and split."""
    first: dict[str, int] = {}
    for row, file in enumerate(dataset.files):
        other = first.setdefault(os.path.normpath(file), row)
        if other != row and not (
            np.array_equal(dataset.targets[row], dataset.targets[other], equal_nan=True)
            and dataset.splits[row] == dataset.splits[other]
        ):
            raise sheet.error(
                row,
                f"{file.name} is also on line {sheet.lines[other]}, with another label or split."
                " Give each image one row, with its labels separated by |.",
            )
    return list(first.values())
