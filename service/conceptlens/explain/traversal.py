"""Traversals: one concept swept while everything else stays."""

from dataclasses import dataclass
from typing import get_args

from PIL import Image

from ..choices import DEFAULT_SIDE, Span, View
from ..errors import InvalidRequest, TooLarge, Unsupported
from ..images import ImageInput
from ..limits import MAX_STEPS, MAX_TRAVERSAL_PIXELS, MIN_STEPS
from ..runtime.model import Model
from .canvas import Canvas, check_side

_SIDE_OF_MANY = 160  # when several concepts share a sheet


@dataclass(frozen=True)
class Step:
    value: float
    probabilities: dict[str, float]
    image: Image.Image


@dataclass(frozen=True)
class DrawnSweep:
    id: str
    current: float
    """The image's own value."""
    steps: list[Step]
    followed: float | None
    """The share of the sweep that the encoder finds in its pictures. None for a style latent."""


def _check_options(steps: int, span: str, view: str, side: int) -> None:
    check_side(side)
    if not MIN_STEPS <= steps <= MAX_STEPS:
        raise InvalidRequest(f"steps must be from {MIN_STEPS} to {MAX_STEPS}.")
    for name, value, choices in (("span", span, get_args(Span)), ("view", view, get_args(View))):
        if value not in choices:
            raise InvalidRequest(f"{name} must be one of {', '.join(choices)}.")


def draw_sweeps(
    model: Model,
    image: ImageInput,
    concept: str | None,
    steps: int,
    span: Span,
    view: View,
    side: int | None,
) -> tuple[Canvas, list[DrawnSweep]]:
    """The image, and a sweep of one concept or of each."""
    if not model.can("traverse"):
        raise Unsupported("This model draws no pictures. Its what-ifs give the numbers.")
    ids = model.concepts.sweep_ids(concept)
    if side is None:
        side = DEFAULT_SIDE if len(ids) == 1 else _SIDE_OF_MANY
    _check_options(steps, span, view, side)
    frames = sum(model.concepts.sweep_length(id, steps) for id in ids)
    if frames * max(side, model.manifest.preprocessing.size) ** 2 > MAX_TRAVERSAL_PIXELS:
        raise TooLarge(
            f"The frames would have over {MAX_TRAVERSAL_PIXELS:,} pixels."
            " Ask for one concept, fewer steps or a smaller size."
        )
    canvas = Canvas(model, image, side)
    return canvas, [_draw_sweep(model, canvas, id, steps, span, view) for id in ids]


def _draw_sweep(
    model: Model, canvas: Canvas, id: str, steps: int, span: Span, view: View
) -> DrawnSweep:
    sweep = model.concepts.sweep(canvas.encoding, id, steps, span)
    images = canvas.draw(sweep.variants, view)
    probabilities = model.classifier.classify(sweep.variants.code).probabilities.tolist()
    drawn = [
        Step(value, dict(zip(model.classifier.labels, row, strict=True)), image)
        for value, row, image in zip(sweep.values, probabilities, images, strict=True)
    ]
    if id not in model.concepts.ids:
        return DrawnSweep(id, sweep.current, drawn, followed=None)

    asked = sweep.variants.code[[0, -1]]
    if view == "change":  # those frames are maps
        images = canvas.draw(canvas.encoding.with_codes(asked))
    found = model.encode([model.read(images[0]), model.read(images[-1])]).code
    followed = model.concepts.followed(model.concepts.index(id), asked, found)
    return DrawnSweep(id, sweep.current, drawn, followed)
