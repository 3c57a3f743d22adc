"""What was understood of some data, in the words that every command shows."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from ..images import Preprocessing
from ..util.text import counted, printable
from .dataset import Dataset
from .words import BESIDE_IMAGES

_MOST_LISTED = 30


def _listed(items: Iterable[str], most: int = _MOST_LISTED) -> str:
    texts = list(items)
    more = f", and {len(texts) - most:,} more" if len(texts) > most else ""
    return printable(", ".join(texts[:most])) + more


def splits_in_words(dataset: Dataset) -> str:
    counts = Counter(dataset.splits)
    given = [f"{counts[each]:,} {each}" for each in ("train", "val", "test") if counts[each]]
    return ", ".join(given) or "none given"


def describe(dataset: Dataset) -> list[str]:
    """Return the lines about the layout and the labels. They need no image to be read."""
    source = dataset.source
    is_image = [file.suffix.lower() not in BESIDE_IMAGES for file in dataset.files]
    if not all(is_image):
        dataset = dataset.select(np.flatnonzero(is_image))
    lines = [f"Data: {counted(len(dataset.files), 'image')}, from {source.place}."]
    if source.columns:
        taken = (f"{role} in {_listed(map(repr, names))}" for role, names in source.columns.items())
        lines.append(f"Columns: {'; '.join(taken)}.")
    if ignored := [name for name in dataset.columns if name not in source.taken_columns()]:
        lines.append(f"Ignored columns: {_listed(ignored)}.")
    if dataset.labels:
        kind = "one for each image" if dataset.task == "exclusive" else "any number for each image"
        counts = zip(dataset.labels, (dataset.targets == 1).sum(0), strict=True)
        lines.append(f"Labels, {kind}: {_listed(f'{name} {count:,}' for name, count in counts)}.")
    groups = len(set(dataset.groups) - {""})
    lines.append(f"Groups: {f'{groups:,}' if groups else 'none given'}.")
    lines.append(f"Splits: {splits_in_words(dataset)}.")
    if masks := sum(map(len, dataset.masks)):
        owners = counted(sum(map(bool, dataset.masks)), "image")
        lines.append(f"Masks: {masks:,}, of {owners}. They aren't taken as images.")
    return [*lines, *dataset.notes]


def describe_copies(dataset: Dataset) -> list[str]:
    """Return the lines about the copies among images that were read."""
    sets = dataset.copied()
    if not sets:
        return ["Copies: none."]

    def named(rows: list[int]) -> str:
        return " = ".join("/".join(dataset.files[row].parts[-2:]) for row in rows[:4])

    def disagree(rows: list[int]) -> bool:
        targets = dataset.targets[rows]
        return bool(((targets == 1).any(0) & (targets == 0).any(0)).any())

    further = sum(map(len, sets)) - len(sets)
    lines = [
        f"Copies: {counted(further, 'image')} of {counted(len(sets), 'picture')}, such as"
        f" {_listed(map(named, sets), 1)}. Each picture counts as one group."
    ]
    if crossing := sum(len({dataset.splits[row] for row in rows}) > 1 for rows in sets):
        lines.append(f"Copies lie in several splits for {counted(crossing, 'picture')}.")
    if differing := list(filter(disagree, sets)):
        lines.append(f"These copies have different labels: {_listed(map(named, differing), 10)}.")
    return lines


def describe_preprocessing(preprocessing: Preprocessing) -> str:
    return f"The model sees {preprocessing.in_words()}."
