"""Evidence maps: the exact split of an activation or a logit over the image's regions."""

import numpy as np
from PIL import Image

from ..bundle.graphs import Floats
from ..errors import InvalidRequest, Unsupported
from ..images import ImageInput
from .canvas import Canvas
from .predictor import Predictor
from .results import ModelId, Notice, about_the_image, where_it_applies
from .sheets import Line, Pictured, Row, Tile

_LEAST_FULL_COLOUR = 0.05  # so that a map with next to nothing on it looks that way


class EvidenceMap(Pictured):
    model: ModelId
    concept: str | None = where_it_applies()
    label: str | None = where_it_applies()
    value: float
    """The activation or the logit. Equals `offset` plus the sum of `cells`."""
    offset: float
    cells: list[list[float]]
    """Rows from the top, over the whole image. Each is relative to the training mean there."""
    warnings: list[Notice]


def can_locate(predictor: Predictor) -> bool:
    return "cells" in predictor.blank and predictor.blank["cells"].shape[1] > 1


def label_cells(predictor: Predictor, canvas: Canvas, label: str) -> Floats:
    return np.tensordot(
        predictor.weights[predictor.label_index(label)], canvas.encoding["cells"], 1
    )


def overlay(canvas: Canvas, cells: Floats) -> tuple[Image.Image, float]:
    """The map over the image, and the value that gets the full colour."""
    full = max(float(np.abs(cells).max()), _LEAST_FULL_COLOUR)
    return canvas.overlaid(cells / full), full


def locate(
    predictor: Predictor,
    image: ImageInput,
    concept: str | None,
    label: str | None,
    size: int,
    caption: bool,
) -> EvidenceMap:
    if not can_locate(predictor):
        raise Unsupported("This model's concepts aren't sums over regions, so it has no maps.")
    if concept and label:
        raise InvalidRequest("Give a concept or a label, not both.")
    canvas = Canvas(predictor, image, size)
    prediction, by_concept = canvas.prediction, canvas.encoding["cells"]
    if concept:
        index = predictor.space.index(concept)
        cells, offset, value = by_concept[index], 0.0, prediction.concepts[index].activation
        title, quantity, lines = predictor.concept_title(concept), "activation", []
    else:
        label = label or prediction.labels[0].name
        cells = label_cells(predictor, canvas, label)
        result = next(each for each in prediction.labels if each.name == label)
        offset, value = result.baseline, result.logit
        title, quantity, lines = label, "logit", [Line(label, result.probability, result.reliable)]

    warnings = about_the_image(prediction.warnings)
    evidence = EvidenceMap(
        model=predictor.id,
        concept=concept or None,
        label=label or None,
        value=value,
        offset=offset,
        cells=cells.tolist(),
        warnings=warnings,
    )
    mapped, full = overlay(canvas, cells)
    drawn = Tile(mapped, [Line(f"{quantity} {value:+.2f}")])
    row = Row(title, [Tile(canvas.original, [Line("input"), *lines]), drawn])
    notes = [
        f"Orange regions raise the {quantity} by {cells.clip(0).sum():.2f} in all and blue ones"
        f" lower it by {-cells.clip(max=0).sum():.2f}, from the training mean of {offset:+.2f}."
        f" Full colour is {full:.2f} in one of the {cells.size} regions.",
        *(warning.message for warning in warnings),
    ]
    return evidence._drawn_as([row], notes, caption)
