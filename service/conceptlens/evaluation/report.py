"""The HTML report of an evaluation: one file, with no scripts and nothing loaded from elsewhere."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np

from ..bundle import tables
from ..bundle.card import NOT_A_DEVICE
from ..bundle.graphs import Floats
from ..explain.predictor import Predictor
from ..images import open_image
from .encoding import Encoded
from .evaluate import Evaluation
from .scores import Outcomes, calibration_curves, roc_curve

_EXTREMES, _THUMBNAIL = 5, 112
_CURVE_POINTS = 200


@dataclass(frozen=True)
class Plot:
    title: str
    points: list[tuple[float, float]]
    """From 0 to `top` on both axes."""
    marks: list[tuple[float, float]]
    top: float = 1


@dataclass(frozen=True)
class Example:
    value: float
    labels: str
    file: str
    png: str


def _pairs(x: Floats, y: Floats) -> list[tuple[float, float]]:
    return list(zip(x.tolist(), y.tolist(), strict=True))


def _roc_plots(evaluation: Evaluation, outcomes: Outcomes, names: list[str]) -> list[Plot]:
    plots = []
    for index, each in enumerate(evaluation.scores.labels):
        if each.auroc is not None and each.sensitivity is not None and each.specificity is not None:
            _, false, true = roc_curve(outcomes.targets[:, index], outcomes.probabilities[:, index])
            step = 1 + len(true) // (10 * _CURVE_POINTS)
            points = [(0.0, 0.0), *_pairs(false[::step], true[::step]), (1.0, 1.0)]
            operating = (1 - each.specificity, each.sensitivity)
            plots.append(Plot(f"{names[index]}: {each.auroc:.3f}", points, [operating]))
    return plots


def _calibration_plots(evaluation: Evaluation, outcomes: Outcomes, names: list[str]) -> list[Plot]:
    plots = []
    for label, curve in calibration_curves(outcomes, evaluation.task).items():
        points = _pairs(curve[:, 0], curve[:, 1])
        top = float(np.ceil(curve[:, :2].max() * 10) / 10) or 0.1
        plots.append(Plot("Top label" if label is None else names[label], points, points, top))
    return plots


def _confusion(evaluation: Evaluation, outcomes: Outcomes) -> tuple[list[str], list[list[int]]]:
    """The columns' names, and a row of counts for each true label."""
    truth, said = outcomes.targets, outcomes.decisions
    if evaluation.task == "exclusive":
        numbers = [str(number + 1) for number in range(truth.shape[1])]
        return numbers, ((truth == 1).T.astype(int) @ said).tolist()
    cells = [((truth == y) & (said == p)).sum(0) for y, p in ((1, 1), (1, 0), (0, 1), (0, 0))]
    return ["Found", "Missed", "False alarm", "Rightly absent"], np.array(cells).T.tolist()


def _example(encoded: Encoded, row: int, value: float) -> Example:
    dataset, content = encoded.dataset, io.BytesIO()
    image, _ = open_image(dataset.files[row]).decode("RGB", _THUMBNAIL)
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.info = {}
    image.save(content, "PNG")
    labels = [name for name, y in zip(dataset.labels, dataset.targets[row], strict=True) if y == 1]
    file = dataset.files[row].name.encode(errors="replace").decode()
    png = base64.b64encode(content.getvalue()).decode()
    return Example(value, ", ".join(labels) or "no finding", file, png)


def _extremes(predictor: Predictor, encoded: Encoded) -> dict[str, list[list[Example]]]:
    values = np.array([predictor.space.values(code) for code in encoded.batch["code"]])
    return {
        predictor.concept_title(concept): [
            [_example(encoded, row, column[row]) for row in rows]
            for rows in (column.argsort()[:_EXTREMES], column.argsort()[-_EXTREMES:])
        ]
        for concept, column in zip(predictor.space.ids, values.T, strict=True)
    }


def render(evaluation: Evaluation, predictor: Predictor, encoded: Encoded) -> str:
    outcomes = encoded.outcomes(predictor)
    names = [tables.label_text(each.name, each.reliable) for each in evaluation.scores.labels]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        evaluation=evaluation,
        tables=tables,
        names=names,
        disclaimer=NOT_A_DEVICE,
        roc=_roc_plots(evaluation, outcomes, names),
        calibration=_calibration_plots(evaluation, outcomes, names),
        confusion=_confusion(evaluation, outcomes),
        extremes=_extremes(predictor, encoded),
    )
