"""How well latents match known factors."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import entropy
from sklearn.ensemble import GradientBoostingClassifier

Sample = tuple[np.ndarray, np.ndarray]
"""Latents (images, latents) and factors (images, factors)."""


def _purity(importance: np.ndarray) -> float:
    """1 less each row's entropy, weighted by the row's share of the importance."""
    spread = entropy(importance + 1e-11, base=importance.shape[1], axis=1)
    return float((1 - spread) @ importance.sum(1) / importance.sum())


def dci(fit: Sample, held: Sample) -> dict[str, float]:
    """Eastwood and Williams (2018), with one default gradient-boosting classifier per factor."""
    trees = [GradientBoostingClassifier(random_state=0).fit(fit[0], each) for each in fit[1].T]
    importance = np.column_stack([tree.feature_importances_ for tree in trees])
    right = [tree.score(held[0], each) for tree, each in zip(trees, held[1].T, strict=True)]
    return {
        "DCI": _purity(importance),
        "completeness": _purity(importance.T) if len(importance) > 1 else np.nan,
        "informativeness": float(np.mean(right)),
    }


def one_to_one(latents: np.ndarray, factors: np.ndarray) -> float:
    """The mean absolute correlation, with each factor given a different latent, or none."""
    both = np.nan_to_num(np.corrcoef(latents.T, factors.T))
    correlation = np.abs(both[: latents.shape[1], latents.shape[1] :])
    return float(correlation[linear_sum_assignment(-correlation)].sum() / factors.shape[1])
