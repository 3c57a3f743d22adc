"""Label names or 0/1 cells, turned into a matrix of targets."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..errors import InvalidData
from .dataset import NO_FINDING, fold
from .sheet import Sheet

Targets = NDArray[np.float32]

_UNKNOWN = ("", "n/a", "#n/a", "nan", "null", "?")
_FLAGS = {
    **dict.fromkeys(("1", "1.0", "1,0", "1.00", "1,00", "true", "yes"), 1.0),
    **dict.fromkeys(("0", "0.0", "0,0", "0.00", "0,00", "false", "no"), 0.0),
    **dict.fromkeys(("-1", "\u22121", "-1.0", "-1,0", "-1.00", "-1,00", "na", *_UNKNOWN), np.nan),
}


def split_list(cell: str) -> list[str]:
    """`a|b` as a list; empty for a blank."""
    return [] if cell.casefold() in _UNKNOWN else [n.strip() for n in cell.split("|") if n.strip()]


def from_names(lists: Sequence[Sequence[str]]) -> tuple[list[str], Targets]:
    """Spellings of one label are merged under the commonest. No names at all is unknown."""
    spelling: dict[str, str] = {}
    for name, _ in Counter(name for names in lists for name in names).most_common():
        spelling.setdefault(fold(name), name)
    column = {key: index for index, key in enumerate(sorted(spelling))}
    targets = np.zeros((len(lists), len(column)), np.float32)
    for row, names in enumerate(lists):
        targets[row, [column[fold(name)] for name in names]] = 1
        if not names:
            targets[row] = np.nan
    return [spelling[key] for key in column], targets


def refuse_other_separators(sheet: Sheet, name: str, labels: Sequence[str]) -> None:
    """`a;b` beside the labels `a` and `b` would silently be a third class."""
    known = set(map(fold, labels))
    for label in labels:
        parts = label.replace(";", ",").split(",")
        if len(parts) > 1 and any(fold(part) in known for part in parts):
            row = next(row for row, cell in enumerate(sheet.columns[name]) if label in cell)
            raise sheet.error(row, f"{label!r} looks like several labels. Separate them with |.")


def looks_like_flags(cells: Sequence[str]) -> bool:
    """Nearly all 0, 1 or blank, so that a typo in such a column is reported, not passed over."""
    filled = [cell.casefold() for cell in cells if cell]
    return sum(cell in _FLAGS for cell in filled) > 0.8 * len(filled)


def from_flags(sheet: Sheet, names: Sequence[str]) -> Targets:
    targets = np.empty((len(sheet.lines), len(names)), np.float32)
    for column, name in enumerate(names):
        for row, cell in enumerate(sheet.columns[name]):
            if cell.casefold() not in _FLAGS:
                raise sheet.error(
                    row,
                    f"{cell!r} in the column {name!r} isn't 0, 1, -1 or blank. If that column"
                    " isn't a label, name those that are with --label-column.",
                )
            targets[row, column] = _FLAGS[cell.casefold()]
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
