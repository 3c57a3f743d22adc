"""Operating points: what a user can ask of each label's threshold, and the default."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..bundle.lineage import OperatingPoint, OperatingPoints
from ..bundle.manifest import Label, Task
from ..errors import InvalidData, InvalidRequest, Unsupported
from ..labels.dataset import fold
from ..util.arrays import Flags, Floats
from .scores import Outcomes, roc_curve

_MEASURES = ("sensitivity", "specificity", "ppv", "npv", "threshold")
_MOST_NORMALS_FLAGGED = 0.2
_MOST_CALLS = 1.25  # for each image that has the label
_LEAST_CALLS = 0.25
_SPARING = 0.25  # a threshold is in proportion to this power of its label's prevalence


def _checked(measure: str, value: float) -> OperatingPoint:
    if not 0 < value <= 1:
        raise InvalidRequest(f"The {measure} must be above 0 and at most 1, such as 0.9.")
    return OperatingPoint(measure=measure, value=value)


def _parsed(text: str) -> OperatingPoint:
    measure, _, number = (each.strip().lower() for each in text.partition(":"))
    if measure in ("youden", "unreported") and not number:
        return OperatingPoint(measure=measure)
    try:
        if measure in _MEASURES:
            return _checked(measure, float(number))
    except ValueError:
        pass
    raise InvalidRequest(
        f"{text!r} is no setting. Write youden, unreported, or a measure and a share, as in"
        f" specificity:0.95. The measures: {', '.join(_MEASURES)}."
    )


def operating_points_from(
    shares: Mapping[str, float | None],
    youden: bool,
    by_label: Mapping[str, str],
    uncertain: str | None,
) -> OperatingPoints:
    """Read what a user gave. `shares` is by measure."""
    common = [_checked(measure, share) for measure, share in shares.items() if share is not None]
    if youden:
        common.append(OperatingPoint(measure="youden"))
    if len(common) > 1:
        raise InvalidRequest(f"Choose {common[0].measure} or {common[1].measure}, not both.")
    band = _parsed(uncertain) if uncertain else None
    if band and band.measure == "unreported":
        raise InvalidRequest("The uncertain band needs a threshold, such as sensitivity:0.9.")
    own = {name: _parsed(text) for name, text in by_label.items()}
    return OperatingPoints(common=next(iter(common), None), by_label=own, uncertain=band)


def suited_to(points: OperatingPoints, labels: Sequence[str], task: Task) -> OperatingPoints:
    """Refuse operating points that a model can't have, and return them under its labels' names."""
    spellings = {fold(name): name for name in labels}
    for name in points.by_label:
        if fold(name) not in spellings:
            raise InvalidRequest(f"There is no label {name!r}. There are {', '.join(labels)}.")
    measures = {each.measure for each in (points.common, *points.by_label.values()) if each}
    unsuited = measures - {"specificity", "ppv", "threshold", "unreported"}
    if task == "exclusive" and (unsuited or points.uncertain):
        raise Unsupported(
            "A model of exclusive classes always names one, so it has no thresholds to set by"
            f" {min(unsuited, default='an uncertain band')}. With a specificity, a ppv or a"
            " threshold, a class that falls short of it is reported as uncertain."
        )
    by_label = {spellings[fold(name)]: point for name, point in points.by_label.items()}
    return points.model_copy(update={"by_label": by_label})


class _Curve:
    """One label's figures at each threshold that makes a difference, from the highest down."""

    def __init__(
        self, name: str, truth: Floats, scores: Floats, weights: Floats, assessed: Flags
    ) -> None:
        self._name = name
        cuts, self._false, self._true = roc_curve(truth, scores, weights)
        self._midway = (cuts + np.append(cuts[1:], 0)) / 2
        self._positives, self._negatives = (weights[truth == each].sum() for each in (1, 0))
        self.prevalence = self._positives / (self._positives + self._negatives)
        reportable = (truth == 1) & assessed
        places = np.searchsorted(-cuts, -scores[reportable])
        self._found = np.bincount(places, weights[reportable], len(cuts)).cumsum() / self._positives
        """The sensitivity in serving, where an image that isn't assessed is a miss."""

    def calling(self, ratio: float) -> float:
        """The threshold that gives that many calls for each image with the label."""
        calls = self._true + self._false * self._negatives / self._positives
        return float(self._midway[max(0, np.searchsorted(calls, ratio, side="right") - 1)])

    def meeting(self, point: OperatingPoint) -> float:
        """The threshold that meets the point, and gives up least on the other side."""
        if point.measure == "threshold":
            return point.value
        if point.measure == "youden":
            return float(self._midway[np.argmax(self._true - self._false)])
        hits, alarms = self._true * self._positives, self._false * self._negatives
        misses, rejections = self._positives - hits, self._negatives - alarms
        figures = {
            # Beyond what declined images leave of it, a sensitivity is of the probabilities alone.
            "sensitivity": self._found if self._found[-1] >= point.value else self._true,
            "specificity": 1 - self._false,
            "ppv": hits / (hits + alarms),
            "npv": rejections / np.maximum(rejections + misses, 1e-12),
        }[point.measure]
        enough = np.flatnonzero(figures >= point.value - 1e-9)
        if not len(enough):
            raise InvalidData(
                f"No threshold gives {self._name} a {point.measure} of {point.value:g} on these"
                f" images: the most is {figures.max():.2f}. Ask for less, or give"
                f" --label '{self._name}=unreported'."
            )
        highest_first = point.measure in ("sensitivity", "npv")
        return float(self._midway[enough[0 if highest_first else -1]])


def _keeping_normals_clear(
    curves: Mapping[int, _Curve], labels: Sequence[Label], outcomes: Outcomes
) -> dict[int, float]:
    """Raise the thresholds together until few normal images get any finding.

    They start where each label is called about as often as it occurs. The least probable calls go
    first, for that keeps most true findings; a rare label is spared a little. No threshold is below
    Youden's, which is the better one for a label that is told apart well.
    """
    counted = np.array([label.reported and not label.unreliable for label in labels])
    thresholds = np.array([label.threshold for label in labels], float)
    youden = {i: curve.meeting(OperatingPoint(measure="youden")) for i, curve in curves.items()}
    limits = {
        i: (each.calling(_MOST_CALLS), each.calling(_LEAST_CALLS)) for i, each in curves.items()
    }
    for level in np.geomspace(0.01, 10, 300):
        for index, curve in curves.items():
            wanted = np.clip(level * curve.prevalence**_SPARING, *limits[index])
            thresholds[index] = max(wanted, youden[index])
        flagged = ((outcomes.probabilities >= thresholds) & counted).any(1)
        weights = outcomes.image_weights() * outcomes.normal()
        if weights @ flagged <= _MOST_NORMALS_FLAGGED * weights.sum():
            break
    return {index: float(thresholds[index]) for index in curves}


def with_operating_points(
    labels: Sequence[Label],
    task: Task,
    outcomes: Outcomes,
    points: OperatingPoints,
    may_refuse: bool = True,
) -> list[Label]:
    """A label that lacks positives or negatives among the outcomes keeps its thresholds.

    An operating point that no threshold meets is refused, or else makes its label unreliable.
    """
    targets, scores = outcomes.targets, outcomes.probabilities
    if task == "exclusive":  # a class is reported only where it leads
        scores = scores * (scores == scores.max(1, keepdims=True))
    result, undecided = [], {}
    for index, label in enumerate(labels):
        point = points.by_label.get(label.name, points.common)
        update: dict[str, object] = {"reported": point is None or point.measure != "unreported"}
        if task == "exclusive":
            update |= {"threshold": None, "sure_from": None}
        place = "sure_from" if task == "exclusive" else "threshold"
        truth = targets[:, index]
        if (truth == 1).any() and (truth == 0).any():
            weights = outcomes.cell_weights()[:, index]
            curve = _Curve(label.name, truth, scores[:, index], weights, outcomes.familiar)
            band, is_set = points.uncertain, point is not None and point.measure != "unreported"
            try:
                update["uncertain_from"] = curve.meeting(band) if band else None
                if point and is_set:
                    update[place] = curve.meeting(point)
            except InvalidData:
                if may_refuse:
                    raise
                update["unreliable"], is_set = "no threshold meets its operating point", False
            if not is_set and task == "multilabel":
                undecided[index] = curve
        elif point and point.measure == "threshold":
            update[place] = point.value
        result.append(label.model_copy(update=update))
    if undecided:
        for index, threshold in _keeping_normals_clear(undecided, result, outcomes).items():
            result[index] = result[index].model_copy(update={"threshold": threshold})
    return [_without_an_empty_band(label) for label in result]


def _without_an_empty_band(label: Label) -> Label:
    if label.uncertain_from is None or label.uncertain_from < (label.threshold or 0):
        return label
    return label.model_copy(update={"uncertain_from": None})
