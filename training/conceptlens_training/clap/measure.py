"""Whether CLAP's concepts are distinct, and whether its pictures show them."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from conceptlens.bundle.graphs import Floats
from conceptlens.bundle.manifest import Concept
from conceptlens.bundle.measures import ConceptQuality, Measures, SwapTest
from conceptlens.choices import DEFAULT_SIDE
from conceptlens.evaluation.encoding import encode_all
from conceptlens.explain.canvas import Canvas, to_image
from conceptlens.explain.predictor import Predictor
from conceptlens.explain.whatif import Intervention, intervene
from conceptlens.images import Pixels

from ..cache import Cache
from ..measure import partners

_SWAPS, _SWEEPS = 300, 24  # images


def measure_clap(predictor: Predictor, cache: Cache, split: str) -> Measures:
    rows = cache.rows(split)
    codes = encode_all(predictor, cache.chunks(rows))["code"]
    labelled = np.isin(rows, cache.labelled(split))
    correlations = np.abs(within_label_correlation(codes[labelled], cache.targets[rows[labelled]]))
    np.fill_diagonal(correlations, 0)
    swept = [
        Canvas(predictor, _image(each)) for each in cache.pixels[cache.rows(split, most=_SWEEPS)]
    ]
    agreed = [
        max(result.picture_score.probabilities.items(), key=lambda item: item[1])[0] == wanted
        for wanted, result in swaps(predictor, cache.pixels[cache.rows(split, most=_SWAPS)])
    ]
    return Measures(
        concepts=tuple(
            _concept_quality(predictor, swept, concept.id, float(row.max())).model_copy(
                update={"error": _measurement_error(concept, activations, cache.measured[rows])}
            )
            for concept, row, activations in zip(
                predictor.space.concepts, correlations, codes.T, strict=True
            )
        ),
        swap_test=SwapTest(pairs=len(agreed), own_encoder=float(np.mean(agreed)))
        if agreed
        else None,
    )


def _measurement_error(concept: Concept, activations: Floats, measured: Floats) -> float | None:
    if not concept.scale:
        return None
    errors = list(map(concept.measured, activations)) - measured[:, int(concept.id[1:])]
    return float(np.nanmean(np.abs(errors))) if np.isfinite(errors).any() else None


def _image(pixels: Pixels) -> Image.Image:
    return to_image(pixels / 255)


def within_label_correlation(codes: Floats, targets: Floats) -> Floats:
    """Pooled over the labels: the correlation that is left when the labels' effect is removed."""
    design = np.column_stack([np.nan_to_num(targets), np.ones(len(targets))])
    residual = codes - design @ np.linalg.lstsq(design, codes, rcond=None)[0]
    unit = residual / (np.linalg.norm(residual, axis=0) + 1e-9)
    return unit.T @ unit


def swaps(predictor: Predictor, pixels: Pixels) -> Iterator[tuple[str, Intervention]]:
    """The swap test: each image redrawn with the concepts of one that has another top label.

    Gives that label, and the result as `/intervene?caption=false` delivers it.
    """
    codes, space = encode_all(predictor, [pixels])["code"], predictor.space
    top = predictor.score(codes)["logits"].argmax(1)
    for row, donor in partners(top[:, None]):
        values = dict(zip(space.ids, space.values(codes[donor]), strict=True))
        result = intervene(predictor, _image(pixels[row]), values, DEFAULT_SIDE, caption=False)
        yield predictor.labels[top[donor]], result


def _concept_quality(
    predictor: Predictor, canvases: Sequence[Canvas], concept: str, correlation: float
) -> ConceptQuality:
    visible, followed = [], []
    for canvas in canvases:
        sweep = predictor.space.sweep(canvas.encoding, concept, 2, "population")
        ends = [predictor.read(each).pixels for each in canvas.draw(sweep.codes)]
        difference = np.sort(np.abs(ends[1].astype(float) - ends[0]).mean(2), axis=None)
        visible.append(difference[-len(difference) // 10 :].mean())
        found = np.diff(predictor.encode(np.stack(ends))["code"], axis=0)[0]
        asked = sweep.codes[1] - sweep.codes[0]
        followed.append(found @ asked / (asked @ asked + 1e-9))
    return ConceptQuality(
        id=concept,
        visible_change=float(np.mean(visible)),
        followed=float(np.mean(followed)),
        correlation=correlation,
    )
