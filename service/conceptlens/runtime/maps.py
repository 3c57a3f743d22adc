"""Evidence maps: the exact split of an activation or a logit over the image's regions."""

import numpy as np

from ..errors import Unsupported
from ..util.arrays import Floats
from .encoders import Encoding
from .model import Model


def need_maps(model: Model) -> None:
    if not model.can("locate"):
        raise Unsupported("This model's concepts aren't sums over regions, so it has no maps.")


def _recentring(count: int, shift: float) -> Floats:
    """Return a matrix that moves that share of each cell to the one before, and keeps the sum."""
    matrix = (1 - shift) * np.eye(count) + shift * np.eye(count, k=1)
    matrix[0, 0] = 1
    return matrix


def concept_cells(model: Model, cells: Floats | None) -> dict[str, Floats]:
    """Return by id the map of each concept that has one, from the cells of an image or a batch.

    Each cell is moved to the place that it looks at. The last axes are rows and columns.
    """
    geometry = model.manifest.map
    if geometry is None or cells is None:
        return {}
    if geometry.shift:
        rows = _recentring(geometry.rows, geometry.shift)
        cells = rows @ cells @ _recentring(geometry.columns, geometry.shift).T
    return dict(zip(model.manifest.mapped_concepts(), np.moveaxis(cells, -3, 0), strict=True))


def label_cells(model: Model, encoding: Encoding, label: str) -> Floats:
    """Return one image's map for a label. It sums to the mapped concepts' contributions."""
    index, concepts = model.classifier.index(label), model.concepts
    weights = model.classifier.head.weights[index]
    contributions = model.classifier.classify(encoding.code[None]).contributions[0, index]
    maps = concept_cells(model, encoding.cells)
    factors = [
        contributions[own]
        if id in concepts.vocabulary.ids
        else weights[concepts.columns[own].start]
        for id, own in zip(maps, map(concepts.index, maps), strict=True)
    ]
    return np.tensordot(factors, list(maps.values()), axes=1)


def maps_show_parts(model: Model) -> bool:
    """Return whether all the maps are of parts, which only ever speak for a label."""
    concepts, mapped = model.concepts, model.manifest.mapped_concepts()
    return all(concepts.domains[concepts.index(id)].can_be_absent for id in mapped)
