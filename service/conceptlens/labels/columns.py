"""Which columns of a label table mean what. Where two readings are plausible, the user is asked."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from ..errors import InvalidData
from . import cells
from .dataset import NO_FINDING, Columns, Dataset, fold
from .paths import FileFinder
from .spreadsheet import ANY_NAME, NoHeader, Spreadsheet, read_spreadsheet
from .studies import STUDY_NAME
from .words import words_of

FILE_NAMES = (
    *("file", "path", "image", "filename", "filepath"),
    *("imagepath", "imagefile", "imagename", "imageindex", "imageid"),
)
_FURTHER_KEYS = ("dicomid", STUDY_NAME)
"""In MIMIC's tables. Each counts only where there is no better column of files."""
LABEL_NAMES = ("label", "labels", "class", "findinglabels", "findings", "diagnosis")
_PLAINEST_LABEL_NAMES = ("label", "labels", "findinglabels")
_LIKELY_LABEL_NAMES = (
    *("target", "category", "classification", "classname", "choice", "choices"),
    *("dx", "disease", "pathology", "grade", "level"),
)
_PATIENT_NAMES = ("patient", "patientid", "subject", "subjectid")
_SPECIMEN_NAMES = ("participantid", "caseid", "lesionid", "slideid", "specimenid")
SPLIT_NAMES = ("split", "subset", "partition")
RESERVED_NAMES = (*FILE_NAMES, *LABEL_NAMES, "group", *_PATIENT_NAMES, *SPLIT_NAMES)
VIEW_NAMES = ("view", "viewposition", "viewpositiondicom", "projection", "frontal/lateral", "ap/pa")
_NEVER_LABELS = ("sex", "gender", "patientsex", "patientgender", "fold", "kfold", "unlabeled")
_DESCRIPTIONS = (*_NEVER_LABELS, *VIEW_NAMES, "age", "site", "hospital", "scanner", "source")
_LOOKED_UP = 50  # cells of each column
_LEAST_FILES = 4  # with fewer, cells may be the names of files by chance
_LEAST_ROWS = 10  # with fewer, a column may be constant by chance
_MOST_CLASSES = 50


class NoLabelColumn(InvalidData):
    """The table lists images, but nothing in it looks like their labels."""


def file_headers(chosen: str | None) -> Sequence[str]:
    """What the column of files may be called, folded."""
    return [fold(chosen)] if chosen else (*FILE_NAMES, *_FURTHER_KEYS)


def file_column(sheet: Spreadsheet, chosen: str | None) -> str:
    """Of a sheet that was read by `file_headers`."""
    usual = (FILE_NAMES, *([name] for name in _FURTHER_KEYS))
    return next(filter(None, (sheet.find(chosen, names, "--file-column") for names in usual)))


def _is_about_masks(name: str) -> bool:
    return not {"mask", "masks", "segmentation"}.isdisjoint(words_of(name))


def mask_column(sheet: Spreadsheet, chosen: str | None) -> str | None:
    """Return the chosen column, or one with a name like `mask` and the names of files in it."""
    if chosen:
        return sheet.find(chosen, (), "--mask-column")
    for name in filter(_is_about_masks, sheet.columns):
        if Path(next(filter(None, sheet.columns[name]), "")).suffix[1:2].isalpha():
            return name
    return None


def open_table(path: Path, chosen: Columns) -> tuple[Spreadsheet, str]:
    """Return the table and its column of files: the one with a usual name, or that lists files."""
    try:
        sheet = read_spreadsheet(path, file_headers(chosen.file), chosen.encoding)
        return sheet, file_column(sheet, chosen.file)
    except NoHeader as refusal:
        try:
            sheet = read_spreadsheet(path, () if chosen.file else ANY_NAME, chosen.encoding)
        except InvalidData:
            raise refusal from None
        finder, found = FileFinder(sheet), []
        for name, column in sheet.columns.items():
            some = set(column[:: 1 + len(column) // _LOOKED_UP])
            is_distinct = len(set(column)) >= max(_LEAST_FILES, len(column) / 2)
            if is_distinct and not _is_about_masks(name) and not finder.knows(name):
                found += [name] * (sum(map(finder.knows, some)) > 0.8 * len(some))
        if not found:
            raise
    if len(found) > 1:
        raise InvalidData(f"{path}: {_either(found)} could list the images. Give --file-column.")
    return sheet, found[0]


def group_column(sheet: Spreadsheet, chosen: str | None) -> str | None:
    usual = (["group"], _PATIENT_NAMES, *([name] for name in _SPECIMEN_NAMES))
    return next(
        filter(None, (sheet.find(chosen, names, "--group-column") for names in usual)), None
    )


def further_columns(dataset: Dataset) -> list[str]:
    """Those that hold neither the file, a label, the group nor the split."""
    roles = ("images", "labels", "groups", "splits")
    named = [*dataset.labels, *(n for role in roles for n in dataset.source.columns.get(role, ()))]
    taken = {*RESERVED_NAMES, NO_FINDING, *map(fold, named)}
    return [name for name in dataset.columns if fold(name) not in taken]


def _either(names: Sequence[str]) -> str:
    return " or ".join(map(repr, names))


def _could_be_classes(column: Sequence[str]) -> bool:
    values = {cell for cell in set(column) if cells.known(cell)}
    has_words = any(cell[:1].isalpha() for cell in values)
    return has_words and 2 <= len(values) <= min(_MOST_CLASSES, len(column) // 2)


def _doubt_about(column: Sequence[str]) -> str | None:
    """Say why a column with the name of a label may not hold the labels."""
    counts = Counter(filter(cells.known, column))
    unknown = sum(count for cell, count in counts.items() if cells.says_unknown(cell))
    if 2 * unknown > counts.total():
        return f"says in {unknown:,} of {counts.total():,} rows that the answer isn't known"
    if len(counts) == 1 and counts.total() >= _LEAST_ROWS:
        return f"says {next(iter(counts))!r} in every row"
    return None


def _fits(column: Sequence[str], expected: Collection[str]) -> bool:
    names = {fold(name) for cell in set(column) for name in cells.split_list(cell)} - {NO_FINDING}
    return bool(names) and names <= set(expected)


def label_columns(
    sheet: Spreadsheet, chosen: Columns, taken: Collection[str | None], expected: Collection[str]
) -> tuple[list[str], bool]:
    """Return the columns, and whether they hold 0 and 1 rather than names.

    `expected` are the labels of a model that the data is for. They settle what else is in doubt.
    """
    if names := [sheet.find(name, (), "--label-column") or name for name in chosen.labels]:
        column = sheet.columns[names[0]]
        is_flag = cells.looks_like_flags(column) and not cells.has_further_grades(column)
        return sorted(names, key=fold), len(names) > 1 or is_flag and fold(
            names[0]
        ) not in LABEL_NAMES
    free = {name: column for name, column in sheet.columns.items() if name not in taken}
    flags = [n for n in free if fold(n) not in _NEVER_LABELS and cells.looks_like_flags(free[n])]
    usual = [name for name in free if fold(name) in LABEL_NAMES]
    likely = [name for name in free if fold(name) in _LIKELY_LABEL_NAMES]
    flags = [n for n in flags if not (n in likely and cells.has_further_grades(free[n]))]
    expected = set(map(fold, expected))
    fitting = [name for name in usual + likely if expected and _fits(free[name], expected)]
    if len(fitting) == 1:
        return fitting, False
    if not usual and any(fold(name) in expected for name in flags):
        return sorted(flags, key=fold), True

    if len(sheet.lines) >= _LEAST_ROWS and all(len(set(free[name])) == 1 for name in flags):
        flags = []  # such as the number of the one annotator
    if any(fold(name) in _PLAINEST_LABEL_NAMES for name in usual):
        candidates = usual
    elif usual or len(flags) < 2:
        words = [n for n in free if fold(n) not in _DESCRIPTIONS and _could_be_classes(free[n])]
        candidates = usual + likely if usual or not flags else [*flags, *likely, *words]
    else:
        candidates = [name for name in likely if name not in flags]
        candidates = candidates and [*candidates, *flags]
    candidates = list(dict.fromkeys(candidates))
    if len(candidates) > 1:
        raise InvalidData(
            f"{sheet.path}: the label could be in {_either(candidates)}. Choose with"
            " --label-column."
        )
    if candidates and (usual or not flags):
        if doubt := _doubt_about(free[candidates[0]]):
            raise InvalidData(
                f"{sheet.path}: the column {candidates[0]!r} {doubt}. Choose the labels with"
                f" --label-column, from {', '.join(free)}."
            )
        return candidates, False
    if not flags:
        raise NoLabelColumn(
            f"{sheet.path} has no column named label, and no 0/1 columns. Choose from"
            f" {', '.join(sheet.columns)} with --label-column."
        )
    return sorted(flags, key=fold), True
