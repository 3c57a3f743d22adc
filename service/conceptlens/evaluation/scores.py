"""Accuracy, AUROC and calibration, with intervals from resampling whole groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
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
LEAST_TO_JUDGE = 5
"""A label counts in a mean only if so many groups have it, and so many lack it."""
NORMAL_CLASSES = ("normal", "healthy", NO_FINDING)
_IF_ANSWERED = "accuracy_if_always_answered"
_Z = 1.959964  # standard deviations, for 95%
_AT_ONCE = 4_000_000  # resamples x images held in memory


@dataclass(frozen=True)
class Outcomes:
    """A model's answers beside the truth: a row for each image."""

    targets: Floats
    """NaN is unknown."""
    probabilities: Floats
    decisions: NDArray[np.bool_]
    """What the probabilities and the thresholds alone would say."""
    familiar: NDArray[np.bool_]
    groups: NDArray[np.intp]
    findings: NDArray[np.bool_] | None = None
    """The decisions that are reported as findings. By default, all."""
    weights: Floats | None = None
    """For each target: how many like it it stands for. By default, one."""
    cleared: NDArray[np.bool_] | None = None
    """The labels that are reported as absent. By default, all that aren't findings."""
    assessed: NDArray[np.bool_] | None = None
    """For each image. By default, all are."""

    def select(self, rows: NDArray[np.intp]) -> "Outcomes":
        arrays = {name: array for name, array in vars(self).items() if array is not None}
        return Outcomes(**{name: array[rows] for name, array in arrays.items()})

    def reported(self) -> NDArray[np.bool_]:
        return self.decisions if self.findings is None else self.findings

    def reported_absent(self) -> NDArray[np.bool_]:
        return ~self.reported() if self.cleared is None else self.cleared

    def not_assessed(self) -> NDArray[np.bool_]:
        return np.zeros(len(self.targets), bool) if self.assessed is None else ~self.assessed

    def groups_with(self, images: NDArray[np.bool_] | np.bool_) -> int:
        return len(np.unique(self.groups[images]))

    def rarer_sides(self) -> NDArray[np.intp]:
        """For each label, the groups that have it or those that lack it, whichever are fewer."""
        counts = [[self.groups_with(truth == y) for y in (0, 1)] for truth in self.targets.T]
        return np.min(counts, axis=1)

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


def weighted_auroc(truth: Floats, scores: Floats, weights: Floats) -> Floats:
    """One figure for each row of image weights. Ties count half."""
    order = np.argsort(scores)
    _, starts = np.unique(scores[order], return_index=True)
    ordered = weights[:, order]
    positive, negative = (np.add.reduceat(ordered * (truth[order] == y), starts, 1) for y in (1, 0))
    beaten = negative.cumsum(1) - negative / 2
    return _ratio((positive * beaten).sum(1), positive.sum(1) * negative.sum(1))


def mean_auroc(targets: Floats, scores: Floats) -> float | None:
    """Over the labels that aren't too rare to judge. Training needs a figure even if all are."""
    ones = np.ones((1, len(targets)))
    each = np.array([weighted_auroc(y, s, ones) for y, s in zip(targets.T, scores.T, strict=True)])
    common = np.minimum((targets == 1).sum(0), (targets == 0).sum(0)) >= LEAST_TO_JUDGE
    return point_of(_mean_of_known(each[common] if common.any() else each))


def _mean_of_known(figures: Floats) -> Floats:
    return _ratio(np.nansum(figures, 0), np.isfinite(figures).sum(0))


def _label_figures(outcomes: Outcomes, draws: Floats) -> dict[str, Floats]:
    """Each is (labels, rows of `draws`). A row of those says how often each image counts.

    An image without an answer for a label is neither found nor cleared, so declining gains nothing.
    """
    positive, negative = outcomes.targets == 1, outcomes.targets == 0
    said, cleared, weights = (
        outcomes.reported(),
        outcomes.reported_absent(),
        outcomes.cell_weights(),
    )

    def count(cells: NDArray[np.bool_]) -> Floats:
        return (draws @ (cells * weights)).T

    hits, rejections = count(positive & said), count(negative & cleared)
    positives, negatives = count(positive), count(negative)
    columns = zip(outcomes.targets.T, outcomes.probabilities.T, weights.T, strict=True)
    return {
        "auroc": np.array([weighted_auroc(y, scores, draws * own) for y, scores, own in columns]),
        "sensitivity": _ratio(hits, positives),
        "specificity": _ratio(rejections, negatives),
        "ppv": _ratio(hits, hits + count(negative & said)),
        "npv": _ratio(rejections, rejections + count(positive & cleared)),
        "accuracy": _ratio(hits + rejections, positives + negatives),
        _IF_ANSWERED: _ratio(count(outcomes.decisions == outcomes.targets), positives + negatives),
    }


def _normal_and_flagged(
    outcomes: Outcomes, labels: Sequence[str], task: Task
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    if task != "exclusive":
        return outcomes.normal(), np.asarray(outcomes.reported().any(1))
    is_normal = np.array([fold(name) in NORMAL_CLASSES for name in labels])
    normal = (outcomes.targets[:, is_normal] == 1).any(1)
    return np.asarray(normal), np.asarray(outcomes.reported()[:, ~is_normal].any(1))


def _overall_figures(
    outcomes: Outcomes, labels: Sequence[str], task: Task, draws: Floats
) -> dict[str, Floats]:
    weights = draws * outcomes.image_weights()
    normal, flagged = _normal_and_flagged(outcomes, labels, task)
    figures = {
        "normals_flagged": _ratio(weights @ (normal & flagged), weights @ normal),
        "not_assessed": weights @ outcomes.not_assessed() / weights.sum(1),
        "unfamiliar": weights @ ~outcomes.familiar / weights.sum(1),
    }
    if task == "exclusive":
        answers = {"accuracy": outcomes.reported(), _IF_ANSWERED: outcomes.decisions}
        right = {name: (said & (outcomes.targets == 1)).any(1) for name, said in answers.items()}
        return {name: weights @ each / weights.sum(1) for name, each in right.items()} | figures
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
        "any_finding_auroc": weighted_auroc(abnormal, any_finding(outcomes.probabilities), weights),
    }


@dataclass(frozen=True)
class Resampled:
    """Each figure for the data as it is, and then for each resample of whole groups.

    The same groups always give the same resamples, so two models' figures can be subtracted.
    """

    overall: dict[str, Floats]
    by_label: dict[str, Floats]
    """(labels, 1 + resamples)"""
    calibration_gaps: Floats
    """(curves, bins, 1 + resamples): confidence less the share correct, times the bin's share."""
    in_means: NDArray[np.bool_]
    """The labels that aren't too rare to judge."""


def resample(
    outcomes: Outcomes, labels: Sequence[str], task: Task, answered: NDArray[np.bool_] | None = None
) -> Resampled:
    """`answered` are the labels that the model ever reports. By default, all."""
    answered = np.ones(len(labels), bool) if answered is None else answered
    in_means = outcomes.rarer_sides() >= LEAST_TO_JUDGE
    curves = [
        each
        for label, each in _confidences(outcomes, task).items()
        if label is None or in_means[label]
    ]
    unique, group_of = np.unique(outcomes.groups, return_inverse=True)
    random, count = np.random.default_rng(0), len(unique)
    resamples = RESAMPLES if count > 1 else 0
    step = max(1, _AT_ONCE // len(group_of))
    overall, by_label, gaps = [], [], []
    for start in range(0, 1 + resamples, step):
        rows = min(step, 1 + resamples - start)
        draws = random.multinomial(count, np.full(count, 1 / count), rows).astype(np.float64)
        if start == 0:
            draws[0] = 1
        draws = draws[:, group_of]
        by_label.append(_label_figures(outcomes, draws))
        overall.append(_overall_figures(outcomes, labels, task, draws))
        gaps.append(np.reshape([each.gaps(draws) for each in curves], (-1, CALIBRATION_BINS, rows)))

    def joined(parts: list[dict[str, Floats]]) -> dict[str, Floats]:
        return {name: np.concatenate([part[name] for part in parts], -1) for name in parts[0]}

    each = joined(by_label)
    means = {"mean_auroc": _mean_of_known(each["auroc"][in_means])}
    for name in ("accuracy", _IF_ANSWERED) if task != "exclusive" else ():
        means[name] = _mean_of_known(each[name][in_means & answered])
    for name in ("sensitivity", "specificity", "ppv", "npv", "accuracy"):
        each[name][~answered] = np.nan
    return Resampled(means | joined(overall), each, np.concatenate(gaps, -1), in_means)


def point_of(figures: Floats) -> float | None:
    return None if np.isnan(figures[0]) else float(figures[0])


def wilson(share: float, count: float) -> Interval:
    middle = (count * share + _Z**2 / 2) / (count + _Z**2)
    half = _Z * np.sqrt(count * share * (1 - share) + _Z**2 / 4) / (count + _Z**2)
    return max(0.0, middle - half), min(1.0, middle + half)


def interval_of(figures: Floats, groups: int, widen: bool) -> Interval | None:
    """`groups` is the number that the figure rests on.

    Resamples can't show errors that the data lacks. Where they reach 0 or 1, or all agree, the
    interval is widened to Wilson's, with each group as one observation.
    """
    resampled = figures[1:][np.isfinite(figures[1:])]
    if len(resampled) < RESAMPLES / 2:
        return None
    low, high = np.quantile(resampled, [0.025, 0.975])
    if widen and min(low, high - low, 1 - high) < 1e-9:
        least, most = wilson(figures[0], groups)
        low, high = min(low, least), max(high, most)
    return float(low), float(high)


@dataclass(frozen=True)
class _Confidences:
    """The images of one calibration curve, in bins of equal count."""

    bins: list[NDArray[np.intp]]
    confidence: Floats
    correct: Floats
    weights: Floats

    @classmethod
    def of(cls, confidence: Floats, correct: Floats, weights: Floats) -> "_Confidences":
        known = np.flatnonzero(np.isfinite(correct))
        ordered = known[np.argsort(confidence[known])]
        return cls(np.array_split(ordered, CALIBRATION_BINS), confidence, correct, weights)

    def curve(self) -> Floats:
        """For each bin: its mean confidence, and its share correct."""
        both = np.column_stack([self.confidence, self.correct])
        filled = (rows for rows in self.bins if len(rows))
        return np.array([np.average(both[rows], 0, self.weights[rows]) for rows in filled])

    def gaps(self, draws: Floats) -> Floats:
        errors = (self.confidence - self.correct) * self.weights
        whole = sum(draws[:, rows] @ self.weights[rows] for rows in self.bins)
        sums = np.array([draws[:, rows] @ errors[rows] for rows in self.bins])
        return sums / np.maximum(whole, 1e-12)


def _confidences(outcomes: Outcomes, task: Task) -> dict[int | None, _Confidences]:
    """One for the top label (None), or for multi-label one for each label with known targets."""
    targets, probabilities = outcomes.targets, outcomes.probabilities
    if task == "exclusive":
        correct = targets[outcomes.decisions]
        return {None: _Confidences.of(probabilities.max(1), correct, outcomes.image_weights())}
    columns = zip(probabilities.T, targets.T, outcomes.cell_weights().T, strict=True)
    return {
        label: _Confidences.of(*own)
        for label, own in enumerate(columns)
        if np.isfinite(own[1]).any()
    }


def calibration_curves(outcomes: Outcomes, task: Task) -> dict[int | None, Floats]:
    return {label: each.curve() for label, each in _confidences(outcomes, task).items()}


def _calibration_error(gaps: Floats) -> dict[str, Any]:
    """Noise only ever adds to this error, so a percentile interval would lie too high.

    The error can't be further from the truth than the bins' gaps are, and that is resampled.
    """
    if not len(gaps):
        return {"calibration_error": None}
    error, interval = float(np.abs(gaps[..., 0]).sum(1).mean()), None
    if gaps.shape[2] > 1:
        noise = float(np.quantile(np.abs(gaps[..., 1:] - gaps[..., :1]).sum(1).mean(0), 0.95))
        interval = (max(0.0, error - noise), min(1.0, error + noise))
    return {"calibration_error": error, "calibration_error_interval": interval}


def answered_labels(labels: Sequence[Label]) -> NDArray[np.bool_]:
    """Return for each label whether serving ever reports it as present or as absent."""
    return np.array([label.reported and not label.unreliable for label in labels])


def score(outcomes: Outcomes, labels: Sequence[Label], task: Task, widen: bool = True) -> Scores:
    names, answered = [label.name for label in labels], answered_labels(labels)
    figures = resample(outcomes, names, task, answered)
    targets, groups_with, rarer_sides = (
        outcomes.targets,
        outcomes.groups_with,
        outcomes.rarer_sides(),
    )

    def with_interval(name: str, values: Floats, groups: int) -> dict[str, Any]:
        is_a_share = name != "findings_per_image"
        interval = interval_of(values, groups, widen and is_a_share)
        return {name: point_of(values), f"{name}_interval": interval}

    positives, negatives = (((targets == y) * outcomes.cell_weights()).sum(0) for y in (1, 0))
    constant = _ratio(np.maximum(positives, negatives), positives + negatives)[:, None]
    label_scores = []
    for index, label in enumerate(labels):
        truth, known = targets[:, index], np.isfinite(targets[:, index])
        groups = {
            "sensitivity": groups_with(truth == 1),
            "specificity": groups_with(truth == 0),
            "ppv": groups_with(known & outcomes.reported()[:, index]),
            "npv": groups_with(known & outcomes.reported_absent()[:, index]),
            "auroc": rarer_sides[index],  # independent pairs
        }
        measured: dict[str, Any] = {}
        for name, count in groups.items():
            measured |= with_interval(name, figures.by_label[name][index], count)
        label_scores.append(
            LabelScores(
                name=label.name,
                positives=int((truth == 1).sum()),
                negatives=int((truth == 0).sum()),
                accuracy=point_of(figures.by_label["accuracy"][index]),
                constant_accuracy=point_of(constant[index]),
                threshold=label.threshold,
                reliable=not label.unreliable,
                reported=label.reported,
                **measured,
            )
        )

    count = len(np.unique(outcomes.groups))
    overall_constant = point_of(_mean_of_known(constant[figures.in_means & answered]))
    if task == "exclusive":
        overall_constant = positives.max() / outcomes.image_weights().sum()
    normal = groups_with(_normal_and_flagged(outcomes, names, task)[0])
    rests_on = {
        "mean_auroc": rarer_sides[figures.in_means].min(initial=count),
        "normals_flagged": normal,
        "any_finding_auroc": min(normal, groups_with((targets == 1).any(1))),
        "findings_right": groups_with(outcomes.reported().any(1)),
    }
    overall = _calibration_error(figures.calibration_gaps)
    for name, values in figures.overall.items():
        overall |= with_interval(name, values, rests_on.get(name, count))
    return Scores(
        images=len(targets),
        groups=count,
        constant_accuracy=overall_constant,
        too_rare=tuple(compress(names, ~figures.in_means & np.isfinite(targets).any(0))),
        labels=tuple(label_scores),
        **overall,
    )


def roc_curve(truth: Floats, scores: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Each distinct score from the highest down, with the false and true positive rates there."""
    known = np.isfinite(truth)
    cuts, place = np.unique(-scores[known], return_inverse=True)
    false, true = (
        np.bincount(place, (truth[known] == value) * weights[known]).cumsum() for value in (0, 1)
    )
    return -cuts, false / false[-1], true / true[-1]
