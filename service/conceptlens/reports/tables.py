"""Figures as rows of text, for the model card, the terminal and the report alike."""

import math
from collections.abc import Sequence

from ..bundle.manifest import Task
from ..bundle.measures import Interval, Scores
from ..evaluation.pointing import Pointing
from ..evaluation.scores import LEAST_TO_JUDGE
from ..util.text import Table, label_text

_POORLY_CALIBRATED = 0.1

DECLINING = (
    "Figures about decisions are of what the model reports: an image that isn't assessed, or a"
    " label that is uncertain, counts as no right answer."
)
MEASURES = {
    "mean_auroc": "Mean AUROC",
    "accuracy": "Accuracy",
    "accuracy_if_always_answered": "Accuracy if it always answered",
    "not_assessed": "Share not assessed",
    "unfamiliar": "Share flagged as unfamiliar",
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

    def row(name: str, title: str | None = None) -> list[str]:
        value, interval = getattr(scores, name), getattr(scores, f"{name}_interval")
        return [title or MEASURES[name], figure(value, interval)]

    practical = ["normals_flagged", "findings_per_image", "findings_right", "any_finding_auroc"]
    if exclusive:
        practical = [] if scores.normals_flagged is None else ["normals_flagged"]
    return [
        ["Measure", "Value"],
        ["Images", f"{scores.images:,}"],
        row("mean_auroc"),
        *map(row, practical),
        row("accuracy", accuracy),
        row("accuracy_if_always_answered", "The same if it always answered"),
        ["The same for a constant predictor", figure(scores.constant_accuracy)],
        row("calibration_error", f"Calibration error ({calibration})"),
        row("not_assessed"),
        row("unfamiliar"),
    ]


def remarks(scores: Scores) -> list[str]:
    """Return what a reader must know to take these figures rightly."""
    resampled = f"the {scores.groups:,} groups in which the images are known to belong together."
    if scores.groups == scores.images:
        resampled = (
            "single images, because none are known to belong together. If a patient or specimen"
            " gave several, the intervals are too narrow."
        )
    texts = [
        f"Intervals are 95%, from resampling {resampled}",
        DECLINING,
    ]
    if scores.too_rare:
        texts.append(
            f"Too rare to judge, and so in no mean: {', '.join(scores.too_rare)}. Fewer than"
            f" {LEAST_TO_JUDGE} images or groups have each, or lack it."
        )
    if (scores.calibration_error or 0) > _POORLY_CALIBRATED:
        least = scores.calibration_error_interval[0] if scores.calibration_error_interval else 0
        why = (
            "They are off on these images"
            if least > 0
            else "These images are too few to check them"
        )
        texts.append(f"Don't take the probabilities at face value. {why}.")
    return texts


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
