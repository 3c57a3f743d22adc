"""What is fitted in closed form or by a small solver: readings, their statistics, and the head."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from conceptlens.bundle.graphs import Head
from conceptlens.bundle.manifest import Task
from conceptlens.concepts import Concepts
from conceptlens.concepts.supervised import CategoricalConcept, NumericConcept, SupervisedConcept
from conceptlens.evaluation.calibration import fit_affine, log_loss
from conceptlens.util.arrays import Floats, Indexes

from ....core.heads import fit_head

_RIDGES = np.logspace(-2.5, 2, 10)  # for each row, with standardised features
_GIVEN = 0.1  # the weight of people's values beside the readings, in the choice of a prior
_PRIORS = (0.1, 0.25, 0.5, 1.0, 2.0, 4.0)  # standard deviations of the head's weights, in logits
_LEAST_SIGNIFICANCE = 3.0  # in standard errors above chance
_SCORE_UNIT = 4.0  # brings a ridge regression's scores near the size of logits


def _ridge_paths(features: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Return the weights for each of `_RIDGES`, (ridges, features, targets), and their biases."""
    mean, usual = features.mean(0), targets.mean(0)
    centred, residual = features - mean, (targets - usual).astype(np.float32)
    is_wide = len(centred) < centred.shape[1]
    gram = centred @ centred.T if is_wide else centred.T @ centred
    variances, directions = np.linalg.eigh(gram.astype(np.float64))
    directions = directions.astype(np.float32)
    projected = directions.T @ (residual if is_wide else centred.T @ residual)
    shrunk = projected / (variances[:, None] + len(centred) * _RIDGES[:, None, None])
    weights = directions @ shrunk.astype(np.float32)
    weights = centred.T @ weights if is_wide else weights
    return weights, usual - mean @ weights


def fit_ridge(
    views: Floats, targets: Floats, columns: Sequence[slice], folds: Indexes
) -> tuple[Floats, Floats, Floats]:
    """Return weights (features, targets), biases, and each image's prediction from the other folds.

    `views` is (views, images, features), and the first is the image as it is. Each slice of columns
    gets its own ridge, and learns from the images that have it.
    """
    weights = np.zeros((views.shape[2], targets.shape[1]))
    biases, held_out = np.zeros(targets.shape[1]), np.zeros(targets.shape)
    by_rows: dict[bytes, list[slice]] = {}
    for own in columns:
        by_rows.setdefault(np.isfinite(targets[:, own.start]).tobytes(), []).append(own)
    filled = np.nan_to_num(targets)

    def paths(rows: np.ndarray) -> tuple[Floats, Floats]:
        stacked = views[:, rows].reshape(-1, views.shape[2])
        return _ridge_paths(stacked, np.tile(filled[rows], (len(views), 1)))

    for key, alike in by_rows.items():
        known = np.frombuffer(key, bool)
        if len(np.unique(folds[known])) < 2:
            continue
        predictions = np.zeros((len(_RIDGES), *targets.shape))
        for fold in np.unique(folds):
            slopes, offsets = paths(known & (folds != fold))
            predictions[:, folds == fold] = views[0, folds == fold] @ slopes + offsets[:, None]
        slopes, offsets = paths(known)
        for own in alike:
            best = np.square(predictions[:, known, own] - targets[known, own]).sum((1, 2)).argmin()
            weights[:, own], biases[own] = slopes[best, :, own], offsets[best, own]
            held_out[:, own] = predictions[best, :, own]
    return weights, biases, held_out


def to_logits(concepts: Concepts, scores: Floats, truth: Floats) -> tuple[Floats, Floats]:
    """Return the matrix and the offsets that turn held-out scores into calibrated logits."""
    matrix, offsets = np.eye(concepts.width), np.zeros(concepts.width)
    for concept, own in zip(concepts, concepts.columns, strict=True):
        if isinstance(concept, CategoricalConcept) and np.isfinite(truth[:, own]).any():
            weights, offsets[own] = fit_head(
                _SCORE_UNIT * scores[:, own], truth[:, own], "exclusive"
            )
            matrix[own, own] = _SCORE_UNIT * weights.T
    return matrix, offsets


def _significance(truth: Floats, read: Floats) -> float:
    """Return by how many standard errors the rank correlation exceeds zero, at best."""
    if len(truth) < 3:
        return 0
    ranks = [rankdata(each, axis=0) - (len(truth) + 1) / 2 for each in (truth, read)]
    norms = np.linalg.norm(ranks[0], axis=0) * np.linalg.norm(ranks[1], axis=0)
    return float(((ranks[0] * ranks[1]).sum(0) / (norms + 1e-9)).max() * (len(truth) - 1) ** 0.5)


def with_statistics(
    concepts: Concepts, described: Floats, truth: Floats, held_out: Floats
) -> list[SupervisedConcept]:
    """Return the concepts with their shares in `described`, and whether they are reliable.

    That is judged by how the `held_out` readings agree with `truth`.
    """
    result: list[SupervisedConcept] = []
    for concept, own in zip(concepts.vocabulary.concepts, concepts.columns, strict=True):
        values = described[np.isfinite(described[:, own.start]), own]
        known = np.isfinite(truth[:, own.start])
        significance = _significance(truth[known, own], held_out[known, own])
        update: dict[str, object] = {"reliable": significance > _LEAST_SIGNIFICANCE}
        if isinstance(concept, NumericConcept):
            bins = np.array([concept.drift_bin(each) for each in values[:, 0].tolist()], int)
            update["shares"] = tuple((np.bincount(bins, minlength=3) / max(1, len(bins))).tolist())
            errors = (truth - held_out)[known, own] if update["reliable"] else concept.spread
            update["error"] = float(np.sqrt(np.mean(np.square(errors))))
        else:
            counts = values.sum(0) + 0.01
            update["shares"] = tuple((counts / counts.sum()).astype(np.float32).tolist())
        result.append(concept.model_copy(update=update))
    return result


def fit_regularised(
    features: Floats, targets: Floats, task: Task, folds: Indexes
) -> tuple[Floats, Floats]:
    """Return a head's weights and biases, under the prior that predicts the other folds best."""

    def loss(prior: float) -> float:
        total = 0.0
        for own in (folds == fold for fold in np.unique(folds)):
            weights, biases = fit_head(features[~own], targets[~own], task, prior)
            total += log_loss(features[own] @ weights.T + biases, targets[own], task)[0]
        return total

    return fit_head(features, targets, task, min(_PRIORS, key=loss))


def _units(concepts: Concepts) -> Floats:
    return concepts.membership() @ [getattr(each, "spread", 1.0) for each in concepts]


def head_from_people(
    concepts: Concepts,
    descriptions: Floats,
    targets: Floats,
    task: Task,
    held_out: tuple[Floats, Floats],
) -> Head:
    """Fit the head to people's own values, so that a correction means what they mean by it.

    `held_out` are readings with their labels. They choose the strength of the prior, and calibrate
    the head: readings are noisier than people's values, and do better under evener weights.
    """
    usual, units = concepts.vocabulary.usual, _units(concepts)
    values = np.nan_to_num(descriptions - usual) / units
    codes, labels = concepts.vocabulary.for_the_head(held_out[0]), held_out[1]

    def calibrated(prior: float) -> Head:
        weights, biases = fit_head(values, targets, task, prior)
        head = Head(weights / units, biases, usual)
        slopes, baseline = fit_affine(head, head.logits(codes), labels, task, np.ones(labels.shape))
        return Head(head.weights * slopes[:, None], baseline, usual)

    def loss(head: Head) -> float:
        """People's values count too, or a correction might do no good."""
        given = head.logits(values * units + usual)
        mean_of_given = log_loss(given, targets, task)[0] / len(targets)
        return log_loss(head.logits(codes), labels, task)[0] / len(labels) + _GIVEN * mean_of_given

    return min(map(calibrated, _PRIORS), key=loss)


def coupling_from(concepts: Concepts, descriptions: Floats) -> Floats:
    """Return how each value goes with the other concepts' values, when all the rest are known.

    It is minus the inverse of their covariance, without each concept's own block.
    """
    units = _units(concepts)
    centred = np.nan_to_num(descriptions - concepts.vocabulary.usual) / units
    covariance = centred.T @ centred / len(centred) + 0.05 * np.eye(concepts.width)
    members = concepts.membership()
    return -np.linalg.inv(covariance) * (1 - members @ members.T) / units[:, None]
