"""Says before a training what its data will support."""

from collections.abc import Sequence

import numpy as np

from conceptlens.evaluation.calibration import LEAST_POSITIVES

from .data.cache import Cache, Rows

_NAMED = 5
_FEW_TO_MEASURE = 200


def _listed(labels: Sequence[str], counts: Rows) -> str:
    short = np.flatnonzero(counts < LEAST_POSITIVES)
    text = ", ".join(f"{labels[index]} ({counts[index]})" for index in short[:_NAMED])
    return f"{text} and {len(short) - _NAMED} more" if len(short) > _NAMED else text


def what_the_data_supports(labels: Sequence[str], cache: Cache, calibration: Rows) -> list[str]:
    """Notes for the user. `calibration` are the images that export will calibrate on."""
    notes = []
    validation = cache.labelled("val")
    if out_of_fold := len(calibration) - len(validation):
        notes.append(
            f"Some labels have fewer than {LEAST_POSITIVES} validation images, so the model will"
            f" also be calibrated on {out_of_fold:,} training images, each predicted out of fold."
        )
    counts = (cache.targets[calibration] == 1).sum(0)
    if counts.min() < LEAST_POSITIVES:
        advice = "Add images of them."
        if not out_of_fold:
            advice = "Add images, raise split.val, or train parts, which needs fewer."
        notes.append(
            f"These labels will be marked unreliable, with fewer than {LEAST_POSITIVES} images to"
            f" calibrate on: {_listed(labels, counts)}. {advice}"
        )
    measured = len(cache.labelled("test")) or len(validation)
    if measured < _FEW_TO_MEASURE:
        # The half-width of a 95% interval, for an accuracy near 0.9.
        points = 100 * 1.96 * (0.09 / measured) ** 0.5
        notes.append(
            f"The card's figures will rest on {measured} images, so an accuracy is known only to"
            f" about {points:.0f} points either way."
        )
    return notes
