"""What-ifs: concepts set by hand, and the least change that gives another answer."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..arrays import Floats
from ..choices import DEFAULT_MARGIN
from ..errors import InvalidRequest
from ..limits import LEAST_MARGIN, MAX_MARGIN
from ..runtime.model import Model
from ..runtime.results import Notice, Prediction
from ..schema import Result
from .canvas import Canvas


class Change(Result):
    id: str
    name: str
    before: int | float
    after: int | float


@dataclass(frozen=True)
class WhatIf:
    """What follows from giving one image another code."""

    prediction: Prediction
    changes: list[Change]
    image: Image.Image | None
    """None if the model draws no pictures."""
    rescored: Prediction | None
    """What the model says when it is given that picture as a new image."""


def parse_values(text: str) -> dict[str, float]:
    """Reads concepts with their values, written as `c0:1.5,c3:-2`."""
    values: dict[str, float] = {}
    for part in text.split(","):
        concept, _, number = (piece.strip() for piece in part.partition(":"))
        if concept in values:
            raise InvalidRequest(f"{concept!r} is set twice.")
        try:
            values[concept] = float(number)
        except ValueError:
            raise InvalidRequest(f"{part!r} isn't concept:number, as in c0:1.5,c3:-2.") from None
    return values


def set_values(
    model: Model, code: Floats, values: Mapping[str, float]
) -> tuple[Floats, list[Notice]]:
    """The code with those concepts set, and a warning for each value that had to be limited."""
    warnings = []
    for concept, value in values.items():
        if not math.isfinite(value):
            raise InvalidRequest(f"The value for {concept} must be a finite number.")
        index = model.concepts.index(concept)
        code = model.concepts.with_value(code, index, value)
        used = model.concepts.values(code)[index]
        if abs(used - value) > 1e-5:
            message = f"{concept} was set to {used:.2f}, the end of its training range."
            warnings.append(Notice(code="outside_training_range", message=message))
    return code, warnings


@dataclass(frozen=True)
class _Goal:
    """One way to succeed: lead by the margin in each of several differences of logits."""

    directions: Floats
    """(differences, inputs): how each depends on the code."""
    lead: Floats
    """Each difference now."""


def _goals(model: Model, code: Floats, index: int, present: bool) -> list[_Goal]:
    head = model.classifier.head
    weights, logits = head.weights, head.logits(code)
    threshold = model.manifest.labels[index].threshold
    if threshold is not None:
        threshold = min(max(threshold, 1e-12), 1 - 1e-12)
        lead = logits[[index]] - math.log(threshold / (1 - threshold))
        sign = 1 if present else -1
        return [_Goal(sign * weights[[index]], sign * lead)]
    others = [other for other in range(len(logits)) if other != index]
    if present:  # it must beat every other class
        return [_Goal(weights[index] - weights[others], logits[index] - logits[others])]
    # Any other class may beat it.
    return [_Goal(weights[[k]] - weights[index], logits[[k]] - logits[index]) for k in others]


def least_change(
    model: Model, code: Floats, label: str, present: bool, margin: float = DEFAULT_MARGIN
) -> Floats | None:
    """The nearest code that gives or removes the label, or None if training supports none."""
    if not LEAST_MARGIN <= margin <= MAX_MARGIN:
        raise InvalidRequest(f"margin must be from {LEAST_MARGIN} to {MAX_MARGIN} logits.")
    candidates = []
    for goal in _goals(model, code, model.classifier.index(label), present):
        nearest = model.concepts.nearest(code, goal.directions, margin - goal.lead)
        if nearest is not None:
            candidates.append(nearest)
    return min(candidates, key=lambda each: float(np.abs(each - code).sum()), default=None)


def what_if(model: Model, canvas: Canvas, code: Floats) -> WhatIf:
    variants = canvas.encoding.with_codes(code[None])
    prediction = model.explain(variants, [canvas.case])[0]
    before = model.concepts.values(canvas.encoding.code)
    after = model.concepts.values(code)
    changes = [
        Change(id=concept.id, name=concept.name, before=old, after=new)
        for concept, old, new in zip(prediction.concepts, before, after, strict=True)
        if old != new
    ]
    if not model.can("traverse"):
        return WhatIf(prediction, changes, image=None, rescored=None)
    image = canvas.draw(variants)[0]
    return WhatIf(prediction, changes, image, rescored=model.predict([model.read(image)])[0])
