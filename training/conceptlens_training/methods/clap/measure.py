"""Whether CLAP's concepts are distinct, and whether its pictures show them."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from conceptlens.bundle.measures import ConceptQuality, Measures, SwapTest
from conceptlens.choices import DEFAULT_SIDE
from conceptlens.drawing.canvas import Canvas, to_image
from conceptlens.evaluation.encoding import encode_all, estimates, measured_concepts
from conceptlens.explain.sweeps import sweep
from conceptlens.explain.whatif import Intervention, intervene
from conceptlens.images import Pixels
from conceptlens.runtime.model import Model
from conceptlens.util.arrays import Floats

from ...data.cache import Cache
from ...data.shortcuts import partners
from .data import measurements

_SWAPPED_IMAGES = 300
_SWEPT_IMAGES = 24


def measure_clap(model: Model, cache: Cache, split: str) -> Measures:
    rows = cache.rows(split)
    codes = encode_all(model, cache.chunks(rows)).codes
    labelled = np.isin(rows, cache.labelled(split))
    correlations = np.abs(within_label_correlation(codes[labelled], cache.targets[rows[labelled]]))
    np.fill_diagonal(correlations, 0)
    swept = cache.pixels[cache.rows(split, most=_SWEPT_IMAGES)]
    canvases = [Canvas(model, _image(pixels)) for pixels in swept]
    qualities = []
    for id, with_others in zip(model.concepts.ids, correlations, strict=True):
        visible, followed = _visible_and_followed(model, canvases, id)
        qualities.append(
            ConceptQuality(
                id=id,
                visible_change=visible,
                followed=followed,
                correlation=float(with_others.max()),
                error=_measurement_error(model, id, codes, measurements(cache)[rows]),
            )
        )
    swapped = cache.pixels[cache.rows(split, most=_SWAPPED_IMAGES)]
    return Measures(concepts=tuple(qualities), swap_test=_swap_test(model, swapped))


def _measurement_error(model: Model, id: str, codes: Floats, measured: Floats) -> float | None:
    concept = next((each for each in measured_concepts(model) if each.id == id), None)
    if concept is None:
        return None
    errors = estimates(model, concept, codes) - measured[:, int(id.removeprefix("c"))]
    return float(np.nanmean(np.abs(errors))) if np.isfinite(errors).any() else None


def _image(pixels: Pixels) -> Image.Image:
    return to_image(pixels / 255)


def within_label_correlation(codes: Floats, targets: Floats) -> Floats:
    """Pooled over the labels: the correlation that is left when the labels' effect is removed."""
    design = np.column_stack([np.nan_to_num(targets), np.ones(len(targets))])
    residual = codes - design @ np.linalg.lstsq(design, codes, rcond=None)[0]
    unit = residual / (np.linalg.norm(residual, axis=0) + 1e-9)
    return unit.T @ unit


def swaps(model: Model, pixels: Pixels) -> Iterator[tuple[str, Intervention]]:
    """Redraws each image with the concepts of one that has another top label.

    Gives that label, and the result as `/intervene?caption=false` delivers it.
    """
    codes = encode_all(model, [pixels]).codes
    top = model.classifier.classify(codes).logits.argmax(1)
    for row, donor in partners(top[:, None]):
        values = dict(zip(model.concepts.ids, model.concepts.values(codes[donor]), strict=True))
        result = intervene(model, _image(pixels[row]), values, DEFAULT_SIDE, caption=False)
        yield model.classifier.labels[top[donor]], result


def _swap_test(model: Model, pixels: Pixels) -> SwapTest | None:
    agreed = []
    for wanted, result in swaps(model, pixels):
        assert result.picture_score is not None
        probabilities = result.picture_score.probabilities
        agreed.append(max(probabilities, key=probabilities.__getitem__) == wanted)
    return SwapTest(pairs=len(agreed), own_encoder=float(np.mean(agreed))) if agreed else None


def _visible_and_followed(
    model: Model, canvases: Sequence[Canvas], concept: str
) -> tuple[float, float]:
    """The two figures of `ConceptQuality`, averaged over the images."""
    visible, followed = [], []
    for canvas in canvases:
        variants = sweep(model, canvas.encoding, concept, 2, "population").variants
        low, high = (model.read(picture) for picture in canvas.draw(variants))
        difference = np.sort(np.abs(high.pixels.astype(float) - low.pixels).mean(2), axis=None)
        visible.append(difference[-len(difference) // 10 :].mean())
        found = np.diff(model.encode([low, high]).code, axis=0)[0]
        asked = variants.code[1] - variants.code[0]
        followed.append(found @ asked / (asked @ asked + 1e-9))
    return float(np.mean(visible)), float(np.mean(followed))
