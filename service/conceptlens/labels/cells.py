"""Label names or 0/1 cells, turned into a matrix of targets."""

import ast
import contextlib
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ..errors import InvalidData
from ..util.text import counted
from .dataset import NO_FINDING, fold
from .spreadsheet import Spreadsheet

Targets = NDArray[np.float32]

_UNKNOWN = ("", "n/a", "#n/a", "nan", "null", "?")
_WORDS = {
    **dict.fromkeys(("true", "yes"), "1"),
    **dict.fromkeys(("false", "no"), "0"),
    **dict.fromkeys(("na", *_UNKNOWN), ""),
}


def number_text(cell: str) -> str:
    """With plain digits and signs, 1 and 0 for yes and no, and nothing for a blank."""
    text = unicodedata.normalize("NFKC", cell).casefold().replace("\u2212", "-")
    return _WORDS.get(text, text)


@lru_cache(maxsize=4096)
def _flag(cell: str) -> float | None:
    """1, 0 or NaN, however the number is written; None for anything else."""
    try:
        number = float(number_text(cell).replace(",", ".") or -1)
    except ValueError:
        return None
    return {1.0: 1.0, 0.0: 0.0, -1.0: np.nan}.get(number)


def known(cell: str) -> str:
    """The cell, or nothing if it stands for a blank."""
    return "" if cell.casefold() in _UNKNOWN else cell


def split_list(cell: str) -> list[str]:
    """`a|b` or `['a', 'b']` as a list; empty for a blank. The list `[]` says "no finding"."""
    names = known(cell).split("|")
    if cell[:1] == "[" and cell[-1:] == "]":
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            names = [str(name) for name in ast.literal_eval(cell)] or ["No Finding"]
    return [name.strip() for name in names if name.strip()]


def merged_spellings(lists: Sequence[Sequence[str]], labels: Sequence[str]) -> list[str]:
    """A note on the names that `from_names` has merged into those labels, if there are any."""
    label_of = {fold(label): label for label in labels}
    counts = Counter(unicodedata.normalize("NFC", name) for names in lists for name in names)
    merged = [
        f"{name!r} as {label_of[fold(name)]!r} ({counted(count, 'image')})"
        for name, count in counts.items()
        if name != label_of[fold(name)]
    ]
    return [f"These spellings are taken for one label: {', '.join(merged)}."] if merged else []


def from_names(lists: Sequence[Sequence[str]]) -> tuple[list[str], Targets]:
    """Spellings of one label are merged under the commonest. No names at all is unknown."""
    spelling: dict[str, str] = {}
    for name, _ in Counter(name for names in lists for name in names).most_common():
        spelling.setdefault(fold(name), unicodedata.normalize("NFC", name))
    column = {key: index for index, key in enumerate(sorted(spelling))}
    targets = np.zeros((len(lists), len(column)), np.float32)
    for row, names in enumerate(lists):
        targets[row, [column[fold(name)] for name in names]] = 1
        if not names:
            targets[row] = np.nan
    return [spelling[key] for key in column], targets


def refuse_other_separators(sheet: Spreadsheet, name: str, labels: Sequence[str]) -> None:
    """`a;b` beside the labels `a` and `b` would silently be a third class."""
    folded = {fold(label.strip("[]")) for label in labels}
    for label in labels:
        parts = label.replace(";", ",").split(",")
        if len(parts) > 1 and any(fold(part.strip("[] ")) in folded for part in parts):
            row = next(row for row, cell in enumerate(sheet.columns[name]) if label in cell)
            raise sheet.error(row, f"{label!r} looks like several labels. Separate them with |.")


def looks_like_flags(cells: Sequence[str]) -> bool:
    """Mostly 0 and 1, so that a typo in such a column is reported, not passed over."""
    counts = Counter({cell: count for cell, count in Counter(cells).items() if known(cell)})
    return 2 * sum(n for cell, n in counts.items() if _flag(cell) is not None) > counts.total()


def from_flags(sheet: Spreadsheet, names: Sequence[str], blank: float = np.nan) -> Targets:
    """`blank` is what an empty cell counts as."""
    targets = np.empty((len(sheet.lines), len(names)), np.float32)
    for column, name in enumerate(names):
        cells = sheet.columns[name]
        flags = [_flag(cell) if cell else blank for cell in cells]
        if None in flags:
            row = flags.index(None)
            raise sheet.error(
                row,
                f"{cells[row]!r} in the column {name!r} isn't 0, 1, -1 or blank. If that column"
                " isn't a label, name those that are with --label-column.",
            )
        targets[:, column] = flags
    return targets


def unknown_flags(sheet: Spreadsheet, names: Sequence[str], targets: Targets) -> list[str]:
    """Notes on the cells that `from_flags` has read as unknown."""
    is_blank = np.array([[not cell for cell in sheet.columns[name]] for name in names]).T
    blanks = int((np.isnan(targets) & is_blank).sum())
    others = int((np.isnan(targets) & ~is_blank).sum())
    notes = []
    if blanks:
        notes.append(
            f"Blank and so unknown: {counted(blanks, 'label cell')}. If a blank means absent, as"
            " in CheXpert's and MIMIC's tables, give --blank absent."
        )
    if others:
        notes.append(f"Marked -1 or N/A and so unknown: {counted(others, 'label cell')}.")
    return notes


def without_no_finding(labels: list[str], targets: Targets) -> tuple[list[str], Targets]:
    """For multi-label data, "No Finding" is no label: it says that all the others are absent."""
    kept = [column for column, name in enumerate(labels) if fold(name) != NO_FINDING]
    clear = np.delete(targets, kept, axis=1).sum(1) > 0
    targets = targets[:, kept]
    targets[clear] = np.nan_to_num(targets[clear])
    if len(set(map(fold, labels))) < len(labels):
        raise InvalidData(f"Two label columns differ only in spelling: {', '.join(labels)}.")
    return [labels[column] for column in kept], targets
