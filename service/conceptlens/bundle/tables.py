"""Figures as rows of text, for the model card, the terminal and the report alike."""

from .manifest import Task
from .measures import Interval, Scores

Table = list[list[str]]
"""The first row is the header."""


def figure(value: float | None, interval: Interval | None = None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" + (f" ({interval[0]:.3f} to {interval[1]:.3f})" if interval else "")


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
            str(each.positives),
            figure(each.auroc, each.auroc_interval),
            *[figure(each.threshold)] * thresholds,
            figure(each.sensitivity, each.sensitivity_interval),
            figure(each.specificity, each.specificity_interval),
        ]
        for each in scores.labels
    ]
