"""Adds the images and the pairs that feedback names to the training data."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from conceptlens.datasets import Dataset
from conceptlens.datasets.dataset import fold
from conceptlens.datasets.paths import files_below
from conceptlens.errors import ConceptLensError, InvalidData
from conceptlens.feedback import Plan
from conceptlens.files import file_digest
from conceptlens.images import Preprocessing, open_image

from .cache import Pairs, Source
from .icsn.pairs import read_pair_table
from .splitting import ADDED

_DIGEST = re.compile(r"(?:sha256:)?([0-9a-f]{64})", re.IGNORECASE)


def _find(name: str, places: Sequence[Path]) -> Path:
    for place in places:
        for spelling in (name, name.replace("\\", "/")):
            if os.path.isfile(place / spelling):
                return place / spelling
    folders = ", ".join(dict.fromkeys(map(str, places)))
    raise InvalidData(f"The feedback names {name!r}, which isn't in {folders}. Use --images DIR.")


def _by_digest(wanted: set[str], files: Iterable[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for file in files if wanted else ():
        if file.is_file() and (digest := file_digest(file)) in wanted:
            found.setdefault(digest, file)
            if len(found) == len(wanted):
                break
    for digest in wanted - found.keys():
        raise InvalidData(f"No image has the feedback's SHA-256 {digest}. Use --images DIR.")
    return found


def _added(dataset: Dataset) -> Dataset:
    return replace(dataset, splits=[ADDED + split for split in dataset.splits])


def with_taught_images(
    source: Source, rules: Plan, places: Sequence[Path], recipe: Preprocessing
) -> Source:
    named = [(place, name) for place, rule in rules.taught for name in rule.images]
    digests = {name: match[1].lower() for _, name in named if (match := _DIGEST.fullmatch(name))}
    # The feedback's own folder may be anyone's Downloads, so it isn't searched.
    searched = [file for folder in places[1:-1] for file in files_below(folder)]
    found = _by_digest(set(digests.values()), searched + source.dataset.files)
    taught: dict[tuple[str, int], tuple[Path, int, int]] = {}
    for (concept, slot), name in named:
        file = found[digests[name]] if name in digests else _find(name, places)
        try:
            open_image(file).pixels(recipe)
        except ConceptLensError as error:
            raise InvalidData(f"The feedback's image {file}: {error}") from error
        _, _, other = taught.setdefault((file_digest(file), concept), (file, concept, slot))
        if other != slot:
            raise InvalidData(f"The feedback puts {name} into both slot {other} and slot {slot}.")
    files = list(dict.fromkeys(file for file, _, _ in taught.values()))
    images = Dataset.unlabelled(files, [""] * len(files), [""] * len(files))
    dataset = source.dataset.joined(_added(images))
    return replace(source, dataset=dataset, taught=list(taught.values()))


def with_new_concepts(source: Source, rules: Plan, places: Sequence[Path]) -> Source:
    if not rules.new_concepts:
        return source
    concepts = [*source.concepts, *(rule.name for rule in rules.new_concepts)]
    dataset, tables = source.dataset, {}
    for rule in rules.new_concepts:
        path = _find(rule.pairs, places)
        table = tables[path] = read_pair_table(path).for_concepts(concepts, path)
        column = table.shared[:, list(map(fold, concepts)).index(fold(rule.name))]
        if not (column == 1).any() or not (column == 0).any():
            raise InvalidData(f"{path} needs pairs that share {rule.name!r}, and pairs that don't.")
        dataset = dataset.joined(_added(table.images()))

    def pairs(final: Dataset) -> Pairs:
        rows, shared = source.pairs(final)
        unknown = np.full((len(rows), len(rules.new_concepts)), np.nan, np.float32)
        parts = [
            (rows, np.hstack([shared, unknown])),
            *(t.rows(final.files) for t in tables.values()),
        ]
        return np.vstack([each for each, _ in parts]), np.vstack([each for _, each in parts])

    return replace(source, dataset=dataset, concepts=concepts, pairs=pairs)
