"""Fits the test for input that is unlike a model's own images. No unfamiliar image is needed.

Each block of the encoder's features gets a Gaussian. An image is unfamiliar if its Mahalanobis
distance in any block is beyond a limit that is set on images left out of the fit.
"""

from functools import partial

import numpy as np

from ..bundle.graphs import Familiarity
from ..bundle.store import Bundle
from ..runtime.model import Model
from ..runtime.sessions import Graphs
from ..util.arrays import Flags, Floats, Indexes
from .orientation import LinearTests

FALSE_ALARMS = 0.02
_FOLDS = 5
_MARGIN, _MARGIN_FOR_FEW = 1.2, 8  # the second is divided by the number of images
_HIGHEST_TEST = 0.7  # that one of another laboratory's images may reach


def _gaussians(features: Floats, blocks: Floats, errors: bool) -> tuple[Floats, Floats]:
    """The mean, and a block-diagonal whitening matrix. Errors are measured from zero."""
    mean = np.zeros(features.shape[1]) if errors else features.mean(0)
    spread = features.std(0)
    spread = spread + 0.01 * spread.mean() + 1e-6  # a dead channel mustn't decide everything
    standard = (features - mean) / spread
    correlation = standard.T @ standard / len(features) * (blocks @ blocks.T)
    ridge = 0.01 + blocks @ blocks.sum(0) / len(features)  # more, with few images for the block
    root = np.linalg.cholesky(correlation + np.diag(ridge))
    return mean, np.linalg.inv(root).T / spread[:, None]


def _distances(features: Floats, gaussians: tuple[Floats, Floats], blocks: Floats) -> Floats:
    mean, whitening = gaussians
    return np.square((features - mean) @ whitening) @ blocks


def fit_familiarity(
    model: Model,
    features: Floats,
    groups: Indexes,
    held_out: Floats | None,
    tests: LinearTests,
) -> Bundle:
    """The model's bundle with its familiarity fitted, and with those further tests.

    Without held-out images, the limit comes from cross-validation over the groups.
    """
    features = features.astype(np.float64)
    sizes = model.manifest.feature_blocks
    blocks = np.repeat(np.eye(len(sizes)), sizes, axis=0)  # (features, blocks)
    fit = partial(_gaussians, blocks=blocks, errors=model.encoder.features_are_errors)
    gaussians = fit(features)
    if held_out is not None:
        distances = _distances(held_out, gaussians, blocks)
    else:
        few_groups = len(np.unique(groups % _FOLDS)) < _FOLDS
        folds = (np.arange(len(groups)) if few_groups else groups) % _FOLDS
        distances = np.vstack(
            [
                _distances(features[folds == k], fit(features[folds != k]), blocks)
                for k in range(_FOLDS)
            ]
        )
    usual = np.quantile(distances, 0.95, axis=0) + 1e-9
    limit = np.quantile((distances / usual).max(1), 1 - FALSE_ALARMS, method="higher") + 1e-9
    fitted = Familiarity(*gaussians, blocks / (usual * limit), tests.weights, tests.offsets)
    return model.bundle.changed(
        {"familiarity.onnx": fitted.graph()},
        alterations=tests.names,
        counterexamples=tests.counterexamples,
    )


def moved_to_another_lab(bundle: Bundle, features: Floats, folds: Indexes) -> Bundle:
    """Return the bundle with its familiarity centred on a few images of another laboratory.

    So few can't show all the ways in which images vary, so their variation is added to the model's
    own. The limits lie beyond the furthest of them, each measured from the other folds.
    """
    home = Familiarity.of(bundle.files["familiarity.onnx"])
    blocks, covariance = (home.blocks > 0).astype(float), home.covariance()

    def fit(own: Floats) -> tuple[Floats, Floats]:
        centred = own - own.mean(0)
        both = (covariance + centred.T @ centred / len(own)) * (blocks @ blocks.T)
        return own.mean(0), np.linalg.inv(np.linalg.cholesky(both)).T

    distances = np.vstack(
        [_distances(features[folds == k], fit(features[folds != k]), blocks) for k in set(folds)]
    )
    furthest = distances.max(0) * (_MARGIN + _MARGIN_FOR_FEW / len(features))
    limits = np.maximum(furthest, 1 / home.blocks.max(0))
    mean, whitening = fit(features)
    offsets = home.offsets - (mean - home.mean) @ home.tests
    offsets -= ((features @ home.tests + offsets).max(0) - _HIGHEST_TEST).clip(0)
    moved = Familiarity(mean, whitening, blocks / limits, home.tests, offsets)
    return bundle.changed({"familiarity.onnx": moved.graph()})


def familiar_to(bundle: Bundle, features: Floats) -> Flags:
    """Return for each row of features whether the bundle takes its image as familiar."""
    graphs = Graphs(bundle.files, "cpu", 1, bundle.manifest.preprocessing.size)
    return graphs["familiarity"](features=features)["distance"] <= 1
