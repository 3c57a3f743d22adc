"""The model card's figures, measured through the bundle as it will be served."""

from collections.abc import Iterable, Sequence

import numpy as np

from conceptlens.bundle.measures import Measures, Shortcut
from conceptlens.evaluation.encoding import encode_all
from conceptlens.evaluation.scores import Outcomes, mean_auroc, score
from conceptlens.images import Pixels
from conceptlens.runtime.model import Model

from ..data.cache import Cache, Rows, to_pixels
from ..data.shortcuts import Region, partners, replace_region

_MOST_REPLACED = 2000  # images


def _outcomes(model: Model, cache: Cache, rows: Rows, chunks: Iterable[Pixels]) -> Outcomes:
    encoded = encode_all(model, chunks)
    return encoded.outcomes(model, cache.targets[rows], cache.groups[rows], cache.weights(rows))


def with_scores(
    figures: Measures, model: Model, cache: Cache, split: str, regions: Sequence[Region]
) -> Measures:
    """Adds what every model with labels is measured by."""
    manifest = model.manifest
    rows = cache.labelled(split)
    rows = rows[cache.fair(rows)]
    update: dict[str, object] = {"split": split}
    if len(rows):
        outcomes = _outcomes(model, cache, rows, cache.chunks(rows))
        sample = rows[:: 1 + len(rows) // _MOST_REPLACED]
        update["scores"] = score(outcomes, manifest.labels, manifest.task)
        update["calibration_images"] = manifest.metrics.calibration_images
        update["out_of_fold_images"] = manifest.metrics.out_of_fold_images
        update["shortcuts"] = tuple(reliance(model, cache, sample, each) for each in regions)
    return figures.model_copy(update=update)


def reliance(model: Model, cache: Cache, rows: Rows, region: Region) -> Shortcut:
    """What changes when each image gets that region from an image with other labels."""
    donors = rows.copy()
    for row, donor in partners(np.nan_to_num(cache.targets[rows])):
        donors[row] = rows[donor]
    replaced = (
        to_pixels(replace_region(own, other, region))
        for own, other in zip(cache.batches(rows), cache.batches(donors), strict=True)
    )
    before = _outcomes(model, cache, rows, cache.chunks(rows))
    after = _outcomes(model, cache, rows, replaced)
    exclusive = model.manifest.task == "exclusive"
    changed = before.decisions != after.decisions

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
