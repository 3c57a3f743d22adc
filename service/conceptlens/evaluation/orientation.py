"""Tells a model's own kind of image from the same turned, mirrored or negative.

Such an image has all the usual textures, so the distances of `familiarity.py` often miss it. Here
each alteration gets a linear test, fitted to the model's own images and their altered copies.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..bundle.manifest import Transform
from ..images import Pixels
from ..runtime.model import Model
from ..util.arrays import Floats
from .encoding import encode_all

MOST_IMAGES = 1000
_FOLDS = 5
_FALSE_ALARMS = 0.003  # for each test
_LEAST_CAUGHT = 0.5  # with less, the images have no way up that can be told
_ALTERED: dict[Transform, Callable[[Pixels], Pixels]] = {
    "upside down": lambda pixels: np.rot90(pixels, 2, (1, 2)),
    "turned left": lambda pixels: np.rot90(pixels, 1, (1, 2)),
    "turned right": lambda pixels: np.rot90(pixels, 3, (1, 2)),
    "flipped": lambda pixels: pixels[:, ::-1],
    "mirrored": lambda pixels: pixels[:, :, ::-1],
    "negative": lambda pixels: 255 - pixels,
}


@dataclass(frozen=True)
class LinearTests:
    """An image fails where `features @ weights + offsets` is above 1."""

    names: tuple[Transform, ...]
    weights: Floats
    offsets: Floats


def altered(pixels: Pixels, alteration: Transform) -> Pixels:
    """A batch of images."""
    return np.ascontiguousarray(_ALTERED[alteration](pixels))


def _discriminant(own: Floats, others: Floats) -> tuple[Floats, float]:
    """Fisher's, scaled so that the own images' mean is at -1 and the others' at 1."""
    spread = np.sqrt(own.var(0) + others.var(0))
    spread = spread + 0.01 * spread.mean() + 1e-6
    residuals = np.vstack([own - own.mean(0), others - others.mean(0)]) / spread
    ridge = 0.05 + 0.1 * own.shape[1] / len(own)
    covariance = residuals.T @ residuals / len(residuals) + ridge * np.eye(own.shape[1])
    gap = others.mean(0) - own.mean(0)
    weights = np.linalg.solve(covariance, gap / spread) / spread
    weights *= 2 / (weights @ gap + 1e-12)
    return weights, float(-weights @ (own.mean(0) + others.mean(0)) / 2)


def fit_tests(model: Model, pixels: Pixels, wanted: Sequence[Transform]) -> LinearTests:
    """Those of the wanted tests that work on these images, judged by cross-validation."""
    names, weights, offsets = [], [], []
    own = encode_all(model, [pixels]).features.astype(np.float64)
    folds = np.arange(len(own)) % _FOLDS
    for name in wanted if len(own) >= 10 * _FOLDS else ():
        others = encode_all(model, [altered(pixels, name)]).features.astype(np.float64)
        held_out = np.empty((2, len(own)))
        for fold in range(_FOLDS):
            direction, offset = _discriminant(own[folds != fold], others[folds != fold])
            for scores, features in zip(held_out, (own, others), strict=True):
                scores[folds == fold] = features[folds == fold] @ direction + offset
        limit = max(0.0, float(np.quantile(held_out[0], 1 - _FALSE_ALARMS)))
        if (held_out[1] > limit).mean() >= _LEAST_CAUGHT:
            direction, offset = _discriminant(own, others)
            names.append(name)
            weights.append(direction)
            offsets.append(offset - limit + 1)
    return LinearTests(tuple(names), np.reshape(weights, (-1, own.shape[1])).T, np.array(offsets))
