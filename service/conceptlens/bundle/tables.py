"""Figures as rows of text, for the model card, the terminal and the report alike."""

import math

from .manifest import Task
from .measures import Interval, Scores

Table = list[list[str]]
"""The first row is the header."""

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


def activation_text(activation: float, measured: float | None) -> str:
    """A measured concept's value comes first."""
    if measured is None:
        return f"{activation:+.2f}"
    return f"{float(f'{measured:.4g}'):g} ({activation:+.2f})"


def label_text(name: str, reliable: bool) -> str:
    return name if reliable else f"{name} (unreliable)"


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
    thresholds = task == "multilabel"
    header = ["Label", "Positives", "AUROC", *["Threshold"] * thresholds]
    return [[*header, "Sensitivity", "Specificity"]] + [
        [
            label_text(each.name, each.reliable),
            str(each.positives) if each.positives or each.negatives else "unknown",
            figure(each.auroc, each.auroc_interval),
            *[figure(each.threshold)] * thresholds,
            figure(each.sensitivity, each.sensitivity_interval),
            figure(each.specificity, each.specificity_interval),
        ]
        for each in scores.labels
    ]
