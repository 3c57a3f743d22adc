"""Operating points: what a user can ask of each label's threshold, and the default."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..bundle.manifest import Label, Task
from ..errors import InvalidData, InvalidRequest, Unsupported
from ..labels.dataset import fold
from ..util.arrays import Floats
from .scores import Outcomes, roc_curve

_MEASURES = ("sensitivity", "specificity", "ppv", "npv", "threshold")
_MOST_NORMALS_FLAGGED = 0.2
_MOST_CALLS = 1.25  # for each image that has the label
_LEAST_CALLS = 0.25


@dataclass(frozen=True)
class Aim:
    measure: str
    """One of `_MEASURES`; or `youden` or `unreported`, which have no value."""
    value: float = 1

    def __post_init__(self) -> None:
        if not 0 < self.value <= 1:
            raise InvalidRequest(f"The {self.measure} must be above 0 and at most 1, such as 0.9.")

    @classmethod
    def parse(cls, text: str) -> "Aim":
        measure, _, number = (each.strip().lower() for each in text.partition(":"))
        if measure in ("youden", "unreported") and not number:
            return cls(measure)
        try:
            if measure in _MEASURES:
                return cls(measure, float(number))
        except ValueError:
            pass
        raise InvalidRequest(
            f"{text!r} is no setting. Write youden, unreported, or a measure and a share, as in"
            f" specificity:0.95. The measures: {', '.join(_MEASURES)}."
        )


@dataclass(frozen=True)
class Aims:
    common: Aim | None = None
    """Without one, normal images are kept mostly clear."""
    by_label: Mapping[str, Aim] = field(default_factory=dict)
    uncertain: Aim | None = None
    """A second, lower threshold. A label between the two is uncertain."""

    @classmethod
    def of(
        cls,
        shares: Mapping[str, float | None],
        youden: bool,
        by_label: Mapping[str, str],
        uncertain: str | None,
    ) -> "Aims":
        """From what a user gave. `shares` is by measure."""
        common = [Aim(measure, share) for measure, share in shares.items() if share is not None]
        if youden:
            common.append(Aim("youden"))
        if len(common) > 1:
            raise InvalidRequest(f"Choose {common[0].measure} or {common[1].measure}, not both.")
        band = Aim.parse(uncertain) if uncertain else None
        if band and band.measure == "unreported":
            raise InvalidRequest("The uncertain band needs a threshold, such as sensitivity:0.9.")
        own = {name: Aim.parse(text) for name, text in by_label.items()}
        return cls(next(iter(common), None), own, band)

    def check(self, labels: Sequence[str], task: Task) -> None:
        for name in self.by_label:
            if fold(name) not in map(fold, labels):
                raise InvalidRequest(f"There is no label {name!r}. There are {', '.join(labels)}.")
        measures = {aim.measure for aim in (self.common, *self.by_label.values()) if aim}
        unsuited = measures - {"specificity", "ppv", "threshold", "unreported"}
        if task == "exclusive" and (unsuited or self.uncertain):
            raise Unsupported(
                "A model of exclusive classes always names one, so it has no thresholds to set by"
                f" {min(unsuited, default='an uncertain band')}. With a specificity, a ppv or a"
                " threshold, a class that falls short of it is reported as uncertain."
            )

    def for_label(self, name: str) -> Aim | None:
        return {fold(each): aim for each, aim in self.by_label.items()}.get(fold(name), self.common)


class _Curve:
    """One label's figures at each threshold that makes a difference, from the highest down."""

    def __init__(self, name: str, truth: Floats, scores: Floats, weights: Floats) -> None:
        self._name = name
        cuts, self._false, self._true = roc_curve(truth, scores, weights)
        self._midway = (cuts + np.append(cuts[1:], 0)) / 2
        self._positives, self._negatives = (weights[truth == each].sum() for each in (1, 0))

    def calling(self, ratio: float) -> float:
        """The threshold that gives that many calls for each image with the label."""
        calls = self._true + self._false * self._negatives / self._positives
        return float(self._midway[max(0, np.searchsorted(calls, ratio, side="right") - 1)])

    def meeting(self, aim: Aim) -> float:
        """The threshold that meets the aim, and gives up least on the other side."""
        if aim.measure == "threshold":
            return aim.value
        if aim.measure == "youden":
            return float(self._midway[np.argmax(self._true - self._false)])
        hits, alarms = self._true * self._positives, self._false * self._negatives
        misses, rejections = self._positives - hits, self._negatives - alarms
        figures = {
            "sensitivity": self._true,
            "specificity": 1 - self._false,
            "ppv": hits / (hits + alarms),
            "npv": rejections / np.maximum(rejections + misses, 1e-12),
        }[aim.measure]
        enough = np.flatnonzero(figures >= aim.value - 1e-9)
        if not len(enough):
            raise InvalidData(
                f"No threshold gives {self._name} a {aim.measure} of {aim.value:g} on these images:"
                f" the most is {figures.max():.2f}. Ask for less, or give"
                f" --label '{self._name}=unreported'."
            )
        highest_first = aim.measure in ("sensitivity", "npv")
        return float(self._midway[enough[0 if highest_first else -1]])


def _keeping_normals_clear(
    curves: Mapping[int, _Curve], labels: Sequence[Label], outcomes: Outcomes
) -> dict[int, float]:
    """Each label is called about as often as it occurs, or less until few normal images get any.

    No threshold is below Youden's, which is the better one for a label that is told apart well.
    """
    counted = np.array([label.reported and not label.unreliable for label in labels])
    thresholds = np.array([label.threshold for label in labels], float)
    for ratio in np.linspace(_MOST_CALLS, _LEAST_CALLS, 41):
        for index, curve in curves.items():
            thresholds[index] = max(curve.calling(ratio), curve.meeting(Aim("youden")))
        flagged = ((outcomes.probabilities >= thresholds) & counted).any(1)
        weights = outcomes.image_weights() * outcomes.normal()
        if weights @ flagged <= _MOST_NORMALS_FLAGGED * weights.sum():
            break
    return {index: float(thresholds[index]) for index in curves}


def with_operating_points(
    labels: Sequence[Label], task: Task, outcomes: Outcomes, aims: Aims
) -> list[Label]:
    """A label that lacks positives or negatives among the outcomes keeps its thresholds."""
    targets, scores = outcomes.targets, outcomes.probabilities
    if task == "exclusive":  # a class is reported only where it leads
        scores = scores * (scores == scores.max(1, keepdims=True))
    result, undecided = [], {}
    for index, label in enumerate(labels):
        aim = aims.for_label(label.name)
        update: dict[str, object] = {"reported": aim is None or aim.measure != "unreported"}
        if task == "exclusive":
            update |= {"threshold": None, "sure_from": None}
        place = "sure_from" if task == "exclusive" else "threshold"
        truth = targets[:, index]
        if (truth == 1).any() and (truth == 0).any():
            curve = _Curve(label.name, truth, scores[:, index], outcomes.cell_weights()[:, index])
            update["uncertain_from"] = curve.meeting(aims.uncertain) if aims.uncertain else None
            if aim and update["reported"]:
                update[place] = curve.meeting(aim)
            elif task == "multilabel":
                undecided[index] = curve
        elif aim and aim.measure == "threshold":
            update[place] = aim.value
        result.append(label.model_copy(update=update))
    if undecided:
        for index, threshold in _keeping_normals_clear(undecided, result, outcomes).items():
            result[index] = result[index].model_copy(update={"threshold": threshold})
    return [_without_an_empty_band(label) for label in result]


def _without_an_empty_band(label: Label) -> Label:
    if label.uncertain_from is None or label.uncertain_from < (label.threshold or 0):
        return label
    return label.model_copy(update={"uncertain_from": None})
