"""What every kind of labelled data is read into."""

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ..bundle.manifest import Task
from ..errors import InvalidData
from ..util.schema import Strict
from .copies import linked

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
NO_FINDING = "nofinding"


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """A name without the differences that people don't mean.

    Those are case, the width of letters, a final stop, and what joins its words. Between two digits
    a separator counts: `1_11` isn't `11_1`.
    """
    text = re.sub(r"[\ufeff\u200b]", "", unicodedata.normalize("NFKC", name)).casefold().strip()
    text = re.sub(r"(?<=[^\W\d_])\.$|(?<=[^\W\d_])[.-](?=[^\W\d_])", "", text)
    return re.sub(r"(?<!\d)_|_(?!\d)", "", re.sub(r"[\s_]+", "_", text))


class UnknownLabels(InvalidData):
    """The data has labels that a model lacks."""


def refuse_unknown_labels(found: Sequence[str], labels: Sequence[str]) -> None:
    """Checks the data's labels against a model's."""
    if unknown := sorted(name for name in found if fold(name) not in map(fold, labels)):
        raise UnknownLabels(
            f"The data has labels that the model lacks: {', '.join(unknown)}."
            f" The model's: {', '.join(labels)}."
        )


class Columns(Strict):
    """Which columns of a label table mean what, where their names don't say."""

    file: str | None = None
    """The column of the images' paths."""
    labels: tuple[str, ...] = ()
    """One column of label names, or several 0/1 columns."""
    group: str | None = None
    """The column of patients or specimens. A group's images stay in one split."""
    split: str | None = None
    """The column that says `train`, `val` or `test`."""
    mask: str | None = None
    """For supervised concepts: the files that show the object which the descriptions are about."""
    weight: str | None = None
    """For evaluating and calibrating: how many images like it each one stands for."""
    task: Literal["exclusive", "multilabel"] | None = None
    """`exclusive` or `multilabel`. By default, it is exclusive if every image has one label."""
    blank: Literal["unknown", "absent"] | None = None
    """What a blank in a 0/1 column means. Without it: unknown, unless the table's form says no."""
    separator: str | None = None
    """What stands between several labels in one name, beside `|`; or `none`."""
    encoding: str | None = None
    """Of a CSV or TSV file. Without it, that is guessed."""


@dataclass(frozen=True)
class Source:
    """Where a data set was read from."""

    place: str = "its files"
    columns: dict[str, list[str]] = field(default_factory=dict)
    """Those that were taken, by what they hold."""

    def taken_columns(self) -> set[str]:
        return {name for names in self.columns.values() for name in names}


@dataclass(frozen=True)
class Dataset:
    files: list[Path]
    labels: list[str]
    targets: NDArray[np.float32]
    """(images, labels): 1, 0, or NaN for unknown."""
    task: Task
    groups: list[str]
    """Images of one patient or one leaf. Empty where unknown."""
    splits: list[str]
    """train, val or test. Empty where not given."""
    columns: dict[str, list[str]] = field(default_factory=dict)
    """Every column of the table."""
    exhaustive: bool = True
    """A label that isn't named is absent. False for 0/1 columns, where it is unknown."""
    notes: tuple[str, ...] = ()
    """What the user should be told about the reading."""
    weight_column: str | None = None
    without_labels: tuple[Path, ...] = ()
    """The table's images that were left out for having no label."""
    masks: list[tuple[Path, ...]] = field(default_factory=list)
    """Each image's. Like `copies`, it is empty where nothing is known."""
    copies: list[int] = field(default_factory=list)
    """Once the images are read, a number for each, which copies of one picture share."""
    source: Source = Source()

    @classmethod
    def unlabelled(cls, files: list[Path], groups: list[str], splits: list[str]) -> "Dataset":
        return cls(files, [], np.zeros((len(files), 0), np.float32), "none", groups, splits)

    def joined(self, other: "Dataset") -> "Dataset":
        """With those of the other's images that it lacks, as unlabelled ones."""
        own = set(map(os.path.abspath, self.files))
        new = other.select([r for r, f in enumerate(other.files) if os.path.abspath(f) not in own])
        unknown = np.full((len(new.files), len(self.labels)), np.nan, np.float32)
        return replace(
            self,
            files=self.files + new.files,
            targets=np.vstack([self.targets, unknown]),
            groups=self.groups + new.groups,
            splits=self.splits + new.splits,
            masks=self.masks and self.masks + [()] * len(unknown),
            notes=self.notes + other.notes,
            columns={name: cells + [""] * len(unknown) for name, cells in self.columns.items()},
        )

    def select(self, rows: Sequence[int] | NDArray[np.intp]) -> "Dataset":
        return replace(
            self,
            files=[self.files[row] for row in rows],
            targets=self.targets[np.asarray(rows, np.intp)],
            groups=[self.groups[row] for row in rows],
            splits=[self.splits[row] for row in rows],
            masks=self.masks and [self.masks[row] for row in rows],
            copies=self.copies and [self.copies[row] for row in rows],
            columns={name: [cells[row] for row in rows] for name, cells in self.columns.items()},
        )

    def rows_of(self, split: str) -> NDArray[np.intp]:
        return np.flatnonzero(np.array(self.splits) == split)

    def rows_with(self, labels: Sequence[str]) -> list[int]:
        """Return the rows that have any of those labels."""
        wanted = [fold(name) in map(fold, labels) for name in self.labels]
        return np.flatnonzero((self.targets[:, wanted] == 1).any(1)).tolist()

    def without_classes(self, labels: Sequence[str]) -> "Dataset":
        """Return the data without those classes. Their images stay, as unlabelled ones."""
        kept = [fold(name) not in map(fold, labels) for name in self.labels]
        targets = self.targets[:, kept]
        targets[self.rows_with(labels)] = np.nan
        return replace(self, labels=list(compress(self.labels, kept)), targets=targets)

    def noting(self, *notes: str) -> "Dataset":
        return replace(self, notes=(*self.notes, *notes))

    def group_numbers(self) -> NDArray[np.intp]:
        """0, 1, 2...; an image without a group is a group of its own. Copies join their groups."""
        numbers: dict[str | int, int] = {}
        keys = (group or row for row, group in enumerate(self.groups))
        given = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.intp)
        if len(set(self.copies)) == len(self.copies):
            return given
        _, first, picture = np.unique(self.copies, return_index=True, return_inverse=True)
        return linked(len(numbers), given, given[first[picture]])[given]

    def copied(self) -> list[list[int]]:
        """Return the rows of each picture that has several."""
        pictures = np.array(self.copies, np.intp)
        rows: dict[int, list[int]] = {}
        for row in np.flatnonzero(np.bincount(pictures)[pictures] > 1).tolist():
            rows.setdefault(self.copies[row], []).append(row)
        return list(rows.values())

    def column(self, name: str) -> list[str]:
        for header, cells in self.columns.items():
            if fold(header) == fold(name):
                return cells
        known = ", ".join(self.columns) or "none, for it is class folders"
        raise InvalidData(f"The data has no column {name!r}. Its columns: {known}.")

    def with_columns(self, names: Sequence[str]) -> "Dataset":
        """With a blank column for each of those that it lacks."""
        present = set(map(fold, self.columns))
        blank = {name: [""] * len(self.files) for name in names if fold(name) not in present}
        return replace(self, columns=self.columns | blank)

    def for_model(self, labels: Sequence[str]) -> "Dataset":
        """With a model's labels, in its order. 0/1 columns beside its own are left out."""
        own = {fold(name): column for column, name in enumerate(self.labels)}
        unknown = [name for name in self.labels if fold(name) not in map(fold, labels)]
        if self.exhaustive or self.task == "exclusive" or unknown == self.labels:
            refuse_unknown_labels(self.labels, labels)
        absent = 0 if self.exhaustive or self.task == "exclusive" else np.nan
        targets = np.full((len(self.files), len(labels)), absent, np.float32)
        targets[np.isnan(self.targets).all(1) & bool(self.labels)] = np.nan
        for column, name in enumerate(labels):
            if fold(name) in own:
                targets[:, column] = self.targets[:, own[fold(name)]]
        dataset = replace(self, labels=list(labels), targets=targets)
        note = f"The model lacks these, so they aren't used as labels: {', '.join(unknown)}."
        return dataset.noting(note) if unknown else dataset
