"""Fits a linear head to fixed codes."""

import numpy as np
from scipy.optimize import minimize
from torch import Tensor

from conceptlens.bundle.manifest import Task
from conceptlens.evaluation.calibration import log_loss
from conceptlens.evaluation.scores import mean_auroc
from conceptlens.runtime.classifier import to_probabilities
from conceptlens.util.arrays import Floats

Comparison = list[tuple[str, float | None, float | None]]
"""Named figures, before and after a revision. A count is an int."""

_WEIGHT_PRIOR = 4.0  # a standard deviation, in logits: keeps separable labels' weights finite


def fit_head(
    codes: Floats, targets: Floats, task: Task, prior: float = _WEIGHT_PRIOR
) -> tuple[Floats, Floats]:
    """Weights (labels, inputs) and biases, by logistic regression over the known targets."""
    labelled = np.isfinite(targets).any(1)
    design = np.column_stack([codes[labelled], np.ones(labelled.sum())]).astype(np.float64)
    shape = (targets.shape[1], design.shape[1])
    priors = np.tile(np.append(np.full(shape[1] - 1, prior), _WEIGHT_PRIOR), shape[0])

    def cost(flat: Floats) -> tuple[float, Floats]:
        loss, error = log_loss(design @ flat.reshape(shape).T, targets[labelled], task)
        pull = flat / priors**2
        return loss + float(flat @ pull) / 2, (error.T @ design).ravel() + pull

    fitted = minimize(cost, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B").x.reshape(shape)
    return fitted[:, :-1], fitted[:, -1]


def validation_figures(logits: Tensor, targets: Floats, exclusive: bool) -> dict[str, float]:
    """The mean AUROC, and for exclusive classes the top-1 accuracy."""
    ranked = logits.log_softmax(1) if exclusive else logits
    figures = {"auroc": mean_auroc(targets, ranked.numpy()) or 0}
    if exclusive:
        figures["top-1"] = float(np.mean(logits.argmax(1).numpy() == targets.argmax(1)))
    return figures


def compare_heads(before: Floats, after: Floats, targets: Floats, task: Task) -> Comparison:
    """From the logits of two models for the same validation images."""
    both = [to_probabilities(logits, task) for logits in (before, after)]
    old, new = (mean_auroc(targets, each) for each in both)
    figures: Comparison = [("Mean AUROC on validation images", old, new)]
    if task == "exclusive":
        old, new = (float(np.mean(each.argmax(1) == targets.argmax(1))) for each in both)
        figures.append(("Top-1 accuracy on validation images", old, new))
    return figures
