"""Label tables."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import InvalidData
from ..util.text import counted
from . import cells
from .dataset import NO_FINDING, SPLITS, Columns, Dataset, fold, refuse_unknown_labels
from .paths import FileFinder
from .spreadsheet import Spreadsheet, read_spreadsheet
from .studies import STUDY_NAME, by_image, patients_in

FILE_NAMES = (
    *("file", "path", "image", "filename", "filepath"),
    *("imagepath", "imagefile", "imagename", "imageindex", "imageid"),
)
_FURTHER_KEYS = ("dicomid", STUDY_NAME)
"""In MIMIC's tables. Each counts only where there is no better column of files."""
_LABEL_NAMES = ("label", "labels", "class", "findinglabels", "findings", "diagnosis")
_GROUP_NAMES = ("patient", "patientid", "subject", "subjectid")
_SPLIT_NAMES = ("split", "subset", "partition")
RESERVED_NAMES = (*FILE_NAMES, *_LABEL_NAMES, "group", *_GROUP_NAMES, *_SPLIT_NAMES)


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


def file_headers(chosen: str | None) -> Sequence[str]:
    """What the column of files may be called, folded."""
    return [fold(chosen)] if chosen else (*FILE_NAMES, *_FURTHER_KEYS)


def file_column(sheet: Spreadsheet, chosen: str | None) -> str:
    """Of a sheet that was read by `file_headers`."""
    usual = (FILE_NAMES, *([name] for name in _FURTHER_KEYS))
    return next(filter(None, (sheet.find(chosen, names, "--file-column") for names in usual)))


def further_columns(dataset: Dataset, chosen: Columns) -> list[str]:
    """Those that hold neither the file, a label, the group nor the split."""
    named = (chosen.file, chosen.group, chosen.split, *chosen.labels, *dataset.labels)
    taken = {*RESERVED_NAMES, NO_FINDING, *(fold(name) for name in named if name)}
    return [name for name in dataset.columns if fold(name) not in taken]


def read_table(
    path: Path, chosen: Columns, need_labels: bool = True, not_labels: Collection[str] = ()
) -> Dataset:
    """No 0/1 column is a label unasked if it is among `not_labels`, or without `need_labels`."""
    sheet = read_spreadsheet(path, file_headers(chosen.file), chosen.encoding)
    file = file_column(sheet, chosen.file)
    if fold(file) == STUDY_NAME and not chosen.file:
        sheet, files = by_image(sheet, file)
        notes = list(sheet.notes)
    else:
        finder = FileFinder(sheet)
        files = finder.column(file)
        notes = [*sheet.notes, *finder.notes()]
    group = sheet.find(chosen.group, ["group"], "--group-column")
    group = group or sheet.find(None, _GROUP_NAMES, "--group-column")
    split = sheet.find(chosen.split, _SPLIT_NAMES, "--split-column")

    blank = [""] * len(files)
    groups = [cells.known(cell).casefold() for cell in sheet.columns[group]] if group else blank
    if not group and (patients := patients_in(sheet.columns[file])):
        groups = patients
        notes.append(f"Groups are taken from the paths: {counted(len(set(groups)), 'patient')}.")
    images = Dataset.unlabelled(files, groups, read_splits(sheet, split) if split else blank)
    dataset = replace(images, columns=sheet.columns, weight_column=chosen.weight).noting(*notes)
    if need_labels or chosen.labels or sheet.find(None, _LABEL_NAMES, "--label-column"):
        spoken_for = {name for name in sheet.columns if fold(name) in map(fold, not_labels)}
        if chosen.weight:
            spoken_for |= {
                name
                for name in sheet.columns
                if fold(name.partition(".")[0]) == fold(chosen.weight)
            }
        dataset = _with_labels(dataset, sheet, chosen, taken={file, group, split, *spoken_for})
    first = _first_mentions(sheet, dataset)
    if len(first) == len(files):
        return dataset
    again = sorted(set(range(len(files))) - set(first))
    return dataset.select(first).noting(*sheet.note(again, "left out, listing a file again"))


def _with_labels(
    dataset: Dataset, sheet: Spreadsheet, chosen: Columns, taken: set[str | None]
) -> Dataset:
    names, as_flags = _label_columns(sheet, chosen, taken)
    if as_flags:
        labels = names
        targets = cells.from_flags(sheet, names, 0 if chosen.blank == "absent" else np.nan)
        dataset = dataset.noting(*cells.unknown_flags(sheet, names, targets))
    else:
        column = sheet.columns[names[0]]
        distinct = {cell: cells.split_list(cell) for cell in set(column)}
        lists = [distinct[cell] for cell in column]
        labels, targets = cells.from_names(lists)
        dataset = dataset.noting(*cells.merged_spellings(lists, labels))
        bracketed = [row for row, cell in enumerate(column) if cell[:2] in ("['", '["', "[]")]
        if bracketed:
            dataset = dataset.noting(*sheet.note(bracketed, "the labels are read as a list"))
        else:
            cells.refuse_other_separators(sheet, names[0], labels)
    labelled = ~np.isnan(targets).all(1)
    not_one = np.flatnonzero(labelled & (targets.sum(1) != 1))
    task = chosen.task or ("multilabel" if len(not_one) or as_flags and len(labels) == 1 else None)
    if task == "multilabel":
        labels, targets = cells.without_no_finding(labels, targets)
    elif len(not_one):
        cause = "the model's or the config's task is exclusive, so it needs exactly one label."
        raise NotExclusive(str(sheet.error(not_one[0], cause)), labels)

    if as_flags and not chosen.labels:
        dataset = dataset.noting(f"These 0/1 columns are taken as labels: {', '.join(labels)}.")
    return replace(
        dataset, labels=labels, targets=targets, task=task or "exclusive", exhaustive=not as_flags
    )


def _label_columns(
    sheet: Spreadsheet, chosen: Columns, taken: set[str | None]
) -> tuple[list[str], bool]:
    """The columns, and whether they hold 0 and 1 rather than names."""
    names = [sheet.find(name, (), "--label-column") or name for name in chosen.labels]
    if not names and (name := sheet.find(None, _LABEL_NAMES, "--label-column")):
        return [name], False
    if len(names) == 1:
        flags = cells.looks_like_flags(sheet.columns[names[0]])
        return names, flags and fold(names[0]) not in _LABEL_NAMES
    names = names or [
        name
        for name, column in sheet.columns.items()
        if name not in taken and cells.looks_like_flags(column)
    ]
    if not names:
        raise InvalidData(
            f"{sheet.path} has no column named label, and no 0/1 columns. Choose from"
            f" {', '.join(sheet.columns)} with --label-column."
        )
    return sorted(names, key=fold), True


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
