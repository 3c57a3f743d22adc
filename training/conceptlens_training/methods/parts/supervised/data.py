"""Brings people's descriptions and masks into a run's cache, and reads them back."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import TypeAdapter

from conceptlens.concepts import AnyConcept, Concepts
from conceptlens.errors import ConceptLensError, InvalidData
from conceptlens.images import Preprocessing, open_image, within
from conceptlens.labels import Dataset, read_dataset
from conceptlens.labels.descriptions import (
    LEAST_TO_LEARN,
    concepts_from,
    in_words,
    is_unknown,
    read_descriptions,
    swayed,
)
from conceptlens.util.arrays import Floats
from conceptlens.util.files import file_digest

from ....data.cache import Cache, MethodArrays, Rows, TrainingData
from ..config import PartsTraining

MASK_SIDE = 56
_CONCEPTS: TypeAdapter[list[AnyConcept]] = TypeAdapter(list[AnyConcept])
_LEAST_DESCRIBED = 10  # training images


def read_described(path: Path, config: PartsTraining) -> TrainingData:
    """Read a label table with its concept columns. Whatever is wrong with them is refused now."""
    columns = config.supervised.columns
    dataset = read_dataset(path, config.columns, keep_unlabelled=True, not_labels=columns)
    if not dataset.labels:
        raise InvalidData("The data has no labels, which the concepts are to decide.")
    found = concepts_from(dataset, columns)
    counts = zip(dataset.labels, (dataset.targets == 1).sum(0), strict=True)
    too_few = {name: n for name, n in counts if n < LEAST_TO_LEARN and dataset.task == "exclusive"}
    dataset = dataset.without_classes(list(too_few))
    for name, count in too_few.items():
        dataset = dataset.noting(
            f"{count} images are too few to make a class of {name!r}. The model won't have that"
            " label, and those images count as unlabelled."
        )
    concepts = Concepts(found)
    descriptions, _ = read_descriptions(dataset, concepts)

    def arrays(readable: Dataset) -> MethodArrays:
        return {
            "descriptions": read_descriptions(readable, concepts)[0],
            "swayed": swayed(readable),
            "vocabulary": np.array(_CONCEPTS.dump_json(found).decode()),  # type: ignore[arg-type]
            "left_out_labels": np.array(list(too_few), str),
        }

    return TrainingData(
        dataset.noting(*in_words(concepts, descriptions)),
        concepts=concepts.ids,
        arrays=arrays,
        identity=descriptions.tobytes(),
    )


def _mask_as_seen(image: Path, masks: tuple[Path, ...], preprocessing: Preprocessing) -> np.ndarray:
    """Return how much of each place the object covers, from 0 to 255, in the model's frame."""
    opened = open_image(image)
    size, region = opened.size(), opened.framed(preprocessing).region
    inside = np.zeros(size[::-1], bool)
    for file in masks:
        try:
            colours = np.asarray(open_image(file).decode("RGB", max(size)).image).max(2)
        except ConceptLensError as error:
            raise InvalidData(f"The mask {file} can't be read. {error}") from error
        if colours.shape != inside.shape:
            raise InvalidData(
                f"The mask {file} is {colours.shape[1]} x {colours.shape[0]} px, and its image"
                f" {image.name} is {size[0]} x {size[1]} px. They must be of one size."
            )
        inside |= colours > colours.max() / 4  # a mask may hold 1 or 255, or be a JPEG
    framed = Image.fromarray(inside).convert("L").crop(within((0, 0, *size), region))
    return np.asarray(framed.resize((MASK_SIDE, MASK_SIDE), Image.Resampling.BOX))


def _says_there_is_no_object(dataset: Dataset, row: int, columns: tuple[str, ...]) -> bool:
    """So it is if most descriptors say `not applicable`, which a blank doesn't."""
    cells = [dataset.column(name)[row] for name in columns]
    return 2 * sum(is_unknown(e) and "applicable" in e.casefold() for e in cells) > len(cells)


def with_masks(
    data: TrainingData, preprocessing: Preprocessing, config: PartsTraining
) -> TrainingData:
    """Return the data with its masks, each of which is checked against its image now."""
    dataset, masks = data.dataset, {}
    for row, (image, files) in enumerate(zip(dataset.files, dataset.masks, strict=True)):
        if files or _says_there_is_no_object(dataset, row, config.supervised.columns):
            try:
                masks[image] = _mask_as_seen(image, files, preprocessing)
            except InvalidData:
                raise
            except ConceptLensError:  # the image's own fault, which the cache reports
                continue
    if sum(each.any() for each in masks.values()) < _LEAST_DESCRIBED:
        raise InvalidData(
            f"Finding the object needs at least {_LEAST_DESCRIBED} masks that show it."
        )
    blank = np.zeros((MASK_SIDE, MASK_SIDE), np.uint8)

    def arrays(readable: Dataset) -> MethodArrays:
        return {
            **data.arrays(readable),
            "masks": np.stack([masks.get(file, blank) for file in readable.files]),
            "has_mask": np.array([file in masks for file in readable.files]),
        }

    digests = "".join(
        file_digest(file) for files in dataset.masks for file in files if file.is_file()
    )
    return replace(data, arrays=arrays, identity=data.identity + digests.encode())


def concepts_in(cache: Cache) -> Concepts:
    """Return the supervised concepts, still without their statistics."""
    return Concepts(_CONCEPTS.validate_json(str(cache.arrays["vocabulary"])))


def descriptions_in(cache: Cache) -> Floats:
    return cache.arrays["descriptions"]


def fair_descriptions_in(cache: Cache) -> Floats:
    """Return those that can judge a model, having been given without a model's guesses."""
    is_swayed = cache.arrays.get("swayed", np.zeros(len(cache.splits), bool))
    return np.where(is_swayed[:, None], np.nan, descriptions_in(cache))


def described(cache: Cache, rows: Rows) -> Rows:
    """Return those of the rows for which somebody has given any value."""
    return rows[np.isfinite(descriptions_in(cache)[rows]).any(1)]


def check_described(cache: Cache, labels: tuple[str, ...]) -> None:
    rows = described(cache, cache.rows("train"))
    if len(rows) < _LEAST_DESCRIBED:
        raise InvalidData(
            f"Only {len(rows)} training images are described. At least {_LEAST_DESCRIBED} must be."
        )
    for label, count in zip(labels, (cache.targets[rows] == 1).sum(0), strict=True):
        if not count:
            raise InvalidData(
                f"No described training image has the label {label!r}, so nothing says what it"
                " looks like. Describe some of its images."
            )
