"""Whether each concept is where its map says, and whether the painter removes and adds it."""

import io

import numpy as np
from numpy.typing import NDArray

from conceptlens.bundle.measures import Measures, PaintingQuality, PartQuality
from conceptlens.concepts import AnyConcept
from conceptlens.drawing.canvas import Canvas, to_image
from conceptlens.evaluation.encoding import encode_all, in_batches
from conceptlens.images import Pixels
from conceptlens.runtime.maps import concept_cells
from conceptlens.runtime.model import Model
from conceptlens.util.arrays import Floats

from ...data.cache import Cache, Rows

_MOST_IMAGES = 1000
_MOST_FOR_VISIBILITY = 200
_IMAGES_A_CONCEPT = 10
_LEAST_LOST = 0.2  # of the activation, beyond what covering other cells takes
_IMAGES_PAINTED = 6
_ADDED = 0.6  # of a concept's range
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
    encodings = [model.encoder.encode(batch) for batch in in_batches(model, [images])]
    maps = np.concatenate(
        [concept_cells(model, each.cells)[model.concepts.ids[index]] for each in encodings]
    )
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


def _found_after(model: Model, index: int, value: float, images: Pixels) -> float:
    """The concept's mean activation in pictures with it set to that value, saved as JPEG files."""
    found = []
    for pixels in images:
        canvas = Canvas(model, to_image(pixels / 255))
        code = model.concepts.with_value(canvas.encoding.code, index, value)
        file = io.BytesIO()
        canvas.draw(canvas.encoding.with_codes(code[None]))[0].save(file, "JPEG", quality=85)
        found.append(model.encode([model.read(file.getvalue())]).code[0, index])
    return float(np.mean(found))


def _painting_test(
    model: Model, index: int, activations: Floats, cache: Cache, rows: Rows
) -> PaintingQuality:
    """Removed from the images that have most of it, and added to random ones that have none."""
    left = added = None
    most = np.argsort(-activations)[:_IMAGES_PAINTED]
    most = most[activations[most] > 0]
    if len(most):
        found = _found_after(model, index, 0, cache.pixels[rows[most]])
        left = found / float(activations[most].mean())
    without = np.random.default_rng(index).permutation(rows[activations == 0])[:_IMAGES_PAINTED]
    if len(without):
        asked = _ADDED * model.concepts.domains[index].sweep(2)[-1]
        added = _found_after(model, index, asked, cache.pixels[without]) / asked
    return PaintingQuality(id=model.concepts.ids[index], left=left, added=added)


def _covering_tests(model: Model, cache: Cache, rows: Rows, codes: Floats) -> list[PartQuality]:
    """Test each concept on those of the images that have most of it."""
    qualities = []
    for index, activations in enumerate(codes.T):
        strongest = np.argsort(-activations)[:_IMAGES_A_CONCEPT]
        strongest = strongest[activations[strongest] > 0]
        if len(strongest):
            qualities.append(_covering_test(model, index, cache.pixels[rows[strongest]]))
    return qualities


def with_visibility(model: Model, cache: Cache) -> list[AnyConcept]:
    """Return the concepts, with those marked that hardly need their own cells in training images.

    Such a concept stands for a place, or for something elsewhere in the image. A reader may name
    further ones in `about.mere_places`.
    """
    rows = cache.rows("train", most=_MOST_FOR_VISIBILITY)
    tests = _covering_tests(model, cache, rows, encode_all(model, cache.chunks(rows)).codes)
    unseen = {e.id for e in tests if e.lost_with_own - e.lost_with_others < _LEAST_LOST}
    unseen.update(model.manifest.about.mere_places)
    return [
        concept.model_copy(update={"visible": False}) if concept.id in unseen else concept
        for concept in model.manifest.concepts
    ]


def measure_parts(model: Model, cache: Cache, split: str) -> Measures:
    rows = cache.rows(split, most=_MOST_IMAGES)
    codes = encode_all(model, cache.chunks(rows)).codes
    paintings = [
        _painting_test(model, index, activations, cache, rows)
        for index, activations in enumerate(codes.T if model.can("traverse") else ())
    ]
    qualities = _covering_tests(model, cache, rows, codes)
    return Measures(parts=tuple(qualities), paintings=tuple(paintings))
