"""What-ifs: concepts set by hand, and the least change that gives another answer."""

import base64
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image
from pydantic import PrivateAttr

from ..choices import DEFAULT_MARGIN
from ..concepts.least_change import least_change
from ..drawing.canvas import Canvas, Drawable, canvas_of
from ..drawing.layout import Line, Pictured, Sheet, Strip, Tile, captioned, to_png
from ..errors import InvalidRequest, Unsupported
from ..limits import LEAST_MARGIN, MAX_MARGIN
from ..runtime.assessment import about_the_image
from ..runtime.model import Model
from ..runtime.results import Notice, Prediction
from ..util.arrays import Floats
from ..util.schema import Result, where_it_applies
from .settings import Value, propagated, set_values


class Change(Result):
    id: str
    name: str
    before: int | float | str
    after: int | float | str


@dataclass(frozen=True)
class WhatIf:
    """What follows from giving one image another code."""

    prediction: Prediction
    changes: list[Change]
    image: Image.Image | None
    """None if the model can't draw the change."""
    rescored: Prediction | None
    """What the model says when it is given that picture as a new image."""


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


def least_change_for(
    model: Model, code: Floats, label: str, present: bool, margin: float = DEFAULT_MARGIN
) -> Floats | None:
    """The nearest code that gives or removes the label, or None if training supports none."""
    if not LEAST_MARGIN <= margin <= MAX_MARGIN:
        raise InvalidRequest(f"margin must be from {LEAST_MARGIN} to {MAX_MARGIN} logits.")
    candidates = []
    code = model.concepts.vocabulary.for_the_head(code)
    for goal in _goals(model, code, model.classifier.index(label), present):
        nearest = least_change(model.concepts, code, goal.directions, margin - goal.lead)
        if nearest is not None:
            candidates.append(nearest)
    return min(candidates, key=lambda each: float(np.abs(each - code).sum()), default=None)


def _changes(model: Model, prediction: Prediction, before: Floats, after: Floats) -> list[Change]:
    concepts, changes = model.concepts, []
    for index, pair in enumerate(zip(concepts.values(before), concepts.values(after), strict=True)):
        old, new = (concepts.shown_value(index, value) for value in pair)
        if old != new:
            concept = prediction.concepts[index]
            changes.append(Change(id=concept.id, name=concept.name, before=old, after=new))
    return changes


def what_if(model: Model, canvas: Canvas, code: Floats) -> WhatIf:
    variants = canvas.encoding.with_codes(code[None])
    prediction = model.explain(variants, [canvas.prepared])[0]
    changes = _changes(model, prediction, canvas.encoding.code, code)
    drawable = model.painter.concepts if model.painter and model.can("traverse") else None
    if drawable is None or not drawable.issuperset(change.id for change in changes):
        return WhatIf(prediction, changes, image=None, rescored=None)
    image = canvas.draw(variants)[0]
    return WhatIf(prediction, changes, image, rescored=model.predict([model.read(image)])[0])


_DISAGREES = Notice(
    code="picture_disagrees",
    message="Given the drawn picture, the model predicts something else than for the concepts.",
)


class PictureScore(Result):
    """What the model says when it is given the drawn picture as a new image."""

    predicted: list[str]
    probabilities: dict[str, float]


class Intervention(Prediction, Pictured):
    """The prediction for the changed concepts."""

    changes: list[Change]
    propagated: list[Change] | None = where_it_applies()
    """With `propagate`: the values that the model moved to suit the given ones. No person's."""
    picture_score: PictureScore | None
    """None if the model can't draw the change."""
    image_png: str | None = where_it_applies()
    """If it was asked for: the changed image, as a PNG file in base64."""
    _image: Image.Image | None = PrivateAttr()

    def _with_png(self) -> Self:
        if self._image is None:
            return self
        png = to_png(captioned(self._image, self._sheet.caption))
        return self.model_copy(update={"image_png": base64.b64encode(png).decode()})

    def _repr_html_(self) -> None:  # type: ignore[override]
        """So that a notebook shows the picture."""

    def picture(self) -> Image.Image:
        """Before and after, with their scores. With `caption=False`, the changed image alone."""
        if self._sheet.caption or self._image is None:
            return super().picture()
        return captioned(self._image, caption=False)


class Counterfactual(Intervention):
    label: str
    present: bool
    found: bool
    """False if no change within the training range is enough. Nothing is changed then."""
    margin: float
    """In logits: how far the change had to clear the decision."""


def intervene(
    model: Model,
    image: Drawable,
    values: Mapping[str, Value],
    size: int,
    caption: bool,
    propagate: bool = False,
) -> Intervention:
    canvas = canvas_of(model, image, size)
    given, warnings = set_values(model, canvas.encoding.code, values)
    code = propagated(model, canvas.encoding.code, given, values) if propagate else given
    outcome = what_if(model, canvas, code)
    fields = _fields(outcome, warnings)
    if propagate:
        fields["changes"] = _changes(model, outcome.prediction, canvas.encoding.code, given)
        fields["propagated"] = _changes(model, outcome.prediction, given, code)
    result = Intervention(**fields)
    result._image = outcome.image
    strip = _strip("What if", canvas, outcome, goal=None)
    result._sheet = Sheet([strip], _notes(model, result), caption)
    return result


def counterfactual(
    model: Model,
    image: Drawable,
    label: str,
    present: bool,
    size: int,
    caption: bool,
    margin: float = DEFAULT_MARGIN,
) -> Counterfactual:
    wanted = model.manifest.labels[model.classifier.index(label)]  # before the image is read
    if not wanted.reported and model.manifest.task == "multilabel":
        raise Unsupported(f"{label} isn't reported, so no change gives it or removes it.")
    canvas = canvas_of(model, image, size)
    own = canvas.encoding.code
    if model.concepts.vocabulary.found_nothing(own[None])[0]:
        raise InvalidRequest(
            "The model finds nothing to describe here, so no value can be changed."
        )
    goal = f"{'gives' if present else 'removes'} {label}"
    warnings = []
    already = (label in canvas.prediction.predicted) == present
    code = own if already else least_change_for(model, own, label, present, margin)
    if already:
        title = f"{label} is already predicted" if present else f"{label} is not predicted"
    elif code is None:
        title = f"No change within the training range {goal}"
        warnings.append(Notice(code="no_counterfactual", message=f"{title}."))
    else:
        title = f"The least change that {goal}, by a margin of {margin:g} in the logit"
    outcome = what_if(model, canvas, own if code is None else code)
    result = Counterfactual(
        **_fields(outcome, warnings),
        label=label,
        present=present,
        found=code is not None,
        margin=margin,
    )
    result._image = outcome.image
    result._sheet = Sheet([_strip(title, canvas, outcome, label)], _notes(model, result), caption)
    return result


def _probabilities(prediction: Prediction) -> dict[str, float]:
    return {label.name: label.probability for label in prediction.labels}


def _fields(outcome: WhatIf, further_warnings: list[Notice]) -> dict[str, Any]:
    """Those of an `Intervention`."""
    warnings = outcome.prediction.warnings + further_warnings
    score = None
    if rescored := outcome.rescored:
        score = PictureScore(predicted=rescored.predicted, probabilities=_probabilities(rescored))
        if set(rescored.predicted) != set(outcome.prediction.predicted):
            warnings.append(_DISAGREES)
    return {
        **dict(outcome.prediction),
        "warnings": warnings,
        "changes": outcome.changes,
        "picture_score": score,
    }


def _strip(title: str, canvas: Canvas, outcome: WhatIf, goal: str | None) -> Strip:
    """Shows the label that was asked for, and each that leads before, after or in the picture."""
    before = canvas.prediction
    leading = {goal}
    for prediction in (before, outcome.prediction, outcome.rescored):
        if prediction and prediction.labels:
            leading.add(prediction.labels[0].name)
    shown = [label for label in before.labels if label.name in leading]

    def scores(heading: str, prediction: Prediction) -> list[Line]:
        probabilities = _probabilities(prediction)
        bars = [Line(each.name, probabilities[each.name], each.reliable) for each in shown]
        return [Line(heading), *bars]

    own = scores("input", before)
    changed = scores("with the concepts changed", outcome.prediction)
    if outcome.image is None or outcome.rescored is None:
        same = Tile(canvas.original, [*changed, Line("the image isn't redrawn")])
        return Strip(title, [Tile(canvas.original, own), same])
    rescored = scores("this picture, scored anew", outcome.rescored)
    return Strip(title, [Tile(canvas.original, own), Tile(outcome.image, changed + rescored)])


def _notes(model: Model, result: Intervention) -> list[str]:
    notes = []
    for change in [*result.changes, *(result.propagated or ())]:
        before, after = (
            each if isinstance(each, str) else model.names.value_text(change.id, each)
            for each in (change.before, change.after)
        )
        how = "" if change in result.changes else ", moved by the model"
        notes.append(f"{model.names.title(change.id)}, from {before or 'none'} to {after}{how}")
    return notes + [warning.message for warning in about_the_image(result.warnings)]
