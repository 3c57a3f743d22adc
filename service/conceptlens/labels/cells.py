"""Label names or 0/1 cells, turned into a matrix of targets."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..errors import InvalidData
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
    """`a|b` as a list; empty for a blank."""
    return [name.strip() for name in known(cell).split("|") if name.strip()]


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
    folded = set(map(fold, labels))
    for label in labels:
        parts = label.replace(";", ",").split(",")
        if len(parts) > 1 and any(fold(part) in folded for part in parts):
            row = next(row for row, cell in enumerate(sheet.columns[name]) if label in cell)
            raise sheet.error(row, f"{label!r} looks like several labels. Separate them with |.")


def looks_like_flags(cells: Sequence[str]) -> bool:
    """Mostly 0 and 1, so that a typo in such a column is reported, not passed over."""
    counts = Counter(cell for cell in cells if known(cell))
    return 2 * sum(n for cell, n in counts.items() if _flag(cell) is not None) > counts.total()


def from_flags(sheet: Spreadsheet, names: Sequence[str]) -> Targets:
    targets = np.empty((len(sheet.lines), len(names)), np.float32)
    for column, name in enumerate(names):
        for row, cell in enumerate(sheet.columns[name]):
            if (flag := _flag(cell)) is None:
                raise sheet.error(
                    row,
                    f"{cell!r} in the column {name!r} isn't 0, 1, -1 or blank. If that column"
                    " isn't a label, name those that are with --label-column.",
                )
            targets[row, column] = flag
    return targets


def without_no_finding(labels: list[str], targets: Targets) -> tuple[list[str], Targets]:
    """For multi-label data, "No Finding" is no label: it says that all the others are absent."""
    kept = [column for column, name in enumerate(labels) if fold(name) != NO_FINDING]
    clear = np.delete(targets, kept, axis=1).sum(1) > 0
    targets = targets[:, kept]
    targets[clear] = np.nan_to_num(targets[clear])
    if len(set(map(fold, labels))) < len(labels):
        raise InvalidData(f"Two label columns differ only in spelling: {', '.join(labels)}.")
    return [labels[column] for column in kept], targets
