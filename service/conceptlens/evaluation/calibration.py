"""Affine calibration folded into the head, thresholds, and which labels can't be relied on."""

from collections.abc import Collection
from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from ..bundle.graphs import Head
from ..bundle.lineage import OperatingPoint, OperatingPoints
from ..bundle.manifest import Manifest, Task
from ..bundle.measures import LabelScores
from ..bundle.store import Bundle
from ..concepts import Concepts
from ..runtime.classifier import to_probabilities
from ..util.arrays import Flags, Floats
from .scores import Outcomes, score
from .thresholds import with_operating_points

LEAST_POSITIVES = 20
_SLOPE_PRIOR = 0.3  # the standard deviation of a label's log slope about the shared one
_SHIFT_PRIOR = {"exclusive": 1.0, "multilabel": 2.0}  # and that of its shift, in logits


def log_loss(
    logits: Floats, targets: Floats, task: Task, weights: Floats | None = None
) -> tuple[float, Floats]:
    """The cross-entropy summed over the known targets, and its gradient in the logits."""
    known, truth = np.isfinite(targets), np.nan_to_num(targets)
    counts = known * (1.0 if weights is None else weights)
    if task == "exclusive":
        normaliser = np.logaddexp.reduce(logits, axis=1) * counts.max(1)
    else:
        normaliser = np.logaddexp(0, logits) * counts
    loss = normaliser.sum() - (logits * truth * counts).sum()
    return float(loss), (to_probabilities(logits, task) - truth) * counts


def unfittable(targets: Floats, task: Task) -> NDArray[np.bool_]:
    """The labels of a multi-label model that have no positives, or no negatives."""
    return ~((targets == 1).any(0) & (targets == 0).any(0)) & (task == "multilabel")


def fit_affine(
    head: Head, logits: Floats, targets: Floats, task: Task, weights: Floats
) -> tuple[Floats, Floats]:
    """Exclusive: a temperature and a shift per class. Multi-label: a slope and a shift per label.

    Weak priors keep the result sane for a label with few examples, or with no errors. One that
    is `unfittable` stays as it is. Gives each label's slope and its new baseline.
    """
    from scipy.optimize import minimize

    count = targets.shape[1]
    evidence = logits - head.baseline
    kept = unfittable(targets, task)
    targets = np.where(kept, np.nan, targets)
    own_slopes = task == "multilabel"
    # The unknowns: the shared log slope, each label's own log slope, and each label's shift.
    prior = np.repeat([1.0, _SLOPE_PRIOR, _SHIFT_PRIOR[task]], [1, count, count]) ** 2

    def unpack(x: Floats) -> tuple[Floats, Floats]:
        slopes = np.exp(x[0] + x[1 : 1 + count] * own_slopes)
        return slopes, head.baseline + x[1 + count :]

    def cost(x: Floats) -> tuple[float, Floats]:
        slopes, baseline = unpack(x)
        loss, error = log_loss(evidence * slopes + baseline, targets, task, weights)
        by_slope = (error * evidence).sum(0) * slopes
        gradient = np.concatenate([[by_slope.sum()], by_slope * own_slopes, error.sum(0)])
        return loss + float((x**2 / prior).sum()) / 2, gradient + x / prior

    bounds = [(-5, 5)] * (1 + count) + [(None, None)] * count
    fitted = minimize(cost, np.zeros(len(prior)), jac=True, method="L-BFGS-B", bounds=bounds)
    slopes, baseline = unpack(fitted.x)
    return np.where(kept, 1, slopes), baseline


def _why_unreliable(scores: LabelScores, was_reliable: bool) -> str | None:
    """A label that was reliable for the model's parent needs only a few images that confirm it."""
    if not (scores.positives and scores.negatives):
        return f"no validation image was known to {'lack' if scores.positives else 'have'} it"
    if scores.positives < LEAST_POSITIVES and not was_reliable:
        return f"it had {scores.positives} validation positives, fewer than {LEAST_POSITIVES}"
    if scores.auroc_interval is None:
        return "its AUROC couldn't be measured on the validation images"
    if scores.auroc_interval[0] <= 0.5:
        return "its AUROC on the validation images wasn't clearly above chance"
    return None


def _without_signless_labels(manifest: Manifest) -> OperatingPoints:
    """Return operating points that leave out each finding for which no visible sign speaks."""
    concepts = Concepts(manifest.concepts)
    is_sign = concepts.membership() @ [concept.is_a_sign() for concept in concepts]
    if manifest.task != "multilabel" or manifest.head is None or is_sign.all():
        return OperatingPoints()
    has_a_sign = (np.array(manifest.head.weights) * is_sign).any(1)
    signless = compress(manifest.labels, ~has_a_sign)
    unreported = OperatingPoint(measure="unreported")
    return OperatingPoints(by_label={label.name: unreported for label in signless})


def calibrated(
    bundle: Bundle,
    logits: Floats,
    targets: Floats,
    groups: NDArray[np.intp],
    familiar: Flags,
    given: OperatingPoints | None = None,
    out_of_fold: int = 0,
    sampling: Floats | None = None,
    known_to_be_reliable: Collection[str] = (),
) -> Bundle:
    """The bundle with its head and its labels' settings fitted to images with these logits.

    It meets the bundle's own operating points, but for those that are `given`. `sampling` says for
    each target how many like it it stands for.
    """
    sampling = np.ones(targets.shape) if sampling is None else sampling
    task = bundle.manifest.task
    assert bundle.manifest.head is not None
    old = bundle.manifest.head.as_arrays()
    slopes, baseline = fit_affine(
        old, logits, targets, task, sampling / sampling[np.isfinite(targets)].mean()
    )
    probabilities = to_probabilities((logits - old.baseline) * slopes + baseline, task)
    weights = old.weights * slopes[:, None]
    if task == "exclusive":
        baseline = baseline - baseline.mean()
        # So that a positive weight speaks for its class. A part's are never negative.
        concepts = Concepts(bundle.manifest.concepts)
        is_signed = concepts.membership() @ [not each.can_be_absent for each in concepts.domains]
        weights = weights - weights.mean(0) * is_signed
    head = replace(old, weights=weights, baseline=baseline)
    unused = np.zeros(targets.shape, bool)  # only the ranking matters for reliability
    outcomes = Outcomes(targets, probabilities, unused, familiar, groups, weights=sampling)
    # Widened, a flawless ranking of few groups would fail where a flawed one passes.
    scores = score(outcomes, bundle.manifest.labels, "multilabel", widen=False).labels
    kept = unfittable(targets, task)
    labels = []
    for index, (label, each) in enumerate(zip(bundle.manifest.labels, scores, strict=True)):
        update: dict[str, object] = {
            "unreliable": _why_unreliable(each, label.name in known_to_be_reliable)
        }
        if not kept[index]:
            known = np.isfinite(targets[:, index]) * sampling[:, index]
            update["prevalence"] = float(known @ (targets[:, index] == 1) / (known.sum() or 1))
        labels.append(label.model_copy(update=update))
    lineage = bundle.manifest.lineage
    points = lineage.operating_points.changed_by(given or OperatingPoints())
    in_force = _without_signless_labels(bundle.manifest).changed_by(points)
    labels = with_operating_points(labels, task, outcomes, in_force, may_refuse=given is not None)
    lineage = lineage.model_copy(update={"operating_points": points})
    metrics = bundle.manifest.metrics.model_copy(
        update={"calibration_images": len(logits), "out_of_fold_images": out_of_fold}
    )
    return bundle.with_head(head).changed(labels=labels, metrics=metrics, lineage=lineage)
