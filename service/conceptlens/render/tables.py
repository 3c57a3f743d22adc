"""Figures as rows of text, for the model card, the terminal and the report alike."""

import math

from ..bundle.manifest import Task
from ..bundle.measures import Interval, Scores
from ..text import Table, label_text

INTERVALS = (
    "Intervals are 95%, from resampling whole groups (patients). One that reaches 0 or 1 is widened"
    " to Wilson's for the number of groups."
)


def figure(value: float | None, interval: Interval | None = None) -> str:
    if value is None:
        return "-"
    if not interval:
        return f"{value:.3f}"
    low, high = interval
    if round(low, 3) == round(high, 3):  # rounded outwards, or it would seem to have no width
        low, high = math.floor(low * 1000) / 1000, math.ceil(high * 1000) / 1000
    return f"{value:.3f} ({low:.3f} to {high:.3f})"


def summary(scores: Scores, task: Task) -> Table:
    exclusive = task == "exclusive"
    accuracy = "Top-1 accuracy" if exclusive else "Accuracy per label, at the thresholds"
    calibration = "top label" if exclusive else "mean over labels"
    return [
        ["Measure", "Value"],
        ["Images (groups)", f"{scores.images:,} ({scores.groups:,})"],
        ["Mean AUROC", figure(scores.mean_auroc, scores.mean_auroc_interval)],
        [accuracy, figure(scores.accuracy, scores.accuracy_interval)],
        ["The same for a constant predictor", figure(scores.constant_accuracy)],
        [f"Calibration error ({calibration})", figure(scores.calibration_error)],
        ["Flagged as unfamiliar", f"{scores.unfamiliar:.1%}"],
    ]


def by_label(scores: Scores, task: Task) -> Table:
    rows = [["Label", "Positives", "AUROC", "Threshold", "Sensitivity", "Specificity"]]
    for label in scores.labels:
        known = label.positives or label.negatives
        rows.append(
            [
                label_text(label.name, label.reliable),
                str(label.positives) if known else "unknown",
                figure(label.auroc, label.auroc_interval),
                figure(label.threshold),
                figure(label.sensitivity, label.sensitivity_interval),
                figure(label.specificity, label.specificity_interval),
            ]
        )
    if task != "multilabel":
        thresholds = rows[0].index("Threshold")
        for row in rows:
            del row[thresholds]
    return rows
