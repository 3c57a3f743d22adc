"""Adds the images and the pairs that feedback names to the training data."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from conceptlens.errors import InvalidData
from conceptlens.images import Preprocessing
from conceptlens.labels import Dataset
from conceptlens.labels.dataset import fold
from conceptlens.util.files import file_digest

from ...core.feedback_files import FeedbackFiles
from ...data.cache import Cache, MethodArrays, Rows, TrainingData
from ...data.splitting import as_added
from .data import read_pair_table
from .pairs import Pairs
from .plan import Place, Plan


def taught_slots(cache: Cache, concept: int) -> tuple[Rows, Rows]:
    """The images that feedback puts into one of the concept's slots, and those slots."""
    taught = cache.arrays["taught"]  # (row, concept, slot)
    rows, _, slots = taught[taught[:, 1] == concept].T
    return rows, slots


def with_taught_images(
    data: TrainingData, plan: Plan, files: FeedbackFiles, preprocessing: Preprocessing
) -> TrainingData:
    named = [(place, name) for place, rule in plan.taught for name in rule.images]
    found = files.find_images([name for _, name in named], data.dataset.files, preprocessing)
    taught: dict[tuple[str, int], tuple[Path, Place]] = {}
    for place, name in named:
        key = (file_digest(found[name]), place.concept)
        _, first = taught.setdefault(key, (found[name], place))
        if first != place:
            raise InvalidData(
                f"The feedback puts {name} into both slot {first.slot} and slot {place.slot}."
            )
    paths = list(dict.fromkeys(path for path, _ in taught.values()))
    images = Dataset.unlabelled(paths, [""] * len(paths), [""] * len(paths))

    def arrays(readable: Dataset) -> MethodArrays:
        row_of = {os.path.abspath(path): row for row, path in enumerate(readable.files)}
        rows = [(row_of[os.path.abspath(path)], *place) for path, place in taught.values()]
        return {**data.arrays(readable), "taught": np.array(rows, np.intp).reshape(-1, 3)}

    dataset = data.dataset.joined(as_added(images))
    return replace(data, dataset=dataset, arrays=arrays, taught_files=paths)


def with_new_concepts(data: TrainingData, plan: Plan, files: FeedbackFiles) -> TrainingData:
    if not plan.new_concepts:
        return data
    concepts = [*data.concepts, *(rule.name for rule in plan.new_concepts)]
    dataset = data.dataset
    tables = {}
    for rule in plan.new_concepts:
        path = files.find(rule.pairs)
        tables[path] = read_pair_table(path).for_concepts(concepts, path)
        column = tables[path].shared[:, list(map(fold, concepts)).index(fold(rule.name))]
        if not (column == 1).any() or not (column == 0).any():
            raise InvalidData(f"{path} needs pairs that share {rule.name!r}, and pairs that don't.")
        dataset = dataset.joined(as_added(tables[path].images()))

    def arrays(readable: Dataset) -> MethodArrays:
        earlier = data.arrays(readable)
        old = Pairs.from_arrays(earlier)
        unknown = np.full((len(old), len(plan.new_concepts)), np.nan, np.float32)
        parts = [Pairs(old.images, np.hstack([old.shared, unknown]))]
        parts += [table.among(readable.files) for table in tables.values()]
        images = np.vstack([part.images for part in parts])
        shared = np.vstack([part.shared for part in parts])
        return {**earlier, **Pairs(images, shared).arrays()}

    return replace(data, dataset=dataset, concepts=concepts, arrays=arrays)
