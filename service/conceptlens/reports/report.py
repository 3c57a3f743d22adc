"""The HTML report of an evaluation: one file, with no scripts and nothing loaded from elsewhere."""

import base64
import io
import os
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import jinja2
import numpy as np
from pydantic import PrivateAttr

from ..errors import InvalidRequest
from ..evaluation.encoding import EncodedDataset
from ..evaluation.evaluate import Figures
from ..evaluation.scores import Outcomes, calibration_curves, roc_curve
from ..images import open_image
from ..labels import Dataset
from ..runtime.model import Model
from ..util.arrays import Floats
from ..util.files import check_replaceable, write_atomically
from ..util.text import NOT_A_DEVICE, Table, as_html, label_text
from . import tables
from .agreement import agreement_blocks

_EXTREMES = 5  # images at each end of a concept
_MISTAKES = 12
_THUMBNAIL = 112
_CURVE_POINTS = 200


class Evaluation(Figures):
    _model: Model = PrivateAttr()
    _encoded: EncodedDataset = PrivateAttr()

    def _repr_html_(self) -> str:
        shown = (tables.summary(self.scores, self.task), tables.by_label(self.scores, self.task))
        return as_html(f"{self.model.name}, split: {self.split}", *shown, *self.notes)

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """A self-contained HTML page. It holds small copies of some of the images."""
        check_report_name(Path(path))
        write_atomically(Path(path), _render(self, self._model, self._encoded))


def with_report(model: Model, figures: Figures, encoded: EncodedDataset) -> Evaluation:
    evaluation = Evaluation(**dict(figures))
    evaluation._model = model
    evaluation._encoded = encoded
    return evaluation


def check_report_name(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise InvalidRequest(f"The report is a web page, so {path.name} must end in .html.")
    check_replaceable(path)


@dataclass(frozen=True)
class Plot:
    title: str
    points: list[tuple[float, float]]
    """From 0 to `top` on both axes."""
    marks: list[tuple[float, float]]
    top: float = 1


@dataclass(frozen=True)
class Example:
    value: str
    labels: str
    file: str
    png: str


@dataclass(frozen=True)
class Mistake:
    example: Example
    reason: str


def _pairs(x: Floats, y: Floats) -> list[tuple[float, float]]:
    return list(zip(x.tolist(), y.tolist(), strict=True))


def _roc_plots(evaluation: Evaluation, outcomes: Outcomes, names: list[str]) -> list[Plot]:
    plots = []
    for index, each in enumerate(evaluation.scores.labels):
        if each.auroc is not None:
            _, false, true = roc_curve(
                outcomes.targets[:, index],
                outcomes.probabilities[:, index],
                outcomes.cell_weights()[:, index],
            )
            step = 1 + len(true) // (10 * _CURVE_POINTS)
            points = [(0.0, 0.0), *_pairs(false[::step], true[::step]), (1.0, 1.0)]
            operating = []  # a label that is never reported has no such point
            if each.sensitivity is not None and each.specificity is not None:
                operating = [(1 - each.specificity, each.sensitivity)]
            plots.append(Plot(f"{names[index]}: {each.auroc:.3f}", points, operating))
    return plots


def _calibration_plots(evaluation: Evaluation, outcomes: Outcomes, names: list[str]) -> list[Plot]:
    plots = []
    for label, curve in calibration_curves(outcomes, evaluation.task).items():
        points = _pairs(curve[:, 0], curve[:, 1])
        top = float(np.ceil(curve[:, :2].max() * 10) / 10) or 0.1
        plots.append(Plot("Top label" if label is None else names[label], points, points, top))
    return plots


def _subgroup_tables(evaluation: Evaluation) -> tuple[Table, Table]:
    """A row for each subgroup; and one for each label and subgroup."""
    task = evaluation.task
    groups = [(f"{each.column}: {each.value}", each.scores) for each in evaluation.subgroups]
    overall = [
        ["Subgroup", *(measure for measure, _ in tables.summary(evaluation.scores, task)[1:])]
    ]
    overall += [
        [name, *(value for _, value in tables.summary(scores, task)[1:])] for name, scores in groups
    ]
    labels = [["Label", "Subgroup", *tables.by_label(evaluation.scores, task)[0][1:]]]
    for row, label in enumerate(evaluation.scores.labels, 1):
        if not (label.positives or label.negatives):
            continue
        for name, scores in groups:
            title, *figures = tables.by_label(scores, task)[row]
            labels.append([title, name, *figures])
    return overall, labels


def _confusion(
    evaluation: Evaluation, outcomes: Outcomes, names: list[str]
) -> tuple[list[str], list[tuple[str, list[int]]]]:
    """The columns' names, and a named row of counts for each label that the data knows."""
    truth, said = outcomes.targets, outcomes.reported()
    if evaluation.task == "exclusive":
        numbers = [str(number + 1) for number in range(truth.shape[1])]
        counts = ((truth == 1).T.astype(int) @ np.column_stack([said, ~said.any(1)])).tolist()
        return [*numbers, "No answer"], [
            (f"{n}. {name}", row) for n, name, row in zip(numbers, names, counts, strict=True)
        ]
    cleared = outcomes.reported_absent()
    cells = [((truth == y) & answer).sum(0) for y in (1, 0) for answer in (said, cleared)]
    cells.append((np.isfinite(truth) & ~said & ~cleared).sum(0))
    rows = zip(names, np.array(cells).T.tolist(), strict=True)
    columns = ["Found", "Missed", "False alarm", "Rightly absent", "No answer"]
    return columns, [row for row in rows if any(row[1])]


def _true_labels(dataset: Dataset, row: int) -> str:
    """Labels that the data knows for no image go unmentioned."""
    targets = dataset.targets[row]
    given = np.isfinite(dataset.targets).any(0)
    present = ", ".join(compress(dataset.labels, targets == 1))
    if unknown := ", ".join(compress(dataset.labels, np.isnan(targets) & given)):
        return f"{present}; unknown: {unknown}" if present else f"unknown: {unknown}"
    return present or ("no finding" if given.all() else "none of the table's labels")


def thumbnail(file: Path) -> tuple[str, str]:
    """The file's name, and a small PNG of it in base64."""
    content = io.BytesIO()
    image = open_image(file).fitted("RGB", _THUMBNAIL)
    image.info = {}
    image.save(content, "PNG")
    return file.name.encode(errors="replace").decode(), base64.b64encode(
        content.getvalue()
    ).decode()


def _example(encoded: EncodedDataset, row: int, value: str) -> Example:
    dataset = encoded.dataset
    return Example(value, _true_labels(dataset, row), *thumbnail(dataset.files[row]))


def _mistakes(model: Model, encoded: EncodedDataset, outcomes: Outcomes) -> list[Mistake]:
    """The wrong calls with the highest probabilities, and the misses with the lowest."""
    probabilities, said = outcomes.probabilities, outcomes.reported()
    kinds = {"Wrongly": np.where(said & (outcomes.targets == 0), probabilities, -1)}
    if model.manifest.task == "multilabel":
        missed = outcomes.reported_absent() & (outcomes.targets == 1)
        kinds["Missed"] = np.where(missed, 1 - probabilities, -1)
    mistakes = []
    for kind, confidence in kinds.items():
        for row in np.argsort(-confidence.max(1))[: _MISTAKES // len(kinds)]:
            label = confidence[row].argmax()
            if confidence[row, label] >= 0:
                name = model.classifier.labels[label]
                title = f"{kind} {name}, at {probabilities[row, label]:.2f}"
                (prediction,) = model.predict([model.read(encoded.dataset.files[row])])
                mistakes.append(Mistake(_example(encoded, row, title), prediction.reason))
    return mistakes


def _extremes(model: Model, encoded: EncodedDataset) -> dict[str, list[list[Example]]]:
    """By each concept's title, the images that are lowest on it, and those that are highest."""
    values = np.array([model.concepts.values(code) for code in encoded.images.codes])
    extremes = {}
    for concept, column in zip(model.concepts.ids, values.T, strict=True):
        own = model.concepts.columns[model.concepts.index(concept)]
        is_surest = encoded.images.codes[:, own].max(1) * np.where(column, 1, -1)
        order = np.lexsort((is_surest, column))
        extremes[model.names.title(concept)] = [
            [_example(encoded, row, model.names.value_text(concept, column[row])) for row in rows]
            for rows in (order[:_EXTREMES], order[-_EXTREMES:])
        ]
    return extremes


def render_page(template: str, **values: object) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template(template).render(disclaimer=NOT_A_DEVICE, **values)


def _render(evaluation: Evaluation, model: Model, encoded: EncodedDataset) -> str:
    outcomes = encoded.outcomes(model)
    names = [label_text(each.name, each.reliable) for each in evaluation.scores.labels]
    return render_page(
        "report.html",
        evaluation=evaluation,
        tables=tables,
        agreement=agreement_blocks(evaluation.concept_agreement, evaluation.corrections),
        subgroups=_subgroup_tables(evaluation),
        mistakes=_mistakes(model, encoded, outcomes),
        roc=_roc_plots(evaluation, outcomes, names),
        calibration=_calibration_plots(evaluation, outcomes, names),
        confusion=_confusion(evaluation, outcomes, names),
        extremes=_extremes(model, encoded),
    )
