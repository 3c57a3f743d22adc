"""`inspect`: what is understood of some data, and its images as a model sees them."""

import os
from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
from PIL import Image

from ..bundle.manifest import IntendedUse, Task
from ..concepts import Concepts
from ..drawing.layout import Line, Pictured, Sheet, Strip, Tile
from ..evaluation.encoding import read_for
from ..evaluation.intended_use import objection_to
from ..images import Preprocessing, open_image
from ..labels import Columns, Dataset, read_dataset
from ..labels.descriptions import concepts_from, in_words, read_descriptions
from ..labels.loading import ImageStream, choose_preprocessing
from ..labels.summary import describe, describe_preprocessing
from ..runtime.model import Model
from ..util.progress import Reporter
from ..util.schema import Result
from ..util.text import counted, printable

_NEW_SIZE = 224  # a parts model's
_SHOWN, _TILE_SIDE, _MOST_LABELS = 6, 160, 40
_REAL_IMAGES = "These are your own images, as the model sees them."


class LeftOut(Result):
    file: str
    reason: str


class Inspection(Pictured):
    summary: list[str]
    """The lines that `train`, `evaluate` and `calibrate` show too."""
    images: int
    task: Task
    labels: dict[str, int]
    """How many readable images have each."""
    preprocessing: Preprocessing
    copies: list[list[str]]
    """The files of each picture that has several."""
    left_out: list[LeftOut]


def _sheet(dataset: Dataset, preprocessing: Preprocessing) -> Sheet:
    members = dict(zip(dataset.labels, (dataset.targets == 1).T, strict=True))
    members["No finding"] = members.get("No finding", (dataset.targets == 0).all(1))
    strips = []
    for label in list(compress(members, map(np.any, members.values())))[:_MOST_LABELS]:
        rows, tiles = np.flatnonzero(members[label]), []
        for row in np.unique(rows[np.linspace(0, len(rows) - 1, _SHOWN).astype(int)]):
            file = dataset.files[row]
            seen = Image.fromarray(open_image(file).pixels(preprocessing).squeeze())
            tile = seen.resize((_TILE_SIDE, _TILE_SIDE), Image.Resampling.LANCZOS)
            tiles.append(Tile(tile, [Line(printable(file.name))]))
        strips.append(Strip(f"{label}: {counted(len(rows), 'image')}", tiles))
    notes = [_REAL_IMAGES, describe_preprocessing(preprocessing)]
    return Sheet(strips, notes, caption=False, comment=_REAL_IMAGES)


def inspect(
    data: str | os.PathLike[str],
    model: Model | None,
    columns: Columns,
    reporter: Reporter,
    say: Callable[[str], None],
    concept_columns: Sequence[str] = (),
) -> Inspection:
    """Read all the images, for that model or for a new one. Each line is said once it is known."""
    if model:
        dataset = read_for(model, data, columns)
    else:
        dataset = read_dataset(data, columns, not_labels=concept_columns)
    if concept_columns:
        concepts = Concepts(concepts_from(dataset, concept_columns))
        dataset = dataset.noting(*in_words(concepts, read_descriptions(dataset, concepts)[0]))
    summary = describe(dataset)
    for line in summary:
        say(line)
    preprocessing = (
        model.manifest.preprocessing if model else choose_preprocessing(dataset, _NEW_SIZE)
    )
    objection = objection_to(dataset, model.manifest.intended_use if model else IntendedUse(), True)
    stream = ImageStream(dataset, preprocessing, reporter.task("Reading the images"), objection)
    for _ in stream:
        pass
    readable = stream.readable()
    for line in (*readable.notes[len(dataset.notes) :], describe_preprocessing(preprocessing)):
        summary.append(line)
        say(line)
    counts = (readable.targets == 1).sum(0).tolist()
    result = Inspection(
        summary=summary,
        images=len(readable.files),
        task=readable.task,
        labels=dict(zip(readable.labels, counts, strict=True)),
        preprocessing=preprocessing,
        copies=[
            [printable(str(readable.files[row])) for row in rows] for rows in readable.copied()
        ],
        left_out=[LeftOut(file=printable(str(e.file)), reason=e.reason) for e in stream.skipped],
    )
    result._sheet = _sheet(readable, preprocessing)
    return result
