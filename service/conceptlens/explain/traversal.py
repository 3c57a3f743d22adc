"""Traversals: one concept swept while everything else stays."""

import base64
import os
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
from PIL import Image
from pydantic import PrivateAttr, computed_field

from ..choices import DEFAULT_SIDE, Span, View
from ..errors import InvalidRequest, TooLarge
from ..files import write_atomically
from ..images import ImageInput
from ..limits import MAX_STEPS, MAX_TRAVERSAL_PIXELS, MIN_STEPS
from .canvas import Canvas, check_side
from .concepts import Sweep
from .predictor import Predictor
from .results import ModelId, Notice, Result, about_the_image
from .sheets import Line, Pictured, Row, Tile, captioned, lay_out, to_gif, to_png

_SIDE_OF_MANY = 160
_GIF_COLUMNS = 4
_NOTES = {
    "image": "Each frame is the input with one {} changed.",
    "reconstruction": "Each frame is the decoder's own picture, with one {} changed.",
    "change": "Orange is where the input gets brighter, and blue is where it gets darker.",
}
_STYLE = (
    "Style is what the decoder needs beside the concepts. The prediction doesn't read it, so it"
    " changes no probability."
)


class Frame(Result):
    value: int | float
    """The activation, for a measured concept too; or the slot."""
    probabilities: dict[str, float]
    """The head's, for the concepts as they are set in this frame."""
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


class Traversal(Pictured):
    """Its picture has a row for each concept, beginning with the input."""

    model: ModelId
    concepts: list[ConceptTraversal]
    warnings: list[Notice]

    def gif(self) -> bytes:
        """The sweeps side by side, as an animation."""
        frames = []
        for step in range(1, max(len(row.tiles) for row in self._rows)):
            moving = [(row.title, row.tiles[min(step, len(row.tiles) - 1)]) for row in self._rows]
            if len(moving) == 1:
                rows = [Row(moving[0][0], [self._rows[0].tiles[0], moving[0][1]])]
            else:
                tiles = [Tile(tile.image, [Line(title), *tile.lines]) for title, tile in moving]
                starts = range(0, len(tiles), _GIF_COLUMNS)
                rows = [Row("", tiles[start : start + _GIF_COLUMNS]) for start in starts]
            frames.append(lay_out(rows, self._notes, self._caption))
        return to_gif(frames)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the sheet to a .png file, or the animation to a .gif file."""
        if Path(path).suffix.lower() == ".gif":
            write_atomically(Path(path), self.gif())
        else:
            super().save(path)


def traverse(
    predictor: Predictor,
    image: ImageInput,
    concept: str | None,
    steps: int,
    span: Span,
    view: View | None,
    size: int | None,
    caption: bool,
) -> Traversal:
    view = view or predictor.space.usual_view
    ids = [concept] if concept else predictor.space.ids
    if concept == "style":
        ids = [f"s{index}" for index in range(len(predictor.blank["style"]))]
    side = size if size is not None else DEFAULT_SIDE if len(ids) == 1 else _SIDE_OF_MANY
    slots = sum(len(predictor.space.used_slots(id)) for id in ids if id in predictor.space.ids)
    _check(slots or len(ids) * steps, steps, span, view, side)
    canvas = Canvas(predictor, image, side)
    names, concepts, rows = {each.id: each.name for each in canvas.prediction.concepts}, [], []
    for id in ids:
        sweep = predictor.space.sweep(canvas.encoding, id, steps, span)
        frames = _frames(predictor, canvas, sweep, view, caption)
        concepts.append(
            ConceptTraversal(id=id, name=names.get(id, id), value=sweep.current, frames=frames)
        )
        rows.append(_row(predictor, canvas, concepts[-1]))
    warnings = about_the_image(canvas.prediction.warnings)
    notes = [_legend(predictor, ids, view), *(each.message for each in warnings)]
    traversal = Traversal(model=predictor.id, concepts=concepts, warnings=warnings)
    return traversal._drawn_as(rows, notes, caption)


def _legend(predictor: Predictor, ids: list[str], view: View) -> str:
    swept = [each for each in predictor.space.concepts if each.id in ids]
    if not swept:
        return f"{_NOTES[view].format('style latent')} {_STYLE}"
    return (
        f"{_NOTES[view].format('concept')} {predictor.space.unit}"
        + " A measured concept has those in brackets, after its own units."
        * any(each.scale for each in swept)
        + " Bars are the probabilities for those values." * bool(predictor.labels)
    )


def _check(frames: int, steps: int, span: str, view: str, side: int) -> None:
    check_side(side)
    if not MIN_STEPS <= steps <= MAX_STEPS:
        raise InvalidRequest(f"steps must be from {MIN_STEPS} to {MAX_STEPS}.")
    for name, value, choices in (("span", span, get_args(Span)), ("view", view, get_args(View))):
        if value not in choices:
            raise InvalidRequest(f"{name} must be one of {', '.join(choices)}.")
    if frames * side**2 > MAX_TRAVERSAL_PIXELS:
        raise TooLarge(
            f"The frames would have over {MAX_TRAVERSAL_PIXELS:,} pixels."
            " Ask for one concept, fewer steps or a smaller size."
        )


def _frames(
    predictor: Predictor, canvas: Canvas, sweep: Sweep, view: View, caption: bool
) -> list[Frame]:
    images = canvas.draw(sweep.codes, sweep.styles, view)
    probabilities = predictor.score(sweep.codes)["probabilities"].tolist()
    frames = []
    for value, row, image in zip(sweep.values, probabilities, images, strict=True):
        frame = Frame(value=value, probabilities=dict(zip(predictor.labels, row, strict=True)))
        frame._image, frame._caption = image, caption
        frames.append(frame)
    return frames


def _row(predictor: Predictor, canvas: Canvas, concept: ConceptTraversal) -> Row:
    """Shows the most probable label, and the two others that the sweep moves most."""
    is_style = concept.id not in predictor.space.ids
    frames, labels = concept.frames, [] if is_style else canvas.prediction.labels

    def movement(name: str) -> float:
        """As far as it shows, so that ties go to the more probable label."""
        return round(float(np.ptp([frame.probabilities[name] for frame in frames])), 2)

    shown = labels[:1] + sorted(labels[1:], key=lambda label: -movement(label.name))[:2]

    def tile(image: Image.Image, heading: str, probabilities: dict[str, float]) -> Tile:
        bars = [Line(each.name, probabilities[each.name], each.reliable) for each in shown]
        return Tile(image, [Line(heading), *bars])

    own = {label.name: label.probability for label in labels}
    text = partial(predictor.value_text, concept.id, marked=False)
    tiles = [tile(canvas.original, f"input: {text(concept.value)}", own)]
    tiles += [tile(frame._image, text(frame.value), frame.probabilities) for frame in frames]
    by_model = any(predictor.names().of(concept.id, int(f.value)).model_labelled for f in frames)
    title = predictor.concept_title(concept.id) + ", with model-labelled slot names" * by_model
    return Row(f"{title}: a style latent" if is_style else title, tiles)
