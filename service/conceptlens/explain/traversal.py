"""Traversals: one concept swept while everything else stays."""

import base64
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np
from PIL import Image
from pydantic import PrivateAttr, computed_field

from ..choices import DEFAULT_SIDE, Span, View
from ..concepts.domains import Choices
from ..drawing.canvas import Canvas, check_side
from ..drawing.layout import Line, Pictured, Sheet, Strip, Tile, captioned, lay_out, to_gif, to_png
from ..errors import InvalidRequest, TooLarge
from ..images import ImageInput
from ..limits import MAX_STEPS, MAX_TRAVERSAL_PIXELS, MIN_STEPS
from ..runtime.assessment import about_the_image
from ..runtime.model import Model
from ..runtime.results import LabelResult, ModelId, Notice
from ..util.files import write_result
from ..util.schema import Result
from . import sweeps as sweeping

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
    ids = sweeping.sweep_ids(model, concept)
    if side is None:
        side = DEFAULT_SIDE if len(ids) == 1 else _SIDE_OF_MANY
    _check_options(steps, span, view, side)
    frames = sum(sweeping.sweep_length(model, id, steps) for id in ids)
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
    sweep = sweeping.sweep(model, canvas.encoding, id, steps, span)
    images = canvas.draw(sweep.variants, view)
    codes, followed = sweep.variants.code, None
    if id in model.concepts.ids:
        # A repainted part covers other parts, so such a frame is scored as the picture that it is.
        repaints = model.need_painter().repaints_regions
        scored = list(range(len(codes))) if repaints else [0, -1]
        pictures = [images[row] for row in scored]
        if view == "change":  # those frames are maps
            pictures = canvas.draw(canvas.encoding.with_codes(codes[scored]))
        found = model.encode([model.read(picture) for picture in pictures]).code
        index = model.concepts.index(id)
        followed = sweeping.followed(model, index, codes[[0, -1]], found[[0, -1]])
        codes = found if repaints else codes
    probabilities = model.classifier.classify(codes).probabilities.tolist()
    drawn = [
        Step(value, dict(zip(model.classifier.labels, row, strict=True)), image)
        for value, row, image in zip(sweep.values, probabilities, images, strict=True)
    ]
    return DrawnSweep(id, sweep.current, drawn, followed)


_GIF_COLUMNS = 4
_LEAST_FOLLOWED = 0.5
_VIEW_NOTES = {
    "image": "Each frame is the input with one {} changed.",
    "reconstruction": "Each frame is the decoder's own picture, with one {} changed.",
    "change": "Orange is where the input gets brighter, and blue is where it gets darker.",
}
_STYLE_NOTE = (
    "Style is what the decoder needs beside the concepts. The prediction doesn't read it, so it"
    " changes no probability."
)


class Frame(Result):
    value: int | float
    """The activation, for a measured concept too; or the slot."""
    probabilities: dict[str, float]
    """For a parts model, what it says of this very picture. For the others, the head's for the
    concepts as they are set in this frame."""
    _image: Image.Image = PrivateAttr()
    _caption: bool = PrivateAttr()

    def picture(self) -> Image.Image:
        return captioned(self._image, self._caption)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def png(self) -> str:
        """The frame as a PNG file, in base64."""
        return base64.b64encode(to_png(self.picture())).decode()


class ConceptTraversal(Result):
    id: str
    name: str
    value: int | float
    """The image's own."""
    frames: list[Frame]
    followed: float | None
    """The share of the sweep that the model finds again in its two end frames."""


class Traversal(Pictured):
    """Its picture has a row for each concept, beginning with the input."""

    model: ModelId
    concepts: list[ConceptTraversal]
    warnings: list[Notice]

    def gif(self) -> bytes:
        """The sweeps side by side, as an animation."""
        sheet = self._sheet
        longest = max(len(strip.tiles) for strip in sheet.strips)
        frames = [
            lay_out(_animation_step(sheet, column), sheet.notes, sheet.caption)
            for column in range(1, longest)
        ]
        return to_gif(frames)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the sheet to a .png file, or the animation to a .gif file."""
        if Path(path).suffix.lower() == ".gif":
            write_result(Path(path), self.gif())
        else:
            super().save(path)


def _animation_step(sheet: Sheet, column: int) -> list[Strip]:
    """One column of the sheet, as a grid. A lone sweep stands beside its input."""
    if len(sheet.strips) == 1:
        (strip,) = sheet.strips
        return [Strip(strip.title, [strip.tiles[0], strip.tiles[column]])]
    tiles = []
    for strip in sheet.strips:
        tile = strip.tiles[min(column, len(strip.tiles) - 1)]
        tiles.append(Tile(tile.image, [Line(strip.title), *tile.lines]))
    starts = range(0, len(tiles), _GIF_COLUMNS)
    return [Strip("", tiles[start : start + _GIF_COLUMNS]) for start in starts]


def traverse(
    model: Model,
    image: ImageInput,
    concept: str | None,
    steps: int,
    span: Span,
    view: View | None,
    size: int | None,
    caption: bool,
) -> Traversal:
    view = view or model.need_painter().usual_view
    canvas, sweeps = draw_sweeps(model, image, concept, steps, span, view, size)
    names = {each.id: each.name for each in canvas.prediction.concepts}
    concepts = [
        ConceptTraversal(
            id=sweep.id,
            name=names.get(sweep.id, sweep.id),
            value=sweep.current,
            frames=[_frame(step, caption) for step in sweep.steps],
            followed=sweep.followed,
        )
        for sweep in sweeps
    ]
    warnings = about_the_image(canvas.prediction.warnings)
    traversal = Traversal(model=model.id, concepts=concepts, warnings=warnings)
    notes = [_legend(model, sweeps, view), *(warning.message for warning in warnings)]
    traversal._sheet = Sheet([_strip(model, canvas, sweep) for sweep in sweeps], notes, caption)
    return traversal


def _frame(step: Step, caption: bool) -> Frame:
    frame = Frame(value=step.value, probabilities=step.probabilities)
    frame._image = step.image
    frame._caption = caption
    return frame


def _how_to_read(model: Model, ids: list[str]) -> Iterable[str]:
    """Return a sentence about the values of each kind of domain among those concepts."""
    sentences = []
    for id in ids:
        domain = model.concepts.domains[model.concepts.index(id)]
        if isinstance(domain, Choices):
            sentences.append("Each used slot is swapped in.")
        elif domain.can_be_absent:
            sentences.append(
                "Values are activations, with the share of the image in brackets. In the pictures,"
                " something else takes a removed part's place, and an added one covers what was"
                " there."
            )
        else:
            sentences.append("Values are in standard deviations from the training mean.")
        if model.concepts.get(id).info_fields().get("scale"):
            sentences.append("A measured concept has those in brackets, after its own units.")
    return dict.fromkeys(sentences)


def _title(model: Model, sweep: DrawnSweep) -> str:
    if sweep.id not in model.concepts.ids:
        return f"{sweep.id}: a style latent"
    texts = (
        [model.names.value_text(sweep.id, e.value, marked) for e in sweep.steps]
        for marked in (True, False)
    )
    has_marks = next(texts) != next(texts)
    return model.names.title(sweep.id) + (", with model-labelled slot names" if has_marks else "")


def _legend(model: Model, sweeps: list[DrawnSweep], view: View) -> str:
    ids = [sweep.id for sweep in sweeps if sweep.id in model.concepts.ids]
    if not ids:
        return f"{_VIEW_NOTES[view].format('style latent')} {_STYLE_NOTE}"
    sentences = [_VIEW_NOTES[view].format("concept"), *_how_to_read(model, ids)]
    if model.need_painter().repaints_regions:
        sentences.append("Bars are what the model says when it is given that picture.")
    elif model.classifier.labels:
        sentences.append("Bars are the probabilities for those values.")
    return " ".join(sentences)


def _shown_labels(labels: list[LabelResult], sweep: DrawnSweep) -> list[LabelResult]:
    """The most probable label, and the two others that the sweep moves most."""

    def movement(label: LabelResult) -> float:
        """Rounded as it is shown, so that ties go to the more probable label."""
        return round(float(np.ptp([step.probabilities[label.name] for step in sweep.steps])), 2)

    return labels[:1] + sorted(labels[1:], key=movement, reverse=True)[:2]


def _strip(model: Model, canvas: Canvas, sweep: DrawnSweep) -> Strip:
    moves_labels = sweep.id in model.concepts.ids
    shown = _shown_labels(canvas.prediction.labels, sweep) if moves_labels else []

    def tile(step: Step, prefix: str = "") -> Tile:
        heading = prefix + f"{step.value:+.2f}"
        if moves_labels:
            heading = prefix + model.names.value_text(sweep.id, step.value, marked=False)
        bars = [Line(each.name, step.probabilities[each.name], each.reliable) for each in shown]
        return Tile(step.image, [Line(heading), *bars])

    own = Step(sweep.current, {each.name: each.probability for each in shown}, canvas.original)
    title = _title(model, sweep)
    if sweep.followed is not None and sweep.followed < _LEAST_FOLLOWED:
        title += (
            f". Weak pictures: the model finds only {max(sweep.followed, 0):.0%} of this in them"
        )
    return Strip(title, [tile(own, "input: "), *map(tile, sweep.steps)])
