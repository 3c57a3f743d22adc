"""`describe`: chooses the images that an expert should describe next."""

import os
from itertools import compress
from pathlib import Path

import numpy as np

from ..concepts.supervised import CategoricalConcept, SupervisedConcept
from ..errors import InvalidData, InvalidRequest, Unsupported
from ..labels import Columns, Dataset
from ..labels.descriptions import GUESS, read_descriptions
from ..labels.discover import read_images_or_dataset
from ..runtime.model import Model
from ..util.arrays import Flags, Floats, Indexes
from ..util.files import as_cell, write_csv
from ..util.progress import Progress
from ..util.text import counted
from .encoding import encode_dataset

_ONE_WITHOUT_GUESSES_IN = 10


def need_a_vocabulary(model: Model) -> None:
    if not model.concepts.vocabulary:
        raise Unsupported(
            f"{model.id.name} has no supervised concepts. Describe a few dozen images of your own"
            " choice, and train a model with --concept-column."
        )


def most_worth_describing(model: Model, codes: Floats, described: Flags, count: int) -> Indexes:
    """Return the rows of images about which the model is unsure, and which differ from each other.

    Each in turn has the highest product of its concepts' entropy and its code's distance from the
    nearest image that is described or already chosen.
    """
    vocabulary = model.concepts.vocabulary
    chances = vocabulary.for_the_head(codes)
    doubt, places = np.full(len(codes), 1e-3), []
    for concept, own in zip(vocabulary.concepts, vocabulary.columns, strict=True):
        if isinstance(concept, CategoricalConcept):
            by_value = chances[:, own].clip(1e-9, 1)
            doubt -= (by_value * np.log(by_value)).sum(1)
            places.append(np.sqrt(by_value))
        else:
            places.append(chances[:, own] / (3 * chances[:, own].std() + 1e-9))
    points = np.hstack(places)
    nearest = np.full(len(codes), 2.0 * points.shape[1])
    is_open, chosen = ~described, []
    newest = np.flatnonzero(described)
    for _ in range(min(count, is_open.sum())):
        for row in newest:
            nearest = np.minimum(nearest, np.linalg.norm(points - points[row], axis=1))
        newest = np.argmax(np.where(is_open, doubt * nearest, -1), keepdims=True)
        is_open[newest] = False
        chosen.append(newest[0])
    return np.array(chosen, np.intp)


def _guess(model: Model, concepts: list[SupervisedConcept], code: Floats) -> str:
    """Write what the model reads for one column, as a person would type it."""
    values = dict(zip(model.concepts.ids, model.concepts.values(code), strict=True))
    texts = {each: model.names.value_text(each.id, values[each.id]) for each in concepts}
    reliable = {
        each: text for each, text in texts.items() if each.reliable and values[each.id] >= 0
    }
    words = [getattr(each, "word", None) for each in reliable]
    if not any(getattr(each, "word", None) for each in concepts):
        return next(iter(reliable.values()), "")
    return "&".join(compress(map(str, words), (text == "yes" for text in reliable.values())))


def _write(path: Path, model: Model, dataset: Dataset, codes: Floats) -> None:
    by_column: dict[str, list[SupervisedConcept]] = {}
    for concept in model.concepts.vocabulary.concepts:
        by_column.setdefault(concept.column, []).append(concept)
    header = ["file", "label", "group"]
    header += [each for name in by_column for each in (name, name + GUESS)]
    rows, turns = [], np.random.default_rng(0).permutation(len(codes))
    for row, code in enumerate(codes):
        labels = "|".join(compress(dataset.labels, dataset.targets[row] == 1))
        has_none = dataset.labels and (dataset.targets[row] == 0).all()
        cells = ["No Finding" if has_none else labels, dataset.groups[row]]
        for concepts in by_column.values():
            is_shown = (turns[row] + 1) % _ONE_WITHOUT_GUESSES_IN
            cells += ["", _guess(model, concepts, code) if is_shown else ""]
        file = os.path.relpath(dataset.files[row].absolute(), path.absolute().parent)
        rows.append([os.path.join(".", file), *map(as_cell, cells)])
    write_csv(path, list(map(as_cell, header)), rows)


def run_description(
    model: Model,
    data: str | os.PathLike[str],
    out: Path,
    count: int,
    columns: Columns | None = None,
    progress: Progress | None = None,
) -> list[str]:
    """Write a label table of at most that many images, the best first, and return notes."""
    need_a_vocabulary(model)
    if count < 1:
        raise InvalidRequest("The count must be at least 1.")
    if out.suffix.lower() != ".csv" or out.exists():
        raise InvalidRequest(f"{out} must be a new file whose name ends in .csv.")
    dataset = read_images_or_dataset(data, columns)
    # A test split that is chosen by the model's own doubts would no longer be a fair test.
    dataset = dataset.select([row for row, split in enumerate(dataset.splits) if split != "test"])
    if not dataset.files:
        raise InvalidData("All the images are in the test split, which describe leaves alone.")
    encoded = encode_dataset(model, dataset, progress)
    descriptions, notes = read_descriptions(encoded.dataset, model.concepts)
    described = np.isfinite(descriptions).sum(1) > 0
    if described.all():
        raise InvalidData("Every image outside the test split is described already.")
    rows = most_worth_describing(model, encoded.images.codes, described, count)
    _write(out, model, encoded.dataset.select(rows), encoded.images.codes[rows])
    done = f"Wrote {counted(len(rows), 'image')} to {out}. Fill in the empty columns."
    return [*encoded.dataset.notes, *notes, done]
