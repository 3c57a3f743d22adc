"""`evaluate`: a model's figures on labelled images, overall and by subgroup."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ..bundle.manifest import Task
from ..bundle.measures import ConceptAgreement, Corrections, Scores
from ..errors import InvalidData
from ..labels import Columns, Dataset
from ..labels.boxes import read_boxes
from ..labels.descriptions import fair_descriptions
from ..labels.measurements import numbers_in
from ..runtime.differences import advice_for_another_lab
from ..runtime.maps import need_maps
from ..runtime.model import Model
from ..runtime.results import ModelId
from ..util.progress import Progress
from ..util.schema import Result
from .agreement import how_true
from .encoding import (
    EncodedDataset,
    choose_split,
    encode_dataset,
    estimates,
    measured_concepts,
    read_for,
    with_known_splits,
)
from .pointing import Pointing, pointing
from .scores import score
from .selection import only_flagged_images, refuse_selective_labels

_MOST_SUBGROUPS = 20


class Subgroup(Result):
    column: str
    value: str
    scores: Scores


class MeasurementError(Result):
    id: str
    column: str
    images: int
    error: float
    """The mean absolute error, in the column's units."""

    def __str__(self) -> str:
        return (
            f"{self.id} estimates {self.column} with a mean absolute error of {self.error:.3g},"
            f" on {self.images:,} images."
        )


class Figures(Result):
    model: ModelId
    task: Task
    split: str
    scores: Scores
    subgroups: list[Subgroup]
    measured: list[MeasurementError]
    """For each measured concept that the data has values for."""
    concept_agreement: tuple[ConceptAgreement, ...]
    """For each supervised concept that the data describes."""
    corrections: Corrections | None
    pointing: list[Pointing]
    """For each label that has boxes, if any were given."""
    notes: list[str]


def _subgroup_names(dataset: Dataset, column: str) -> list[str]:
    """Each image's subgroup. A column of many numbers, such as ages, is cut into quartiles."""
    cells = [cell or "(blank)" for cell in dataset.column(column)]
    if len(set(cells)) <= _MOST_SUBGROUPS:
        return cells
    try:
        numbers = np.array([float(cell or "nan") for cell in dataset.column(column)])
    except ValueError:
        raise InvalidData(
            f"The column {column!r} has {len(set(cells))} different values. --by takes a column"
            f" of numbers, or one with at most {_MOST_SUBGROUPS} values."
        ) from None
    known = np.isfinite(numbers)
    quartile = np.searchsorted(np.quantile(numbers[known], [0.25, 0.5, 0.75]), numbers)
    names = {
        q: f"Q{q + 1}: {members.min():g} to {members.max():g}"
        for q in range(4)
        if len(members := numbers[known & (quartile == q)])
    }
    return [names[q] if ok else "(blank)" for q, ok in zip(quartile, known, strict=True)]


def _measurement_errors(
    model: Model, encoded: EncodedDataset
) -> tuple[list[MeasurementError], list[str]]:
    """Each measured concept's error, and a note for each column that can't be read."""
    errors, notes = [], []
    for concept in measured_concepts(model):
        id, column = concept.id, str(concept.source)
        try:
            truth = np.array(numbers_in(encoded.dataset.with_columns([column]), column))
        except InvalidData as fault:
            notes.append(str(fault))
            continue
        gaps = np.abs(truth - estimates(model, concept, encoded.images.codes))
        if known := int(np.isfinite(gaps).sum()):
            error = float(np.nanmean(gaps))
            errors.append(MeasurementError(id=id, column=column, images=known, error=error))
    return errors, notes


def run_evaluation(
    model: Model,
    data: str | os.PathLike[str],
    split: str | None = None,
    by: Sequence[str] = (),
    columns: Columns | None = None,
    progress: Progress | None = None,
    boxes: Path | None = None,
    announce: Callable[[Dataset], None] = lambda dataset: None,
) -> tuple[Figures, EncodedDataset]:
    """The figures, and their encodings. `announce` gets the data before any image is read."""
    labels, task = model.manifest.labels, model.manifest.task
    whole = read_for(model, data, columns)
    announce(whole)
    dataset, split = choose_split(with_known_splits([model], whole, split, "test"), split, "test")
    drawn = None
    if boxes:
        need_maps(model)
        drawn = read_boxes(boxes, whole, columns.encoding if columns else None)
        dataset = dataset.noting(*drawn.notes)
        if not drawn.by_row(dataset):
            raise InvalidData(f"No box of {boxes} is on an image of the {split} split.")
    for column in by:
        _subgroup_names(dataset, column)  # refused now, not after the images are read
    encoded = encode_dataset(model, dataset, progress)
    outcomes = encoded.outcomes(model)
    dataset = encoded.dataset
    if not any(dataset.groups):
        dataset = dataset.noting("No groups are known, so the intervals resample single images.")
    refuse_selective_labels(model, encoded)
    if doubt := only_flagged_images(model, encoded):
        dataset = dataset.noting(doubt)
    images = encoded.images
    unfamiliar = int((~images.familiar).sum())
    if advice := advice_for_another_lab(unfamiliar, len(images.codes), images.differences(model)):
        dataset = dataset.noting(advice)
    subgroups = []
    for column in by:
        names = np.array(_subgroup_names(dataset, column))
        for name in np.unique(names):
            scores = score(outcomes.select(np.flatnonzero(names == name)), labels, task)
            subgroups.append(Subgroup(column=column, value=str(name), scores=scores))
    measured, unread = _measurement_errors(model, encoded)
    descriptions, foreign = fair_descriptions(dataset, model.concepts)
    agreement, corrections = how_true(
        model, encoded.images.codes, descriptions, dataset.targets, outcomes.groups
    )
    figures = Figures(
        model=model.id,
        task=task,
        split=split,
        scores=score(outcomes, labels, task),
        subgroups=subgroups,
        measured=measured,
        concept_agreement=agreement,
        corrections=corrections,
        pointing=pointing(model, dataset, drawn) if drawn else [],
        notes=[*dataset.notes, *unread, *foreign],
    )
    return figures, encoded
