"""The iCSN paper's two measures of a code."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from conceptlens.labels import Dataset


def probe_scores(
    fit: tuple[np.ndarray, Dataset], held: tuple[np.ndarray, Dataset]
) -> dict[str, float]:
    """How often the joint class of all the data's factors is read from the whole code, in %."""
    factors = [name for name in ("colour", "shape", "size", "spot") if name in fit[1].columns]
    y_fit, y_held = (
        list(map("/".join, zip(*map(dataset.column, factors), strict=True)))
        for _, dataset in (fit, held)
    )
    models = {
        "tree": DecisionTreeClassifier(max_depth=8, random_state=21),
        "logistic": LogisticRegression(C=0.316, max_iter=1000, random_state=0),
    }
    return {
        f"{name} probe %": 100 * model.fit(fit[0], y_fit).score(held[0], y_held)
        for name, model in models.items()
    }


def code_variance(codes: Sequence[np.ndarray], truths: Sequence[np.ndarray]) -> float:
    """Eq. 4, over the values that exist. Each concept has a code and the true values."""
    return np.mean(
        [
            code[truth == value].var(0, ddof=1).sum()
            for code, truth in zip(codes, truths, strict=True)
            for value in np.unique(truth)
        ]
    )
