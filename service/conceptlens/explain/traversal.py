"""Traversals: one concept swept while everything else stays."""

import base64
import os
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from PIL import Image
from pydantic import PrivateAttr, computed_field

from ..errors import InvalidRequest, TooLarge
from ..files import write_atomically
from ..images import ImageInput
from ..limits import MAX_STEPS, MAX_TRAVERSAL_PIXELS
from .canvas import DEFAULT_SIDE, Canvas, check_side, to_image
from .concepts import Span, Sweep
from .predictor import Predictor
from .results import ModelId, Notice, Result
from .sheets import Line, Pictured, Row, Tile, captioned, lay_out, to_gif, to_png

View = Literal["image", "reconstruction", "change"]

_SIDE_OF_MANY = 160
_FULL_CHANGE = 0.2  # of the pixels' range: drawn in full colour in a map of what changed
_GIF_COLUMNS = 4
_NOTES = {
    "image": "Each frame is the input with one concept changed.",
    "reconstruction": "Each frame is the decoder's own picture, with one concept changed.",
    "change": "Orange is where the input gets brighter, and blue is where it gets darker.",
}


class Frame(Result):
    value: float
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
    value: float
    """The image's own."""
    frames: list[Frame]


class Traversal(Result, Pictured):
    model: ModelId
    concepts: list[ConceptTraversal]
    warnings: list[Notice]
    _rows: list[Row] = PrivateAttr()
    _notes: list[str] = PrivateAttr()
    _caption: bool = PrivateAttr()

    def picture(self) -> Image.Image:
        """The sheet: a row for each concept, beginning with the input."""
        return lay_out(self._rows, self._notes, self._caption)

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
    view: View,
    size: int | None,
    caption: bool,
) -> Traversal:
    ids = [concept] if concept else predictor.space.ids
    if concept == "style":
        ids = [f"s{index}" for index in range(len(predictor.blank["style"]))]
    side = size if size is not None else DEFAULT_SIDE if len(ids) == 1 else _SIDE_OF_MANY
    _check(len(ids), steps, span, view, side)
    canvas = Canvas(predictor, image, side)
    names, concepts, rows = predictor.concept_names(), [], []
    for id in ids:
        sweep = predictor.space.sweep(canvas.encoding, id, steps, span)
        frames = _frames(predictor, canvas, sweep, view, caption)
        concepts.append(
            ConceptTraversal(id=id, name=names.get(id, id), value=sweep.current, frames=frames)
        )
        rows.append(_row(predictor, canvas, concepts[-1]))
    warnings = [each for each in canvas.prediction.warnings if each.code != "unreliable_label"]
    traversal = Traversal(model=predictor.id, concepts=concepts, warnings=warnings)
    traversal._rows, traversal._caption = rows, caption
    traversal._notes = [
        f"{_NOTES[view]} Values are in standard deviations from the training mean."
        " Bars are the probabilities for those values.",
        *(warning.message for warning in warnings),
    ]
    return traversal


def _check(sweeps: int, steps: int, span: str, view: str, side: int) -> None:
    check_side(side)
    if not 2 <= steps <= MAX_STEPS:
        raise InvalidRequest(f"steps must be from 2 to {MAX_STEPS}.")
    for name, value, choices in (("span", span, get_args(Span)), ("view", view, get_args(View))):
        if value not in choices:
            raise InvalidRequest(f"{name} must be one of {', '.join(choices)}.")
    if sweeps * steps * side**2 > MAX_TRAVERSAL_PIXELS:
        raise TooLarge(
            f"The frames would have over {MAX_TRAVERSAL_PIXELS:,} pixels."
            " Ask for one concept, fewer steps or a smaller size."
        )


def _frames(
    predictor: Predictor, canvas: Canvas, sweep: Sweep, view: View, caption: bool
) -> list[Frame]:
    if view == "reconstruction":
        drawn = predictor.space.decode(sweep.codes, sweep.styles)
        images = [to_image(canvas.enlarge(picture)) for picture in drawn]
    elif view == "change":
        images = [
            # A change of hue may keep the brightness, so strength comes from all channels.
            canvas.overlaid(np.copysign(np.abs(each).mean(2), each.sum(2)) / _FULL_CHANGE)
            for each in canvas.changes(sweep.codes, sweep.styles)
        ]
    else:
        images = [canvas.edited(each) for each in canvas.changes(sweep.codes, sweep.styles)]
    probabilities = predictor.score(sweep.codes)["probabilities"].tolist()
    frames = []
    for value, row, image in zip(sweep.values, probabilities, images, strict=True):
        frame = Frame(value=value, probabilities=dict(zip(predictor.labels, row, strict=True)))
        frame._image, frame._caption = image, caption
        frames.append(frame)
    return frames


def _row(predictor: Predictor, canvas: Canvas, concept: ConceptTraversal) -> Row:
    """Shows the most probable label, and the two others that the sweep moves most."""
    frames, labels = concept.frames, canvas.prediction.labels

    def movement(name: str) -> float:
        return float(np.ptp([frame.probabilities[name] for frame in frames]))

    shown = labels[:1] + sorted(labels[1:], key=lambda label: -movement(label.name))[:2]

    def tile(image: Image.Image, heading: str, probabilities: dict[str, float]) -> Tile:
        bars = [Line(each.name, probabilities[each.name], each.reliable) for each in shown]
        return Tile(image, [Line(heading), *bars])

    own = {label.name: label.probability for label in labels}
    tiles = [tile(canvas.original, f"input: {concept.value:+.2f}", own)]
    tiles += [tile(frame._image, f"{frame.value:+.2f}", frame.probabilities) for frame in frames]
    return Row(predictor.concept_title(concept.id), tiles)
