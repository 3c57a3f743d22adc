"""A case store's verdicts as labelled data, with their sampling weights."""

from contextlib import closing
from pathlib import Path

import numpy as np

from ..cases.opening import open_store
from ..cases.sample import reviewed_sample
from ..errors import InvalidData
from ..util.files import as_cell, write_csv
from .dataset import Dataset

WEIGHT = "sampling weight"
_MOST_UNREPRESENTED = 0.05  # of the store's images


def read_reviewed(path: Path, url: str | None = None, weighted: bool = True) -> Dataset:
    """If it needn't be `weighted`, verdicts that can't speak for the store get no weights."""
    with closing(open_store(path, url)) as store:
        sample, settings = reviewed_sample(store), store.folder.settings
    images = [each for each in sample.images if set(each.labels.values()) != {None}]
    if not images:
        raise InvalidData(f"No case of {path} has a verdict yet.")
    counting = sum(each.weight > 0 for each in images)
    notes = [
        f"{len(images):,} of the store's {sample.population:,} images have a verdict."
        f" {counting:,} of them are a fair sample, and figures rest on those."
    ]
    columns = {
        "station": [each.station for each in images],
        "month": [f"{each.date:%Y-%m}" for each in images],
        WEIGHT: [f"{each.weight:.6g}" for each in images],
    }
    described = {
        id: [str(each.concepts.get(id, "")) for each in images]
        for id in dict.fromkeys(id for each in images for id in each.concepts)
    }
    columns = columns | described
    if strata := sample.unrepresented:
        listed = ", ".join(f"{name} ({size:,})" for name, size in strata.items())
        problem = f"No case that was drawn at random has a verdict among these: {listed}."
        notes.append(problem)
        if sum(strata.values()) > _MOST_UNREPRESENTED * sample.population:
            if weighted:
                raise InvalidData(
                    f"{problem} So the figures would be wrong. Review the drawn cases first."
                )
            notes, columns = [f"{problem} So there are no weights."], columns | {WEIGHT: []}
    return Dataset(
        files=[each.file for each in images],
        labels=list(settings.labels),
        targets=np.array(
            [[e.labels[name] for name in settings.labels] for e in images], np.float32
        ),
        task=settings.task,
        groups=[each.patient for each in images],
        splits=[""] * len(images),
        columns={name: cells for name, cells in columns.items() if cells},
        exhaustive=False,
        notes=tuple(notes),
        weight_column=WEIGHT if columns[WEIGHT] else None,
    )


def write_reviewed(path: Path, dataset: Dataset) -> None:
    """As a label table."""
    if dataset.task == "exclusive":
        header = ["label"]
        cells = [[as_cell(dataset.labels[row.argmax()])] for row in dataset.targets]
    else:
        header = dataset.labels
        cells = [["" if np.isnan(y) else f"{y:.0f}" for y in row] for row in dataset.targets]
    rows = (
        [str(file.absolute()), dataset.groups[row], *cells[row]]
        + [as_cell(column[row]) for column in dataset.columns.values()]
        for row, file in enumerate(dataset.files)
    )
    write_csv(path, ["file", "patient", *map(as_cell, [*header, *dataset.columns])], rows)
