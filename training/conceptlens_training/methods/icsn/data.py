"""Pairs of images that share concepts: listed in a table, or drawn from a table of attributes."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from conceptlens.errors import InvalidData, NotFound
from conceptlens.labels import Columns, Dataset, cells
from conceptlens.labels.columns import RESERVED_NAMES, file_headers
from conceptlens.labels.dataset import fold
from conceptlens.labels.discover import tables_in
from conceptlens.labels.paths import FileFinder
from conceptlens.labels.spreadsheet import Spreadsheet, read_spreadsheet
from conceptlens.labels.table import Table, read_splits, read_tables

from ...data.cache import TrainingData
from .config import IcsnTraining
from .pairs import Pairs

_FIRST = ("filea", "file1", "imagea", "image1", "patha", "path1", "first")
_SECOND = ("fileb", "file2", "imageb", "image2", "pathb", "path2", "second")
_MOST_VALUES = 20  # of a column that is taken for a concept unasked
_LEAST_PAIRS = 2000  # drawn for each split


@dataclass(frozen=True)
class PairTable:
    first: list[Path]
    second: list[Path]
    concepts: list[str]
    shared: NDArray[np.float32]
    splits: list[str]
    notes: tuple[str, ...] = ()

    def images(self) -> Dataset:
        """Unlabelled. Images that pairs link form a group, unless that leaves nothing to split."""
        pairs = zip(self.first, self.second, strict=True)
        files = list(dict.fromkeys(file for pair in pairs for file in pair))
        rows = self.among(files).images
        links = coo_array((np.ones(len(rows)), rows.T), shape=(len(files), len(files)))
        components = connected_components(links, directed=False)[1]
        separable = np.bincount(components).max() <= 0.1 * len(files)
        splits = [""] * len(files)
        for split in ("train", "val", "test"):  # an image that is in several stays held out
            for row in rows[np.array(self.splits) == split].ravel():
                splits[row] = split
        groups = [f"pair {each}" if separable else "" for each in components]
        return Dataset.unlabelled(files, groups, splits).noting(*self.notes)

    def among(self, files: Sequence[Path]) -> Pairs:
        """The pairs whose two images are among these files."""
        row = {os.path.abspath(file): index for index, file in enumerate(files)}
        both = (self.first, self.second)
        pairs = np.array([[row.get(os.path.abspath(f), -1) for f in side] for side in both]).T
        kept = (pairs >= 0).all(1)
        return Pairs(pairs[kept], self.shared[kept])

    def for_concepts(self, concepts: Sequence[str], path: Path) -> "PairTable":
        """With those columns. Of a concept that the table never names, nothing is known."""
        own = {fold(name): column for column, name in enumerate(self.concepts)}
        if unknown := own.keys() - map(fold, concepts):
            raise InvalidData(
                f"{path} names the concept {self.concepts[own[min(unknown)]]!r}."
                f" The model's are: {', '.join(concepts)}."
            )
        shared = np.full((len(self.shared), len(concepts)), np.nan, np.float32)
        for column, name in enumerate(concepts):
            if fold(name) in own:
                shared[:, column] = self.shared[:, own[fold(name)]]
        return replace(self, concepts=list(concepts), shared=shared)


def read_pair_table(path: Path, chosen: Columns | None = None) -> PairTable:
    chosen = chosen or Columns()
    sheet = read_spreadsheet(path, _FIRST, chosen.encoding)
    first, second = (sheet.find(None, names, "other names") for names in (_FIRST, _SECOND))
    if not first or not second:
        raise InvalidData(f"{path} needs the columns file_a and file_b.")
    split = sheet.find(None, ["split"], "other names")
    concepts, shared = _shared(sheet, {first, second, split}, chosen.separator)
    finder = FileFinder(sheet)
    splits = read_splits(sheet, split) if split else [""] * len(shared)
    firsts, seconds = finder.column(first), finder.column(second)
    return PairTable(firsts, seconds, concepts, shared, splits, (*sheet.notes, *finder.notes()))


def _shared(
    sheet: Spreadsheet, taken: set[str | None], separator: str | None
) -> tuple[list[str], NDArray[np.float32]]:
    if listed := sheet.find(None, ["shared", "sharedconcepts", "concepts"], "other names"):
        names, _ = cells.label_lists(sheet.columns[listed], separator, (), sheet.error)
        concepts, shared = cells.from_names(names)
        shared = np.nan_to_num(shared)  # a blank shares nothing
    else:
        flags = (name for name, column in sheet.columns.items() if cells.looks_like_flags(column))
        concepts = sorted(set(flags) - taken, key=lambda name: fold(str(name)))
        shared = cells.from_flags(sheet, concepts)
    if not concepts:
        raise InvalidData(
            f"{sheet.path} needs a column named shared, such as colour|shape, or a 0/1 column for"
            " each concept."
        )
    return concepts, shared


def _from_pair_table(
    path: Path, labelled: Dataset | None, inherited: Sequence[str], chosen: Columns
) -> TrainingData:
    table = read_pair_table(path, chosen)
    table = table.for_concepts(inherited, path) if inherited else table
    dataset = labelled.joined(table.images()) if labelled else table.images()
    place = f"{labelled.source.place} and {path}" if labelled else str(path)
    dataset = replace(dataset, source=replace(dataset.source, place=place))
    listed = np.nan_to_num(table.shared, nan=-1).tobytes()
    return TrainingData(
        dataset, table.concepts, lambda readable: table.among(readable.files).arrays(), listed
    )


def _attribute_columns(dataset: Dataset, config: IcsnTraining, path: Path) -> list[str]:
    given = config.columns
    reserved = {*RESERVED_NAMES, *(fold(n) for n in (given.group, given.split, *given.labels) if n)}
    names = [
        name
        for name, column in dataset.columns.items()
        if fold(name) not in reserved and 2 <= len({*map(fold, column)} - {""}) <= _MOST_VALUES
    ]
    if not names:
        raise InvalidData(
            f"{path} has neither the columns file_a, file_b and shared, nor a column of attributes"
            f" with 2 to {_MOST_VALUES} values."
        )
    return sorted(names, key=fold)


def _draw_pairs(dataset: Dataset, concepts: Sequence[str]) -> Pairs:
    """Within each split, images get partners that have the same value of one attribute."""
    values = np.array([list(map(fold, dataset.column(name))) for name in concepts]).T
    random = np.random.default_rng(0)
    pairs = []
    for split in ("train", "val", "test"):
        rows = dataset.rows_of(split)
        if not len(rows):
            continue
        alike = defaultdict(list)
        for row in rows:
            for concept, value in enumerate(values[row]):
                alike[concept, value].append(row)
        for row in np.resize(rows, max(4 * len(rows), _LEAST_PAIRS)):
            concept = int(random.integers(len(concepts)))
            partners = alike[concept, values[row, concept]]
            if not values[row, concept]:
                continue
            other = partners[random.integers(len(partners))]
            if other != row:
                # With one attribute, every such pair would share it, and none would differ.
                lone = len(concepts) == 1 and random.random() < 0.5
                pairs.append((row, random.choice(rows) if lone else other))
    drawn = np.array(pairs, np.intp).reshape(-1, 2)
    first, second = values[drawn[:, 0]], values[drawn[:, 1]]
    shared = np.where((first == "") | (second == ""), np.nan, first == second)
    return Pairs(drawn, shared.astype(np.float32))


def read_pairs(data: Path, config: IcsnTraining, inherited: Sequence[str]) -> TrainingData:
    """A table of pairs, a table of attributes, or a folder with either.

    A folder may hold a label table beside its pairs. `inherited` are a trained model's concepts.
    """
    if not data.exists():
        raise NotFound(f"There is no file or folder {data}.")
    file_names = file_headers(config.columns.file)
    encoding = config.columns.encoding
    pair_tables = tables_in(data, _FIRST, "pair", encoding)
    others = [t for t in tables_in(data, file_names, "label", encoding) if t not in pair_tables]
    if max(len(pair_tables), len(others)) > 1 or not (pair_tables or others):
        found = ", ".join(each.name for each in pair_tables + others) or "none"
        raise InvalidData(
            f"iCSN needs one table of pairs (file_a, file_b, shared) or one of attributes (file and"
            f" a column for each concept). In {data}: {found}."
        )
    dataset = None
    if others:
        dataset = read_tables(
            [Table.open(others[0], config.columns)], config.columns, need_labels=False
        )
    if pair_tables:
        return _from_pair_table(pair_tables[0], dataset, inherited, config.columns)
    assert dataset is not None
    concepts = list(inherited or config.icsn.attributes) or _attribute_columns(
        dataset, config, others[0]
    )
    dataset = dataset.with_columns(inherited)  # a concept that was taught later may have no column
    listed = repr([dataset.column(name) for name in concepts]).encode()
    taken = dataset.source.columns | {"the attributes that pairs share": concepts}
    dataset = replace(dataset, source=replace(dataset.source, columns=taken))
    return TrainingData(
        dataset, concepts, lambda readable: _draw_pairs(readable, concepts).arrays(), listed
    )
