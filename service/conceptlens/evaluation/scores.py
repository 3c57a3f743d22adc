"""Accuracy, AUROC and calibration, with intervals from resampling whole groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..bundle.manifest import Label, Task
from ..bundle.measures import Interval, LabelScores, Scores

RESAMPLES = 1000
CALIBRATION_BINS = 15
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

    def select(self, rows: NDArray[np.intp]) -> "Outcomes":
        return Outcomes(**{name: array[rows] for name, array in vars(self).items()})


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


def _figures(outcomes: Outcomes, weights: Floats) -> Floats:
    """(AUROC, sensitivity, specificity, accuracy) x labels x rows of weights."""
    positive, negative, said = outcomes.targets == 1, outcomes.targets == 0, outcomes.decisions
    hits, rejections, positives, negatives = (
        (weights @ mask).T for mask in (positive & said, negative & ~said, positive, negative)
    )
    columns = zip(outcomes.targets.T, outcomes.probabilities.T, strict=True)
    return np.array(
        [
            [_weighted_auroc(truth, scores, weights) for truth, scores in columns],
            _ratio(hits, positives),
            _ratio(rejections, negatives),
            _ratio(hits + rejections, positives + negatives),
        ]
    )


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


def calibration_bins(confidence: Floats, correct: Floats) -> Floats:
    """For bins of equal mass: mean confidence, share correct, and share of the images."""
    bins = np.array_split(np.argsort(confidence), min(CALIBRATION_BINS, len(confidence)))
    return np.array(
        [(confidence[b].mean(), correct[b].mean(), len(b) / len(correct)) for b in bins]
    )


def calibration_curves(outcomes: Outcomes, task: Task) -> dict[int | None, Floats]:
    """One for the top label (None), or for multi-label one for each label with known targets."""
    targets, probabilities = outcomes.targets, outcomes.probabilities
    if task == "exclusive":
        return {None: calibration_bins(probabilities.max(1), targets[outcomes.decisions])}
    return {
        label: calibration_bins(probabilities[known, label], targets[known, label])
        for label, known in enumerate(np.isfinite(targets).T)
        if known.any()
    }


def score(outcomes: Outcomes, labels: Sequence[Label], task: Task, widen: bool = True) -> Scores:
    # Row 0 is the data as it is; each later row says how often a resample drew each group.
    unique, group_of = np.unique(outcomes.groups, return_inverse=True)
    random, count = np.random.default_rng(0), len(unique)
    resamples = RESAMPLES if count > 1 else 0
    step = max(1, _AT_ONCE // len(group_of))
    parts, top_1 = [], []
    for start in range(0, 1 + resamples, step):
        rows = min(step, 1 + resamples - start)
        draws = random.multinomial(count, np.full(count, 1 / count), rows).astype(np.float64)
        if start == 0:
            draws[0] = 1
        weights = draws[:, group_of]
        parts.append(_figures(outcomes, weights))
        top_1.append(
            weights @ (outcomes.decisions & (outcomes.targets == 1)).any(1) / weights.sum(1)
        )
    auroc, sensitivity, specificity, accuracy = np.concatenate(parts, axis=2)

    positives, negatives = ((outcomes.targets == value).sum(0) for value in (1, 0))
    constant = _ratio(np.maximum(positives, negatives), positives + negatives)[:, None]
    overall, overall_constant = _mean_of_known(accuracy), _point(_mean_of_known(constant))
    if task == "exclusive":
        overall, overall_constant = np.concatenate(top_1), positives.max() / len(group_of)
    having, lacking = (
        np.array([len(np.unique(group_of[column == value])) for column in outcomes.targets.T])
        for value in (1, 0)
    )
    fewer = np.minimum(having, lacking)  # independent pairs, for an AUROC
    interval = partial(_interval, widen=widen)
    curves = calibration_curves(outcomes, task).values()
    errors = [np.abs(curve[:, 0] - curve[:, 1]) @ curve[:, 2] for curve in curves]
    return Scores(
        images=len(group_of),
        groups=count,
        accuracy=_point(overall),
        accuracy_interval=interval(overall, count),
        constant_accuracy=overall_constant,
        mean_auroc=_point(_mean_of_known(auroc)),
        mean_auroc_interval=interval(_mean_of_known(auroc), fewer[fewer > 0].min(initial=count)),
        calibration_error=float(np.mean(errors)) if errors else None,
        unfamiliar=1 - float(outcomes.familiar.mean()),
        labels=tuple(
            LabelScores(
                name=label.name,
                positives=int(positives[index]),
                negatives=int(negatives[index]),
                auroc=_point(auroc[index]),
                auroc_interval=interval(auroc[index], fewer[index]),
                sensitivity=_point(sensitivity[index]),
                sensitivity_interval=interval(sensitivity[index], having[index]),
                specificity=_point(specificity[index]),
                specificity_interval=interval(specificity[index], lacking[index]),
                accuracy=_point(accuracy[index]),
                constant_accuracy=_point(constant[index]),
                threshold=label.threshold,
                reliable=not label.unreliable,
            )
            for index, label in enumerate(labels)
        ),
    )


def roc_curve(truth: Floats, scores: Floats) -> tuple[Floats, Floats, Floats]:
    """Each distinct score from the highest down, with the false and true positive rates there."""
    positive, negative = (np.sort(scores[truth == value]) for value in (1, 0))
    cuts = np.unique(scores[np.isfinite(truth)])[::-1]
    false, true = (1 - np.searchsorted(each, cuts) / len(each) for each in (negative, positive))
    return cuts, false, true
