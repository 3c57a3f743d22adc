"""The model card's figures, measured through the bundle as it will be served."""

from collections.abc import Iterator, Sequence

import numpy as np

from conceptlens.bundle.graphs import Floats
from conceptlens.bundle.measures import Measures, Shortcut
from conceptlens.evaluation.encoding import encode_all, outcomes_of
from conceptlens.evaluation.scores import Outcomes, mean_auroc, score
from conceptlens.explain.predictor import Predictor

from .cache import Cache, Rows, to_pixels, to_tensor
from .shortcuts import Region, replace_region

_REPLACED = 2000  # images


def with_scores(
    figures: Measures, predictor: Predictor, cache: Cache, split: str, regions: Sequence[Region]
) -> Measures:
    """Adds what every model with labels is measured by."""
    manifest, rows = predictor.manifest, cache.labelled(split)
    update: dict[str, object] = {"split": split}
    if len(rows):
        batch = encode_all(predictor, cache.chunks(rows))
        outcomes = outcomes_of(predictor, batch, cache.targets[rows], cache.groups[rows])
        sample = rows[:: 1 + len(rows) // _REPLACED]
        update["scores"] = score(outcomes, manifest.labels, manifest.task)
        update["calibration_images"] = manifest.metrics.calibration_images
        update["shortcuts"] = tuple(reliance(predictor, cache, sample, each) for each in regions)
    return figures.model_copy(update=update)


def partners(kinds: Floats) -> Iterator[tuple[int, int]]:
    """For each row, a random row that differs from it."""
    random = np.random.default_rng(0)
    for row, kind in enumerate(kinds):
        if len(others := np.flatnonzero((kinds != kind).any(1))):
            yield row, int(random.choice(others))


def reliance(predictor: Predictor, cache: Cache, rows: Rows, region: Region) -> Shortcut:
    donors = rows.copy()
    for row, donor in partners(np.nan_to_num(cache.targets[rows])):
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
