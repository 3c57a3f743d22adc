"""`describe`: chooses the images that an expert should describe next."""

import os
from itertools import compress
from pathlib import Path

import numpy as np

from ..concepts.supervised import CategoricalConcept, SupervisedConcept
from ..errors import InvalidData, InvalidRequest, Unsupported
from ..labels import Columns, Dataset
from ..labels.dataset import fold
from ..labels.descriptions import GUESS, read_descriptions
from ..labels.discover import read_images_or_dataset
from ..labels.writing import labels_and_further_columns, write_table
from ..runtime.model import Model
from ..util.arrays import Flags, Floats, Indexes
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
    """Write the whole data, with guesses for its first rows, which have those codes."""

    def relative(file: Path) -> str:
        return os.path.join(".", os.path.relpath(file.absolute(), path.absolute().parent))

    places = {"group": dataset.groups, "split": dataset.splits}
    columns = {name: cells for name, cells in places.items() if any(cells)}
    columns |= labels_and_further_columns(dataset)
    for name in dataset.source.columns.get("masks", ()):
        columns[name] = [relative(masks[0]) if masks else "" for masks in dataset.masks]

    def taken_out(name: str) -> list[str]:
        header = next((each for each in columns if fold(each) == fold(name)), name)
        return columns.pop(header, [""] * len(dataset.files))

    by_column: dict[str, list[SupervisedConcept]] = {}
    for concept in model.concepts.vocabulary.concepts:
        by_column.setdefault(concept.column, []).append(concept)
    is_shown = (np.random.default_rng(0).permutation(len(codes)) + 1) % _ONE_WITHOUT_GUESSES_IN
    for name, concepts in by_column.items():
        described, guessed = taken_out(name), taken_out(name + GUESS)
        for row, code in enumerate(codes):
            guessed[row] = _guess(model, concepts, code) if is_shown[row] else ""
        columns |= {name: described, name + GUESS: guessed}
    write_table(path, list(map(relative, dataset.files)), columns)


def run_description(
    model: Model,
    data: str | os.PathLike[str],
    out: Path,
    count: int,
    columns: Columns | None = None,
    progress: Progress | None = None,
) -> list[str]:
    """Write the data as a table that begins with the images to describe, and return notes."""
    need_a_vocabulary(model)
    if count < 1:
        raise InvalidRequest("The count must be at least 1.")
    if out.suffix.lower() != ".csv" or out.exists():
        raise InvalidRequest(f"{out} must be a new file whose name ends in .csv.")
    whole = read_images_or_dataset(data, columns)
    # A test split that is chosen by the model's own doubts would no longer be a fair test.
    dataset = whole.select([row for row, split in enumerate(whole.splits) if split != "test"])
    if not dataset.files:
        raise InvalidData("All the images are in the test split, which describe leaves alone.")
    encoded = encode_dataset(model, dataset, progress)
    descriptions, notes = read_descriptions(encoded.dataset, model.concepts)
    described = np.isfinite(descriptions).sum(1) > 0
    if described.all():
        raise InvalidData("Every image outside the test split is described already.")
    rows = most_worth_describing(model, encoded.images.codes, described, count)
    places = {encoded.dataset.files[row]: place for place, row in enumerate(rows)}
    order = np.argsort([places.get(file, len(rows)) for file in whole.files], kind="stable")
    _write(out, model, whole.select(order), encoded.images.codes[rows])
    done = (
        f"Wrote {out}, with all your images and descriptions. Describe its first"
        f" {counted(len(rows), 'row')}, and then train on that table."
    )
    return [*encoded.dataset.notes, *notes, done]
