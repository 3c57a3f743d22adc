"""Accuracy, AUROC and calibration, with intervals from resampling whole groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..bundle.manifest import Label, Task
from ..bundle.measures import Interval, LabelScores, Scores
from ..labels.dataset import NO_FINDING, fold
from ..runtime.classifier import any_finding
from ..util.arrays import Floats

RESAMPLES = 1000
CALIBRATION_BINS = 15
_NORMAL_CLASSES = ("normal", "healthy", NO_FINDING)
_Z = 1.959964  # standard deviations, for 95%
_AT_ONCE = 4_000_000  # resamples x images held in memory


@dataclass(frozen=True)
class Outcomes:
    """A model's answers beside the truth: a row for each image."""

    targets: Floats
    """NaN is unknown."""
    probabilities: Floats
    decisions: NDArray[np.bool_]
    familiar: NDArray[np.bool_]
    groups: NDArray[np.intp]
    findings: NDArray[np.bool_] | None = None
    """The decisions that are reported as findings. By default, all."""
    weights: Floats | None = None
    """For each target: how many like it it stands for. By default, one."""

    def select(self, rows: NDArray[np.intp]) -> "Outcomes":
        arrays = {name: array for name, array in vars(self).items() if array is not None}
        return Outcomes(**{name: array[rows] for name, array in arrays.items()})

    def reported(self) -> NDArray[np.bool_]:
        return self.decisions if self.findings is None else self.findings

    def cell_weights(self) -> Floats:
        return np.ones(self.targets.shape) if self.weights is None else self.weights

    def image_weights(self) -> Floats:
        """For figures that need all of an image's labels: that of the least likely to be known."""
        return self.cell_weights().max(1)

    def normal(self) -> NDArray[np.bool_]:
        """The images that lack every label that the data knows."""
        given = np.isfinite(self.targets).any(0)
        return np.asarray((self.targets[:, given] == 0).all(1))


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.divide(above, below, out=np.full(np.shape(above), np.nan), where=below > 0)


def _weighted_auroc(truth: Floats, scores: Floats, weights: Floats) -> Floats:
    """One figure for each row of image weights. Ties count half."""
    order = np.argsort(scores)
    _, starts = np.unique(scores[order], return_index=True)
    ordered = weights[:, order]
    positive, negative = (np.add.reduceat(ordered * (truth[order] == y), starts, 1) for y in (1, 0))
    beaten = negative.cumsum(1) - negative / 2
    return _ratio((positive * beaten).sum(1), positive.sum(1) * negative.sum(1))


def mean_auroc(targets: Floats, scores: Floats) -> float | None:
    """Over the labels that have both positives and negatives."""
    ones = np.ones((1, len(targets)))
    each = np.array([_weighted_auroc(y, s, ones) for y, s in zip(targets.T, scores.T, strict=True)])
    return _point(_mean_of_known(each))


def _mean_of_known(figures: Floats) -> Floats:
    return _ratio(np.nansum(figures, 0), np.isfinite(figures).sum(0))


def _label_figures(outcomes: Outcomes, draws: Floats) -> dict[str, Floats]:
    """Each is (labels, rows of `draws`). A row of those says how often each image counts."""
    positive, negative, said = outcomes.targets == 1, outcomes.targets == 0, outcomes.decisions
    weights = outcomes.cell_weights()
    hits, misses, alarms, rejections = (
        (draws @ (mask * weights)).T
        for mask in (positive & said, positive & ~said, negative & said, negative & ~said)
    )
    columns = zip(outcomes.targets.T, outcomes.probabilities.T, weights.T, strict=True)
    return {
        "auroc": np.array([_weighted_auroc(y, scores, draws * own) for y, scores, own in columns]),
        "sensitivity": _ratio(hits, hits + misses),
        "specificity": _ratio(rejections, rejections + alarms),
        "ppv": _ratio(hits, hits + alarms),
        "npv": _ratio(rejections, rejections + misses),
        "accuracy": _ratio(hits + rejections, hits + misses + alarms + rejections),
    }


def _normal_and_flagged(
    outcomes: Outcomes, labels: Sequence[str], task: Task
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    if task != "exclusive":
        return outcomes.normal(), np.asarray(outcomes.reported().any(1))
    is_normal = np.array([fold(name) in _NORMAL_CLASSES for name in labels])
    normal = (outcomes.targets[:, is_normal] == 1).any(1)
    return np.asarray(normal), np.asarray(outcomes.reported()[:, ~is_normal].any(1))


def _overall_figures(
    outcomes: Outcomes, labels: Sequence[str], task: Task, draws: Floats
) -> dict[str, Floats]:
    weights = draws * outcomes.image_weights()
    normal, flagged = _normal_and_flagged(outcomes, labels, task)
    figures = {"normals_flagged": _ratio(weights @ (normal & flagged), weights @ normal)}
    if task == "exclusive":
        right = (outcomes.decisions & (outcomes.targets == 1)).any(1)
        return {"accuracy": weights @ right / weights.sum(1), **figures}
    reported = outcomes.reported()
    found, wrong = (
        draws @ (reported * (outcomes.targets == value) * outcomes.cell_weights()).sum(1)
        for value in (1, 0)
    )
    abnormal = np.where((outcomes.targets == 1).any(1), 1, np.where(normal, 0, np.nan))
    return {
        **figures,
        "findings_per_image": weights @ reported.sum(1) / weights.sum(1),
        "findings_right": _ratio(found, found + wrong),
        "any_finding_auroc": _weighted_auroc(
            abnormal, any_finding(outcomes.probabilities), weights
        ),
    }


@dataclass(frozen=True)
class Resampled:
    """Each figure for the data as it is, and then for each resample of whole groups.

    The same groups always give the same resamples, so two models' figures can be subtracted.
    """

    overall: dict[str, Floats]
    by_label: dict[str, Floats]
    """(labels, 1 + resamples)"""


def resample(outcomes: Outcomes, labels: Sequence[str], task: Task) -> Resampled:
    unique, group_of = np.unique(outcomes.groups, return_inverse=True)
    random, count = np.random.default_rng(0), len(unique)
    resamples = RESAMPLES if count > 1 else 0
    step = max(1, _AT_ONCE // len(group_of))
    overall, by_label = [], []
    for start in range(0, 1 + resamples, step):
        rows = min(step, 1 + resamples - start)
        draws = random.multinomial(count, np.full(count, 1 / count), rows).astype(np.float64)
        if start == 0:
            draws[0] = 1
        by_label.append(_label_figures(outcomes, draws[:, group_of]))
        overall.append(_overall_figures(outcomes, labels, task, draws[:, group_of]))

    def joined(parts: list[dict[str, Floats]]) -> dict[str, Floats]:
        return {name: np.concatenate([part[name] for part in parts], -1) for name in parts[0]}

    each = joined(by_label)
    means = {"mean_auroc": _mean_of_known(each["auroc"])}
    if task != "exclusive":
        means["accuracy"] = _mean_of_known(each["accuracy"])
    return Resampled(means | joined(overall), each)


def _point(figures: Floats) -> float | None:
    return None if np.isnan(figures[0]) else float(figures[0])


def _wilson(share: float, count: int) -> Interval:
    middle = (count * share + _Z**2 / 2) / (count + _Z**2)
    half = _Z * np.sqrt(count * share * (1 - share) + _Z**2 / 4) / (count + _Z**2)
    return max(0.0, middle - half), min(1.0, middle + half)


def _interval(figures: Floats, groups: int, widen: bool) -> Interval | None:
    """`groups` is the number that the figure rests on.

    Resamples can't show errors that the data lacks. Where they reach 0 or 1, or all agree, the
    interval is widened to Wilson's, with each group as one observation.
    """
    resampled = figures[1:][np.isfinite(figures[1:])]
    if len(resampled) < RESAMPLES / 2:
        return None
    low, high = np.quantile(resampled, [0.025, 0.975])
    if widen and min(low, high - low, 1 - high) < 1e-9:
        least, most = _wilson(figures[0], groups)
        low, high = min(low, least), max(high, most)
    return float(low), float(high)


def calibration_bins(confidence: Floats, correct: Floats, weights: Floats) -> Floats:
    """For bins of equal count: mean confidence, share correct, and share of the images."""
    bins = np.array_split(np.argsort(confidence), min(CALIBRATION_BINS, len(confidence)))
    return np.array(
        [
            (
                np.average(confidence[rows], weights=weights[rows]),
                np.average(correct[rows], weights=weights[rows]),
                weights[rows].sum() / weights.sum(),
            )
            for rows in bins
        ]
    )


def calibration_curves(outcomes: Outcomes, task: Task) -> dict[int | None, Floats]:
    """One for the top label (None), or for multi-label one for each label with known targets."""
    targets, probabilities = outcomes.targets, outcomes.probabilities
    if task == "exclusive":
        correct = targets[outcomes.decisions]
        return {None: calibration_bins(probabilities.max(1), correct, outcomes.image_weights())}
    weights = outcomes.cell_weights()
    return {
        label: calibration_bins(*(each[known, label] for each in (probabilities, targets, weights)))
        for label, known in enumerate(np.isfinite(targets).T)
        if known.any()
    }


def score(outcomes: Outcomes, labels: Sequence[Label], task: Task, widen: bool = True) -> Scores:
    names = [label.name for label in labels]
    figures = resample(outcomes, names, task)
    targets, said = outcomes.targets, outcomes.decisions

    def groups_with(images: NDArray[np.bool_]) -> int:
        return len(np.unique(outcomes.groups[images]))

    def with_interval(name: str, values: Floats, groups: int) -> dict[str, Any]:
        return {name: _point(values), f"{name}_interval": _interval(values, groups, widen)}

    def overall(name: str) -> float | None:
        return _point(figures.overall[name]) if name in figures.overall else None

    positives, negatives = (((targets == y) * outcomes.cell_weights()).sum(0) for y in (1, 0))
    constant = _ratio(np.maximum(positives, negatives), positives + negatives)[:, None]
    label_scores, pairs = [], []
    for index, label in enumerate(labels):
        truth, known = targets[:, index], np.isfinite(targets[:, index])
        groups = {
            "sensitivity": groups_with(truth == 1),
            "specificity": groups_with(truth == 0),
            "ppv": groups_with(known & said[:, index]),
            "npv": groups_with(known & ~said[:, index]),
        }
        groups["auroc"] = min(groups["sensitivity"], groups["specificity"])  # independent pairs
        pairs.append(groups["auroc"])
        measured: dict[str, Any] = {}
        for name, count in groups.items():
            measured |= with_interval(name, figures.by_label[name][index], count)
        label_scores.append(
            LabelScores(
                name=label.name,
                positives=int((truth == 1).sum()),
                negatives=int((truth == 0).sum()),
                accuracy=_point(figures.by_label["accuracy"][index]),
                constant_accuracy=_point(constant[index]),
                threshold=label.threshold,
                reliable=not label.unreliable,
                reported=label.reported,
                **measured,
            )
        )

    count = len(np.unique(outcomes.groups))
    overall_constant = _point(_mean_of_known(constant))
    if task == "exclusive":
        overall_constant = positives.max() / outcomes.image_weights().sum()
    normal, _ = _normal_and_flagged(outcomes, names, task)
    curves = calibration_curves(outcomes, task).values()
    errors = [np.abs(curve[:, 0] - curve[:, 1]) @ curve[:, 2] for curve in curves]
    fewest_pairs = min(filter(None, pairs), default=count)
    return Scores(
        images=len(targets),
        groups=count,
        **with_interval("accuracy", figures.overall["accuracy"], count),
        constant_accuracy=overall_constant,
        **with_interval("mean_auroc", figures.overall["mean_auroc"], fewest_pairs),
        calibration_error=float(np.mean(errors)) if errors else None,
        unfamiliar=1 - float(outcomes.familiar.mean()),
        findings_per_image=overall("findings_per_image"),
        findings_right=overall("findings_right"),
        **with_interval("normals_flagged", figures.overall["normals_flagged"], groups_with(normal)),
        any_finding_auroc=overall("any_finding_auroc"),
        labels=tuple(label_scores),
    )


def roc_curve(truth: Floats, scores: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Each distinct score from the highest down, with the false and true positive rates there."""
    known = np.isfinite(truth)
    cuts, place = np.unique(-scores[known], return_inverse=True)
    false, true = (
        np.bincount(place, (truth[known] == value) * weights[known]).cumsum() for value in (0, 1)
    )
    return -cuts, false / false[-1], true / true[-1]
