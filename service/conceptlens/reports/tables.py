"""Figures as rows of text, for the model card, the terminal and the report alike."""

import math
from collections.abc import Sequence

from ..bundle.manifest import Task
from ..bundle.measures import Interval, Scores
from ..evaluation.pointing import Pointing
from ..util.text import Table, label_text

INTERVALS = (
    "Intervals are 95%, from resampling whole groups (patients). One that reaches 0 or 1 is widened"
    " to Wilson's for the number of groups."
)

MEASURES = {
    "mean_auroc": "Mean AUROC",
    "accuracy": "Accuracy",
    "normals_flagged": "Share of normal images with a finding",
    "findings_per_image": "Findings per image",
    "findings_right": "Share of findings that are right",
    "any_finding_auroc": "AUROC for any finding",
    "auroc": "AUROC",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "ppv": "PPV",
    "npv": "NPV",
}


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
    practical = {
        "normals_flagged": (scores.normals_flagged, scores.normals_flagged_interval),
        "findings_per_image": (scores.findings_per_image, None),
        "findings_right": (scores.findings_right, None),
        "any_finding_auroc": (scores.any_finding_auroc, None),
    }
    shown = list(practical)
    if exclusive:
        shown = [] if scores.normals_flagged is None else ["normals_flagged"]
    return [
        ["Measure", "Value"],
        ["Images (groups)", f"{scores.images:,} ({scores.groups:,})"],
        ["Mean AUROC", figure(scores.mean_auroc, scores.mean_auroc_interval)],
        *([MEASURES[name], figure(*practical[name])] for name in shown),
        [accuracy, figure(scores.accuracy, scores.accuracy_interval)],
        ["The same for a constant predictor", figure(scores.constant_accuracy)],
        [f"Calibration error ({calibration})", figure(scores.calibration_error)],
        ["Flagged as unfamiliar", f"{scores.unfamiliar:.1%}"],
    ]


def by_label(scores: Scores, task: Task) -> Table:
    rows = [
        ["Label", "Positives", "AUROC", "Threshold", "Sensitivity", "Specificity", "PPV", "NPV"]
    ]
    for label in scores.labels:
        known = label.positives or label.negatives
        rows.append(
            [
                label_text(label.name, label.reliable),
                str(label.positives) if known else "unknown",
                figure(label.auroc, label.auroc_interval),
                figure(label.threshold) if label.reported else "not reported",
                figure(label.sensitivity, label.sensitivity_interval),
                figure(label.specificity, label.specificity_interval),
                figure(label.ppv, label.ppv_interval),
                figure(label.npv, label.npv_interval),
            ]
        )
    if task != "multilabel":
        thresholds = rows[0].index("Threshold")
        for row in rows:
            del row[thresholds]
    return rows


def pointing(results: Sequence[Pointing]) -> Table:
    rows = [["Label", "Boxed findings", "Peak in the box", "By chance"]]
    for each in results:
        share = f"{each.hits} ({each.hits / each.findings:.0%})"
        rows.append([each.label, str(each.findings), share, f"{each.chance:.0%}"])
    return rows
