"""A first guess at a concept's slots, from its pairs alone.

The pair terms start with hardly a gradient for a small difference, and with none for one that a
trained encoder has learned to ignore. Discriminant analysis on the pixels needs no gradient.
"""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.vq import kmeans, vq
from scipy.linalg import eigh
from torch import Tensor

from ...data.cache import Cache
from .pairs import Pairs

_MOST_PAIRS = 5000
_MOST_COMPONENTS = 96
_LEAST_GAIN = 0.5  # P(same slot | shared) - P(same slot | not shared), for a guess to be used


def first_guess(cache: Cache, pairs: Pairs, concept: int, slots: int) -> Tensor:
    """(images, slots): one-hot for some of the paired images, or all zero if nothing stands out."""
    pairs = pairs[np.isfinite(pairs.shared[:, concept])][:_MOST_PAIRS]
    shared = pairs.shared[:, concept] == 1
    rows = pairs.rows()
    guess = torch.zeros(len(cache.splits), slots)
    count = min(_MOST_COMPONENTS, len(pairs) // 8)
    if min(shared.sum(), (~shared).sum()) <= count or count < 2:
        return guess
    small = [F.adaptive_avg_pool2d(images, 32).flatten(1) for images in cache.batches(rows)]
    components = torch.pca_lowrank(torch.cat(small), count)[0].double().numpy()

    # The directions in which sharing pairs differ least, compared with the other pairs.
    difference = np.subtract(*np.split(components, 2))
    within, between = (np.cov(difference[each].T) for each in (shared, ~shared))
    ratios, directions = eigh(between, within + 1e-3 * np.eye(count) * within.trace() / count)
    points = components @ (directions * np.sqrt(ratios.clip(0)))[:, -(slots - 1) :]

    best = _LEAST_GAIN
    for clusters in range(2, slots + 1):
        found = vq(points, kmeans(points, clusters, rng=0)[0])[0]
        same = np.equal(*np.split(found, 2))
        gain = same[shared].mean() - same[~shared].mean()
        if gain > best:
            best = gain
            guess[rows] = torch.eye(slots)[found.tolist()]
    return guess
