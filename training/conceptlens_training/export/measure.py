"""The model card's figures, measured through the bundle as it will be served."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from conceptlens.bundle.measures import LabChange, Measures, Shortcut
from conceptlens.evaluation.encoding import encode_all
from conceptlens.evaluation.scores import Outcomes, mean_auroc, score
from conceptlens.images import Pixels
from conceptlens.runtime.model import Model

from ..data.cache import Cache, Rows, to_pixels
from ..data.labs import Change, lab_changes
from ..data.shortcuts import Region, partners, replace_region

_MOST_REPLACED = 2000  # images
_MOST_CHANGED = 250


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
    update: dict[str, object] = {
        "calibration_images": manifest.metrics.calibration_images,
        "out_of_fold_images": manifest.metrics.out_of_fold_images,
    }
    if figures.scores:  # they are from folds, and this model has seen every image
        return figures.model_copy(update=update)
    update["split"] = split
    if len(rows):
        outcomes = _outcomes(model, cache, rows, cache.chunks(rows))
        sample = rows[:: 1 + len(rows) // _MOST_REPLACED]
        update["scores"] = score(outcomes, manifest.labels, manifest.task)
        update["shortcuts"] = tuple(reliance(model, cache, sample, each) for each in regions)
        some = rows[:: math.ceil(len(rows) / _MOST_CHANGED)]
        update["lab_changes"] = tuple(_under_lab_changes(model, cache, some))
    return figures.model_copy(update=update)


def _quality(model: Model, outcomes: Outcomes) -> float | None:
    if model.manifest.task == "exclusive":
        return float(outcomes.targets[outcomes.decisions].mean())
    return mean_auroc(outcomes.targets, outcomes.probabilities)


def _under_lab_changes(model: Model, cache: Cache, rows: Rows) -> Iterator[LabChange]:
    """Each change alone, with an amount of 1."""
    unchanged: dict[str, Change] = {"none": lambda images, amount: images}
    for name, change in (unchanged | lab_changes(cache.pixels.shape[3])).items():
        torch.manual_seed(0)
        batches = cache.batches(rows, size=16)
        changed = (to_pixels(change(images, torch.ones(len(images)))) for images in batches)
        outcomes = _outcomes(model, cache, rows, changed)
        yield LabChange(
            name=name,
            images=len(rows),
            score=_quality(model, outcomes),
            unfamiliar=float(1 - outcomes.familiar.mean()),
        )


def reliance(model: Model, cache: Cache, rows: Rows, region: Region) -> Shortcut:
    """What changes when each image gets that region from an image with other labels."""
    donors = rows.copy()
    for row, donor in partners(np.nan_to_num(cache.targets[rows])):
        donors[row] = rows[donor]
    replaced = (
        to_pixels(replace_region(own, other, region))
        for own, other in zip(
            cache.batches(rows, size=16), cache.batches(donors, size=16), strict=True
        )
    )
    before = _outcomes(model, cache, rows, cache.chunks(rows))
    after = _outcomes(model, cache, rows, replaced)
    exclusive = model.manifest.task == "exclusive"
    changed = before.decisions != after.decisions
    return Shortcut(
        region=region,
        changed=float((changed.any(1) if exclusive else changed).mean()),
        score_before=_quality(model, before),
        score_after=_quality(model, after),
    )
