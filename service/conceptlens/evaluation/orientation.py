"""Tells a model's own kind of image from the same turned, mirrored or negative.

Such an image has all the usual textures, so the distances of `familiarity.py` often miss it. Here
each alteration gets a linear test, fitted to the model's own images and their altered copies.
Counterexamples, such as adults' X-rays for a model of children's, get one more such test.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..bundle.graphs import Familiarity
from ..bundle.manifest import Transform
from ..bundle.store import Bundle
from ..errors import InvalidData
from ..images import Pixels
from ..runtime.model import Model
from ..util.arrays import Floats
from .encoding import encode_all

MOST_IMAGES = 1000
_FOLDS = 5
_LEAST_IMAGES = 50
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
    counterexamples: int = 0
    """If there were any, theirs is the last test, and has no name."""

    @classmethod
    def none(cls, features: int) -> Self:
        return cls((), np.zeros((features, 0)), np.zeros(0))

    def _with(self, direction: Floats, offset: float) -> Self:
        weights = np.column_stack([self.weights, direction])
        return replace(self, weights=weights, offsets=np.append(self.offsets, offset))

    def with_counterexamples(self, own: Floats, others: Floats) -> Self:
        """Add a test that declines images with the `others` features."""
        if min(len(own), len(others)) < _LEAST_IMAGES:
            raise InvalidData(
                f"--decline needs {_LEAST_IMAGES} readable images, and as many training images."
            )
        if not (test := _fitted_test(own, others)):
            raise InvalidData("The model can't tell the images of --decline from its own.")
        return replace(self._with(*test), counterexamples=len(others))

    def with_counterexamples_of(
        self, bundle: Bundle, own: Floats, before: Floats | None = None
    ) -> Self:
        """Keep that bundle's test, if it has one. Its limit rises until images like `own` pass.

        If the encoder has trained since, `before` are the bundle's features of the same images.
        The two encoders may differ in whether they have the last block of features.
        """
        if not (count := bundle.manifest.counterexamples):
            return self
        earlier = Familiarity.of(bundle.files["familiarity.onnx"])
        direction, offset = earlier.tests[:, -1], float(earlier.offsets[-1])
        if before is not None:
            carried = np.pad(direction, (0, own.shape[1]))[: own.shape[1]]
            correction, shift = _least_correction(own, before @ direction - own @ carried)
            direction, offset = carried + correction, offset + shift
        excess = float(np.quantile(own @ direction + offset, 1 - _FALSE_ALARMS)) - 1
        return replace(self._with(direction, offset - max(0, excess)), counterexamples=count)


def _least_correction(features: Floats, errors: Floats) -> tuple[Floats, float]:
    """Return small weights and an offset that predict the errors, by ridge regression."""
    centred = features.astype(np.float64) - features.mean(0)
    covariance = centred.T @ centred / len(centred)
    ridge = np.diag(0.01 * covariance.diagonal() + 1e-9)
    weights = np.linalg.solve(covariance + ridge, centred.T @ errors / len(centred))
    return weights, float(errors.mean() - features.mean(0) @ weights)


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


def _fitted_test(own: Floats, others: Floats) -> tuple[Floats, float] | None:
    """Return the weights and offset of a test, unless it fails in cross-validation."""
    both = own.astype(np.float64), others.astype(np.float64)
    folds = [np.arange(len(each)) % _FOLDS for each in both]
    held_out = [np.empty(len(each)) for each in both]
    for fold in range(_FOLDS):
        direction, offset = _discriminant(both[0][folds[0] != fold], both[1][folds[1] != fold])
        for scores, features, numbers in zip(held_out, both, folds, strict=True):
            scores[numbers == fold] = features[numbers == fold] @ direction + offset
    limit = max(0.0, float(np.quantile(held_out[0], 1 - _FALSE_ALARMS)))
    if (held_out[1] > limit).mean() < _LEAST_CAUGHT:
        return None
    direction, offset = _discriminant(*both)
    return direction, offset - limit + 1


def fit_tests(model: Model, own: Floats, some: Pixels, wanted: Sequence[Transform]) -> LinearTests:
    """Return those of the wanted tests that work on the images with the `own` features.

    Only `some` of them are altered. All of them set the limits, which the rarest few decide.
    """
    tests = LinearTests.none(own.shape[1])
    for name in wanted if len(own) >= _LEAST_IMAGES else ():
        if test := _fitted_test(own, encode_all(model, [altered(some, name)]).features):
            tests = replace(tests._with(*test), names=(*tests.names, name))
    return tests
