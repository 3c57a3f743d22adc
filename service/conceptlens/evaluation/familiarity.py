"""Fits the test for input that is unlike a model's own images. No unfamiliar image is needed.

Each block of the encoder's features gets a Gaussian. An image is unfamiliar if its Mahalanobis
distance in any block is beyond a limit that is set on images left out of the fit.
"""

from functools import partial

import numpy as np

from ..bundle.graphs import familiarity_graph
from ..bundle.store import Bundle
from ..runtime.model import Model
from ..runtime.sessions import Graphs
from ..util.arrays import Flags, Floats, Indexes
from .orientation import LinearTests

FALSE_ALARMS = 0.02
_FOLDS = 5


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
    tests: LinearTests | None,
) -> Bundle:
    """The model's bundle with its familiarity fitted, and with those further tests.

    Without held-out images, the limit comes from cross-validation over the groups.
    """
    tests = tests or LinearTests((), np.zeros((features.shape[1], 0)), np.zeros(0))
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
    graph = familiarity_graph(*gaussians, blocks / (usual * limit), tests.weights, tests.offsets)
    return model.bundle.changed({"familiarity.onnx": graph}, alterations=tests.names)


def familiar_to(bundle: Bundle, features: Floats) -> Flags:
    """Return for each row of features whether the bundle takes its image as familiar."""
    graphs = Graphs(bundle.files, "cpu", 1, bundle.manifest.preprocessing.size)
    return graphs["familiarity"](features=features)["distance"] <= 1
