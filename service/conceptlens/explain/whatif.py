"""What-ifs: concepts set by hand, and the least change that gives another answer."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from PIL import Image
from pydantic import PrivateAttr

from ..bundle.graphs import Floats
from ..errors import InvalidRequest
from ..images import ImageInput
from .canvas import Canvas
from .predictor import Predictor
from .results import Notice, Prediction, Result, about_the_image
from .sheets import Line, Pictured, Row, Tile, captioned

MARGIN = 1.0
"""In logits: how far a counterfactual must clear the decision."""


class Change(Result):
    id: str
    name: str
    before: int | float
    after: int | float


class PictureScore(Result):
    """What the model says when it is given the drawn picture as a new image."""

    predicted: list[str]
    probabilities: dict[str, float]


class Intervention(Prediction, Pictured):
    """The prediction for the changed concepts."""

    changes: list[Change]
    picture_score: PictureScore
    _image: Image.Image = PrivateAttr()

    def picture(self) -> Image.Image:
        """Before and after, with their scores. With `caption=False`, the changed image alone."""
        if self._caption:
            return super().picture()
        return captioned(self._image, caption=False)


class Counterfactual(Intervention):
    label: str
    present: bool
    found: bool
    """False if no change within the training range is enough. Nothing is changed then."""


WhatIf = TypeVar("WhatIf", bound=Intervention)


def parse_values(text: str) -> dict[str, float]:
    """`c0:1.5,c3:-2`"""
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


def intervene(
    predictor: Predictor, image: ImageInput, values: Mapping[str, float], size: int, caption: bool
) -> Intervention:
    space, canvas = predictor.space, Canvas(predictor, image, size)
    code, notices = canvas.encoding["code"], []
    for concept, value in values.items():
        if not math.isfinite(value):
            raise InvalidRequest(f"The value for {concept} must be a finite number.")
        index = space.index(concept)
        code = space.with_value(code, index, value)
        if abs((used := space.values(code)[index]) - value) > 1e-5:
            message = f"{concept} was set to {used:.2f}, the end of its training range."
            notices.append(Notice(code="outside_training_range", message=message))
    return _result(Intervention, predictor, canvas, code, "What if", notices, caption)


def counterfactual(
    predictor: Predictor, image: ImageInput, label: str, present: bool, size: int, caption: bool
) -> Counterfactual:
    index, canvas = predictor.label_index(label), Canvas(predictor, image, size)
    own = canvas.encoding["code"]
    already = (label in canvas.prediction.predicted) == present
    code = own if already else _least_change(predictor, own, index, present)
    goal = f"{'gives' if present else 'removes'} {label}"
    title, notices = f"The least change that {goal}", []
    if code is None:
        title = f"No change within the training range {goal}"
        notices = [Notice(code="no_counterfactual", message=f"{title}.")]
    elif already:
        title = f"{label} is {'already' if present else 'not'} predicted"
    fields = {"label": label, "present": present, "found": code is not None}
    code = own if code is None else code
    return _result(Counterfactual, predictor, canvas, code, title, notices, caption, **fields)


def _least_change(predictor: Predictor, code: Floats, index: int, present: bool) -> Floats | None:
    weights, logits = predictor.weights, predictor.score(code[None])["logits"][0]
    threshold = predictor.manifest.labels[index].threshold
    others = [other for other in range(len(logits)) if other != index]
    # Each way to succeed: the directions in which to gain, and how far ahead the code already is.
    if threshold is not None:
        sign, threshold = 1 if present else -1, min(max(threshold, 1e-12), 1 - 1e-12)
        lead = logits[[index]] - math.log(threshold / (1 - threshold))
        ways = [(sign * weights[[index]], sign * lead)]
    elif present:
        ways = [(weights[index] - weights[others], logits[index] - logits[others])]
    else:
        ways = [(weights[[k]] - weights[index], logits[[k]] - logits[index]) for k in others]
    codes = [predictor.space.nearest(code, directions, MARGIN - lead) for directions, lead in ways]
    found = [each for each in codes if each is not None]
    return min(found, key=lambda each: float(np.abs(each - code).sum()), default=None)


def _result(
    kind: type[WhatIf],
    predictor: Predictor,
    canvas: Canvas,
    code: Floats,
    title: str,
    notices: list[Notice],
    caption: bool,
    **fields: Any,
) -> WhatIf:
    space, before = predictor.space, canvas.prediction
    batch = {name: array[None] for name, array in {**canvas.encoding, "code": code}.items()}
    after = predictor.explain(batch, [canvas.case.header])[0]
    changes = [
        Change(id=concept.id, name=concept.name, before=old, after=new)
        for concept, old, new in zip(
            before.concepts, space.values(canvas.encoding["code"]), space.values(code), strict=True
        )
        if old != new
    ]
    image = canvas.draw(code[None])[0]
    seen = predictor.predict([predictor.read(image)])[0]
    if set(seen.predicted) != set(after.predicted):
        message = (
            "Given the drawn picture, the model predicts something else than for the concepts."
        )
        notices = [*notices, Notice(code="picture_disagrees", message=message)]
    result = kind(
        **{**dict(after), "warnings": after.warnings + notices},
        changes=changes,
        picture_score=PictureScore(predicted=seen.predicted, probabilities=_by_name(seen)),
        **fields,
    )

    leading = [
        fields.get("label"),
        *(top.name for each in (before, after, seen) for top in each.labels[:1]),
    ]
    shown = [label for label in before.labels if label.name in leading]

    def scores(heading: str, prediction: Prediction) -> list[Line]:
        probabilities = _by_name(prediction)
        bars = [Line(each.name, probabilities[each.name], each.reliable) for each in shown]
        return [Line(heading), *bars]

    altered = scores("with the concepts changed", after) + scores("this picture, scored anew", seen)
    row = Row(title, [Tile(canvas.original, scores("input", before)), Tile(image, altered)])
    notes = [
        *(
            f"{predictor.concept_title(c.id)}, from {predictor.value_text(c.id, c.before)}"
            f" to {predictor.value_text(c.id, c.after)}"
            for c in changes
        ),
        *(each.message for each in about_the_image(result.warnings)),
    ]
    result._image = image
    return result._drawn_as([row], notes, caption)


def _by_name(prediction: Prediction) -> dict[str, float]:
    return {label.name: label.probability for label in prediction.labels}
