"""Evidence maps: the exact split of an activation or a logit over the image's regions."""

import numpy as np

from ..errors import Unsupported
from ..util.arrays import Floats
from .model import Model


def need_maps(model: Model) -> None:
    if not model.can("locate"):
        raise Unsupported("This model's concepts aren't sums over regions, so it has no maps.")


def _recentring(count: int, shift: float) -> Floats:
    """A matrix that moves that share of each cell to the one before it, and keeps the sum."""
    matrix = (1 - shift) * np.eye(count) + shift * np.eye(count, k=1)
    matrix[0, 0] = 1
    return matrix


def concept_cells(model: Model, cells: Floats | None) -> Floats:
    """The encoder's cells, moved to where each one looks. The last axes are rows and columns."""
    geometry = model.manifest.map
    assert geometry is not None and cells is not None
    if not geometry.shift:
        return cells
    rows = _recentring(geometry.rows, geometry.shift)
    columns = _recentring(geometry.columns, geometry.shift)
    return rows @ cells @ columns.T


def label_cells(model: Model, cells: Floats | None, label: str) -> Floats:
    """From one image's cells, (rows, columns) that sum to the label's logit less its baseline."""
    weights = model.classifier.head.weights[model.classifier.index(label)]
    return np.tensordot(weights, concept_cells(model, cells), axes=1)
