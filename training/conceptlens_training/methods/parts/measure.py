"""Whether each concept is where its map says, measured by painting cells over."""

import numpy as np
from numpy.typing import NDArray

from conceptlens.bundle.measures import Measures, PartQuality
from conceptlens.evaluation.encoding import encode_all, in_batches
from conceptlens.images import Pixels
from conceptlens.runtime.model import Model

from ...data.cache import Cache

_MOST_IMAGES = 1000
_IMAGES_A_CONCEPT = 12
_OWN = 0.25  # a cell is a concept's own if it holds this share of what the strongest cell does


def _covered(pixels: Pixels, cells: NDArray[np.bool_]) -> Pixels:
    """One image with those cells in its mean colour."""
    side = len(pixels) // len(cells)
    mask = cells.repeat(side, axis=0).repeat(side, axis=1)
    return np.where(mask[..., None], pixels.mean((0, 1)).astype(np.uint8), pixels)


def _as_many_others(own: NDArray[np.bool_], random: np.random.Generator) -> NDArray[np.bool_]:
    others = np.zeros(own.size, bool)
    others[random.permutation(np.flatnonzero(~own))[: own.sum()]] = True
    return others.reshape(own.shape)


def _covering_test(model: Model, index: int, images: Pixels) -> PartQuality:
    random = np.random.default_rng(0)
    encodings = [model.concepts.encode(batch) for batch in in_batches(model, [images])]
    maps = np.concatenate([encoding.cells[:, index] for encoding in encodings])
    without_own, without_others = [], []
    for pixels, cells in zip(images, maps, strict=True):
        own = cells >= _OWN * cells.max()
        without_own.append(_covered(pixels, own))
        without_others.append(_covered(pixels, _as_many_others(own, random)))

    def lost(altered: list[Pixels]) -> float:
        return float(1 - encode_all(model, [altered]).codes[:, index].sum() / maps.sum())

    return PartQuality(
        id=model.concepts.ids[index],
        images=len(images),
        lost_with_own=lost(without_own),
        lost_with_others=lost(without_others),
    )


def measure_parts(model: Model, cache: Cache, split: str) -> Measures:
    rows = cache.rows(split, most=_MOST_IMAGES)
    codes = encode_all(model, cache.chunks(rows)).codes
    qualities = []
    for index, activations in enumerate(codes.T):
        strongest = np.argsort(-activations)[:_IMAGES_A_CONCEPT]
        strongest = strongest[activations[strongest] > 0]
        if len(strongest):
            qualities.append(_covering_test(model, index, cache.pixels[rows[strongest]]))
    return Measures(parts=tuple(qualities))
