"""The model card's figures, measured through the bundle as it will be served."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from conceptlens.bundle.graphs import Floats
from conceptlens.bundle.measures import ConceptQuality, Measures, Shortcut, SwapTest
from conceptlens.bundle.store import Bundle
from conceptlens.evaluation.encoding import encode_all, outcomes_of
from conceptlens.evaluation.scores import Outcomes, mean_auroc, score
from conceptlens.explain.canvas import DEFAULT_SIDE, Canvas, to_image
from conceptlens.explain.predictor import Predictor
from conceptlens.explain.whatif import Intervention, intervene
from conceptlens.images import Pixels

from .cache import Cache, Rows, to_pixels, to_tensor
from .shortcuts import Region, replace_region

_SWAPS, _SWEEPS, _REPLACED = 300, 24, 2000  # images


def measure(bundle: Bundle, cache: Cache, split: str, regions: Sequence[Region]) -> Measures:
    predictor, rows, manifest = Predictor(bundle, "export"), cache.rows(split), bundle.manifest
    batch = encode_all(predictor, cache.chunks(rows))
    outcomes = outcomes_of(predictor, batch, cache.targets[rows], cache.groups[rows])
    correlations = np.abs(within_label_correlation(batch["code"], outcomes.targets))
    np.fill_diagonal(correlations, 0)
    swept = [
        Canvas(predictor, _image(each)) for each in cache.pixels[cache.rows(split, most=_SWEEPS)]
    ]
    agreed = [
        max(result.picture_score.probabilities.items(), key=lambda item: item[1])[0] == wanted
        for wanted, result in swaps(predictor, cache.pixels[cache.rows(split, most=_SWAPS)])
    ]
    return Measures(
        split=split,
        scores=score(outcomes, manifest.labels, manifest.task),
        calibration_images=manifest.metrics.calibration_images,
        concepts=tuple(
            _concept_quality(predictor, swept, concept, float(row.max()))
            for concept, row in zip(predictor.space.ids, correlations, strict=True)
        ),
        swap_test=SwapTest(pairs=len(agreed), own_encoder=np.mean(agreed)) if agreed else None,
        shortcuts=tuple(
            reliance(predictor, cache, cache.rows(split, most=_REPLACED), region)
            for region in regions
        ),
    )


def _image(pixels: Pixels) -> Image.Image:
    return to_image(pixels / 255)


def within_label_correlation(codes: Floats, targets: Floats) -> Floats:
    """Pooled over the labels: the correlation that is left when the labels' effect is removed."""
    design = np.column_stack([np.nan_to_num(targets), np.ones(len(targets))])
    residual = codes - design @ np.linalg.lstsq(design, codes, rcond=None)[0]
    unit = residual / (np.linalg.norm(residual, axis=0) + 1e-9)
    return unit.T @ unit


def _partners(kinds: Floats) -> Iterator[tuple[int, int]]:
    """For each row, a random row that differs from it."""
    random = np.random.default_rng(0)
    for row, kind in enumerate(kinds):
        if len(others := np.flatnonzero((kinds != kind).any(1))):
            yield row, int(random.choice(others))


def swaps(predictor: Predictor, pixels: Pixels) -> Iterator[tuple[str, Intervention]]:
    """The swap test: each image redrawn with the concepts of one that has another top label.

    Gives that label, and the result as `/intervene?caption=false` delivers it.
    """
    codes, space = encode_all(predictor, [pixels])["code"], predictor.space
    top = predictor.score(codes)["logits"].argmax(1)
    for row, donor in _partners(top[:, None]):
        values = dict(zip(space.ids, space.values(codes[donor]), strict=True))
        result = intervene(predictor, _image(pixels[row]), values, DEFAULT_SIDE, caption=False)
        yield predictor.labels[top[donor]], result


def _concept_quality(
    predictor: Predictor, canvases: Sequence[Canvas], concept: str, correlation: float
) -> ConceptQuality:
    visible, followed = [], []
    for canvas in canvases:
        sweep = predictor.space.sweep(canvas.encoding, concept, 2, "population")
        ends = [predictor.read(canvas.edited(each)).pixels for each in canvas.changes(sweep.codes)]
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


def reliance(predictor: Predictor, cache: Cache, rows: Rows, region: Region) -> Shortcut:
    donors = rows.copy()
    for row, donor in _partners(np.nan_to_num(cache.targets[rows])):
        donors[row] = rows[donor]
    replaced = (
        to_pixels(replace_region(to_tensor(own), to_tensor(other), region))
        for own, other in zip(cache.chunks(rows), cache.chunks(donors), strict=True)
    )
    before, after = (
        outcomes_of(predictor, encode_all(predictor, each), cache.targets[rows], cache.groups[rows])
        for each in (cache.chunks(rows), replaced)
    )
    exclusive, changed = predictor.manifest.task == "exclusive", before.decisions != after.decisions

    def quality(outcomes: Outcomes) -> float | None:
        if exclusive:
            return float(outcomes.targets[outcomes.decisions].mean())
        return mean_auroc(outcomes.targets, outcomes.probabilities)

    return Shortcut(
        region=region,
        changed=float((changed.any(1) if exclusive else changed).mean()),
        score_before=quality(before),
        score_after=quality(after),
    )
