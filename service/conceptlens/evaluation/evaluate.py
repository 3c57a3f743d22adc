"""`evaluate`: a model's figures on labelled images, overall and by subgroup."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import PrivateAttr

from ..bundle.manifest import Task
from ..bundle.measures import Scores
from ..datasets import Columns, Dataset
from ..datasets.measurements import numbers_in
from ..errors import InvalidData, InvalidRequest
from ..explain.model import Model, as_model
from ..explain.predictor import Predictor
from ..explain.results import ModelId, Result
from ..files import write_atomically
from ..progress import Progress
from .encoding import Encoded, choose_split, encode, read_for
from .scores import score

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


class Evaluation(Result):
    model: ModelId
    task: Task
    split: str
    scores: Scores
    subgroups: list[Subgroup]
    measured: list[MeasurementError]
    """For each measured concept that the data has values for."""
    notes: list[str]
    _predictor: Predictor = PrivateAttr()
    _encoded: Encoded = PrivateAttr()

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """A self-contained HTML page. It holds small copies of some of the images."""
        from .report import render

        check_report_name(Path(path))
        write_atomically(Path(path), render(self, self._predictor, self._encoded))


def check_report_name(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise InvalidRequest(f"The report is a web page, so {path.name} must end in .html.")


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
    predictor: Predictor, encoded: Encoded
) -> tuple[list[MeasurementError], list[str]]:
    """With a note for each column that can't be read."""
    errors, notes = [], []
    for index, concept in enumerate(predictor.space.concepts):
        if not (concept.scale and (name := concept.source)):
            continue
        try:
            truth = np.array(numbers_in(encoded.dataset.with_columns([name]), name))
        except InvalidData as fault:
            notes.append(str(fault))
            continue
        gaps = np.abs(truth - list(map(concept.measured, encoded.batch["code"][:, index])))
        if known := int(np.isfinite(gaps).sum()):
            error = float(np.nanmean(gaps))
            errors.append(MeasurementError(id=concept.id, column=name, images=known, error=error))
    return errors, notes


def run_evaluation(
    model: Model,
    data: str | os.PathLike[str],
    split: str | None = None,
    by: Sequence[str] = (),
    columns: Columns | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    predictor = model._predictor
    labels, task = predictor.manifest.labels, predictor.manifest.task
    dataset, split = choose_split(read_for(predictor, data, columns), split, usual="test")
    for column in by:
        _subgroup_names(dataset, column)  # refused now, not after the images are read
    encoded = encode(predictor, dataset, progress)
    dataset, outcomes = encoded.dataset, encoded.outcomes(predictor)
    if not any(dataset.groups):
        dataset = dataset.noting("No groups are known, so the intervals resample single images.")
    subgroups = []
    for column in by:
        names = np.array(_subgroup_names(dataset, column))
        for name in np.unique(names):
            scores = score(outcomes.select(np.flatnonzero(names == name)), labels, task)
            subgroups.append(Subgroup(column=column, value=str(name), scores=scores))
    measured, unread = _measurement_errors(predictor, encoded)
    evaluation = Evaluation(
        model=predictor.id,
        task=task,
        split=split,
        scores=score(outcomes, labels, task),
        subgroups=subgroups,
        measured=measured,
        notes=[*dataset.notes, *unread],
    )
    evaluation._predictor, evaluation._encoded = predictor, encoded
    return evaluation


def evaluate(
    model: Model | str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    by: str | Sequence[str] = (),
) -> Evaluation:
    """Scores the data's test split, or all of it if it has no splits. `by` names table columns."""
    return run_evaluation(as_model(model), data, split, [by] if isinstance(by, str) else by)
