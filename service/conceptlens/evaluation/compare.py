"""`compare`: two models on the same images, with paired intervals and the cases that changed."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..bundle.manifest import Task
from ..bundle.measures import Interval
from ..errors import InvalidData, InvalidRequest
from ..labels import Columns, Dataset
from ..labels.dataset import fold
from ..runtime.model import Model
from ..runtime.results import ModelId
from ..util.arrays import Floats
from ..util.progress import Reporter
from ..util.schema import Result
from .encoding import choose_split, encode_dataset, read_for, with_known_splits
from .scores import LEAST_TO_JUDGE, RESAMPLES, Outcomes, resample
from .selection import refuse_selective_labels


class Difference(Result):
    measure: str
    label: str | None
    """None for a figure of the whole model."""
    first: float
    second: float
    difference: float
    """The second less the first."""
    interval: Interval | None
    """95%, from the same resamples of whole groups for both models."""


class ChangedCase(Result):
    file: str
    truth: list[str]
    first: list[str]
    second: list[str]
    """The findings that each model reports."""
    gained: int
    """How many more of the known labels the second model has right than the first."""


class Comparison(Result):
    first: ModelId
    second: ModelId
    task: Task
    split: str
    images: int
    groups: int
    differences: list[Difference]
    changed: list[ChangedCase]
    """The greatest losses come first."""
    notes: list[str]


def _shared_labels(first: Model, second: Model) -> list[str]:
    """As the first one spells them."""
    for model in (first, second):
        model.classifier.need_labels()
    own, others = first.classifier.labels, set(map(fold, second.classifier.labels))
    shared = [name for name in own if fold(name) in others]
    same_classes = first.manifest.task != "exclusive" or len(shared) == len(own) == len(others)
    if first.manifest.task != second.manifest.task or not shared or not same_classes:
        raise InvalidRequest(
            f"{first.id.name} and {second.id.name} answer different questions. They need the same"
            " classes, or both several labels with some in common."
        )
    return shared


def _of_labels(outcomes: Outcomes, model: Model, names: Sequence[str]) -> Outcomes:
    own = [fold(name) for name in model.classifier.labels]
    columns = [own.index(fold(name)) for name in names]
    return replace(
        outcomes,
        targets=outcomes.targets[:, columns],
        probabilities=outcomes.probabilities[:, columns],
        decisions=outcomes.decisions[:, columns],
        findings=outcomes.reported()[:, columns],
        weights=outcomes.cell_weights()[:, columns],
        cleared=outcomes.reported_absent()[:, columns],
    )


def _difference(measure: str, label: str | None, one: Floats, other: Floats) -> list[Difference]:
    """From a figure for the data and then for each resample. Empty if the data can't give it."""
    gaps = other - one
    if np.isnan(gaps[0]):
        return []
    resampled = gaps[1:][np.isfinite(gaps[1:])]
    interval = None
    if len(resampled) >= RESAMPLES / 2:
        low, high = np.quantile(resampled, [0.025, 0.975])
        interval = (float(low), float(high))
    return [
        Difference(
            measure=measure,
            label=label,
            first=one[0],
            second=other[0],
            difference=gaps[0],
            interval=interval,
        )
    ]


def _differences(one: Outcomes, other: Outcomes, labels: list[str], task: Task) -> list[Difference]:
    answered = np.any([(e.reported() | e.reported_absent()).any(0) for e in (one, other)], axis=0)
    first, second = (resample(each, labels, task, answered) for each in (one, other))
    differences = []
    for measure, figures in first.overall.items():
        differences += _difference(measure, None, figures, second.overall[measure])
    for index, label in enumerate(labels):
        for measure in ("auroc", "sensitivity", "specificity", "ppv", "npv"):
            both = (each.by_label[measure][index] for each in (first, second))
            differences += _difference(measure, label, *both)
    return differences


def _changed(
    dataset: Dataset, one: Outcomes, other: Outcomes, labels: list[str]
) -> list[ChangedCase]:
    names = np.array(labels)
    said = one.reported(), other.reported()
    right = [(each & (one.targets == 1)).sum(1) for each in said]
    if dataset.task != "exclusive":
        cleared = one.reported_absent(), other.reported_absent()
        right = [
            own + (e & (one.targets == 0)).sum(1) for own, e in zip(right, cleared, strict=True)
        ]
    cases = [
        ChangedCase(
            file=str(dataset.files[row]),
            truth=names[one.targets[row] == 1].tolist(),
            first=names[said[0][row]].tolist(),
            second=names[said[1][row]].tolist(),
            gained=right[1][row] - right[0][row],
        )
        for row in np.flatnonzero((said[0] != said[1]).any(1))
    ]
    return sorted(cases, key=lambda case: case.gained)


def run_comparison(
    first: Model,
    second: Model,
    data: str | os.PathLike[str],
    split: str | None,
    columns: Columns | None,
    reporter: Reporter,
) -> Comparison:
    labels = _shared_labels(first, second)
    encoded = []
    for model in (first, second):
        whole = with_known_splits([first, second], read_for(model, data, columns), split, "test")
        dataset, name = choose_split(whole, split, usual="test")
        encoded.append(
            encode_dataset(model, dataset, reporter.task(f"Scoring with {model.id.name}"))
        )
        refuse_selective_labels(model, encoded[-1])
    dataset = encoded[0].dataset
    common = set(dataset.files) & set(encoded[1].dataset.files)  # they may be for other views
    if not common:
        raise InvalidData("No image suits both models.")
    rows = [np.flatnonzero([file in common for file in each.dataset.files]) for each in encoded]
    dataset = dataset.select(rows[0])
    one = _of_labels(encoded[0].outcomes(first).select(rows[0]), first, labels)
    other = _of_labels(encoded[1].outcomes(second).select(rows[1]), second, labels)
    other = replace(other, groups=one.groups)  # so that both get the same resamples

    notes = list(dataset.notes)
    if not any(dataset.groups):
        notes.append("No groups are known, so the intervals resample single images.")
    is_rare = (one.rarer_sides() < LEAST_TO_JUDGE) & np.isfinite(one.targets).any(0)
    if is_rare.any():
        notes.append(
            f"Too rare to judge, and so in no mean: {', '.join(np.array(labels)[is_rare])}."
        )
    if len(labels) < max(len(each.classifier.labels) for each in (first, second)):
        notes.append(f"Only the labels that both models have are compared: {', '.join(labels)}.")
    return Comparison(
        first=first.id,
        second=second.id,
        task=first.manifest.task,
        split=name,
        images=len(dataset.files),
        groups=len(np.unique(one.groups)),
        differences=_differences(one, other, labels, first.manifest.task),
        changed=_changed(dataset, one, other, labels),
        notes=notes,
    )
