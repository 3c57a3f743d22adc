"""Label names or 0/1 cells, turned into a matrix of targets."""

import ast
import contextlib
import json
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ..errors import InvalidData
from ..util.text import counted
from .dataset import NO_FINDING, fold
from .spreadsheet import Spreadsheet

Targets = NDArray[np.float32]

_UNKNOWN = ("", "n/a", "#n/a", "nan", "null", "?")
_SAYS_UNKNOWN = ("unknown", "notknown", "unlabeled", "unlabelled", "notavailable", "missing")
_LABELLERS_OWN = {"enlargedcardiomediastinum", "lungopacity", "pleuralother", "supportdevices"}
_JOINERS = ("+", "&", "/", " and ", "_and_", " ", "_", "-")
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


def says_unknown(cell: str) -> bool:
    return fold(cell) in _SAYS_UNKNOWN


def _names_in(value: object) -> list[str]:
    """Return the texts in a list or a dictionary, such as `{"choices": ["a", "b"]}`."""
    if isinstance(value, dict):
        lists = [each for each in value.values() if isinstance(each, list | dict)]
        if not lists and all(each in (0, 1) for each in value.values()):
            return [str(name) for name, holds in value.items() if holds]
        value = lists or list(value.values())
    if isinstance(value, list | tuple | set):
        return [name for each in value for name in _names_in(each)]
    return [str(value)]


def split_list(cell: str) -> list[str]:
    """`a|b` or `['a', 'b']` as a list; empty for a blank. The list `[]` says "no finding"."""
    names = known(cell).split("|")
    if cell[:1] + cell[-1:] in ("[]", "{}", "()"):
        for parse in (ast.literal_eval, json.loads):
            with contextlib.suppress(
                ValueError, SyntaxError, TypeError, MemoryError, RecursionError
            ):
                names = _names_in(parse(cell)) or ["No Finding"]
                break
    return [name.strip() for name in names if name.strip()]


def _made_of_others(name: str, labels: Collection[str]) -> tuple[str, bool] | None:
    """Return what joins other labels in that name, and whether nothing else could be meant."""
    for mark in ";,":
        found = [fold(part.strip("[] ")) in labels for part in name.split(mark)]
        if len(found) > 1 and any(found):
            return mark, all(found)
    for joiner in _JOINERS:
        parts = {fold(part) for part in name.split(joiner)}
        if len(parts) > 1 and all(part in labels for part in parts):
            return joiner, False
    return None


def label_lists(
    texts: Sequence[str],
    separator: str | None,
    expected: Collection[str],
    error: Callable[[int, str], InvalidData],
) -> tuple[list[list[str]], list[str]]:
    """Return the labels in each cell or folder name, and notes.

    A name that is made of other labels' names never silently becomes one more class.
    """
    lists = {text: split_list(text) for text in dict.fromkeys(texts)}
    labels = {fold(name.strip("[]")) for names in lists.values() for name in names}
    expected, notes = set(map(fold, expected)), []
    for text, names in lists.items():
        is_a_list = names != [each.strip() for each in text.split("|")]
        for name in [] if is_a_list or separator == "none" else names:
            joiner = separator
            if not joiner and fold(name) not in expected:
                joiner, is_sure = _made_of_others(name, labels | expected) or (None, True)
                if not is_sure:
                    raise error(
                        texts.index(text),
                        f"{name!r} looks like several labels. If it is, give --label-separator"
                        f" {joiner!r}. If it is one class, give --label-separator none.",
                    )
            if joiner and joiner in name:
                parts = [part.strip("[] ") for part in name.split(joiner) if part.strip("[] ")]
                lists[text] = [each for each in lists[text] if each != name] + parts
                notes = [f"Names such as {name!r} are read as several labels."]
    return [lists[text] for text in texts], notes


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


def looks_like_flags(cells: Sequence[str]) -> bool:
    """Mostly 0 and 1, so that a typo in such a column is reported, not passed over."""
    counts = Counter({cell: count for cell, count in Counter(cells).items() if known(cell)})
    return 2 * sum(n for cell, n in counts.items() if _flag(cell) is not None) > counts.total()


def has_further_grades(cells: Sequence[str]) -> bool:
    """Return whether whole numbers over 1 are too many to be typos."""
    return sum(cell.isdigit() and _flag(cell) is None for cell in cells) > max(1, len(cells) / 100)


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


def blanks_mean_absent(sheet: Spreadsheet, names: Sequence[str]) -> bool:
    """Return whether the table marks only what is present, or what a report mentions.

    The second is so with CheXpert's labeller, which also made MIMIC's table.
    """
    has_zeros = {fold(name): 0 in map(_flag, set(sheet.columns[name])) for name in names}
    is_the_labellers = (
        len(has_zeros.keys() & _LABELLERS_OWN) > 1 or has_zeros.get(NO_FINDING) is False
    )
    return is_the_labellers or not any(has_zeros.values())


def unknown_flags(sheet: Spreadsheet, names: Sequence[str], targets: Targets) -> list[str]:
    """Notes on the cells that `from_flags` has read as unknown."""
    is_blank = np.array([[not cell for cell in sheet.columns[name]] for name in names]).T
    blanks = int((np.isnan(targets) & is_blank).sum())
    others = int((np.isnan(targets) & ~is_blank).sum())
    notes = []
    if blanks:
        notes.append(
            f"Blank and so unknown: {counted(blanks, 'label cell')}. If a blank means absent, give"
            " --blank absent."
        )
    elif absent := int(is_blank.sum()):
        notes.append(
            f"Blank and so absent: {counted(absent, 'label cell')}. If a blank means unknown, give"
            " --blank unknown."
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
