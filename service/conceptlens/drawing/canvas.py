"""Draws a change that was worked out at the model's size onto the user's own image."""

from functools import cached_property, lru_cache

import numpy as np
from PIL import Image

from ..choices import DEFAULT_SIDE, View
from ..errors import InvalidRequest
from ..images import ImageInput, OpenedImage, open_image, within
from ..images.depth import to_bytes
from ..limits import MAX_PICTURE_SIDE, MIN_PICTURE_SIDE
from ..runtime.encoders import Encoding
from ..runtime.model import Model
from ..runtime.results import Prediction
from ..util.arrays import Floats
from ..util.cancellation import stop_if_cancelled

_FULL_CHANGE = 0.2  # of the pixels' range: drawn in full colour in a map of what changed
# Orange and blue suit colour-blind eyes.
SPEAKS_FOR = (230, 97, 1)
SPEAKS_AGAINST = (5, 113, 176)


def _resizing(source: int, target: int) -> Floats:
    """Pillow's Lanczos resize along one axis, as a (target, source) matrix."""
    identity = Image.fromarray(np.eye(source, dtype=np.float32))
    return np.asarray(identity.resize((source, target), Image.Resampling.LANCZOS))


@lru_cache(maxsize=64)
def _scalings(small: int, whole: int, start: int, end: int) -> tuple[Floats, Floats]:
    """The reader's reduction of the pixels from `start` to `end`, and an enlargement back.

    The reduction undoes the enlargement exactly, if the picture has the pixels for that. A plain
    enlargement comes back blurred, and the model would see less than was drawn.
    """
    reduce = _resizing(end - start, small)
    enlarge = _resizing(small, end - start)
    if end - start >= small:
        enlarge = enlarge @ np.linalg.inv(reduce @ enlarge)
    margins = (start, whole - end)
    return np.pad(reduce, ((0, 0), margins)), np.pad(enlarge, (margins, (0, 0)))


def _span(start: float, end: float, whole: int) -> tuple[int, int]:
    """From shares of a side to at least one of its pixels."""
    first = min(round(start * whole), whole - 1)
    return first, max(round(end * whole), first + 1)


def _planes(picture: Floats) -> Floats:
    """Return (channels, height, width). NumPy is many times slower along a short last axis."""
    return np.ascontiguousarray(picture.transpose(2, 0, 1))


def _apply(rows: Floats, columns: Floats, picture: Floats) -> Floats:
    """Resizes (height, width, channels) by a matrix for each axis."""
    return (rows @ _planes(picture) @ columns.T).transpose(1, 2, 0)


def to_image(picture: Floats) -> Image.Image:
    """(height, width, 1 or 3) in 0..1, to 8 bits."""
    stop_if_cancelled()
    values = to_bytes(picture)
    return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)


def check_side(side: int) -> None:
    if not MIN_PICTURE_SIDE <= side <= MAX_PICTURE_SIDE:
        raise InvalidRequest(f"size must be from {MIN_PICTURE_SIDE} to {MAX_PICTURE_SIDE} pixels.")


class Canvas:
    """One image at a readable size, with its own proportions and detail, and its encoding."""

    def __init__(
        self, model: Model, image: ImageInput | OpenedImage, side: int = DEFAULT_SIDE
    ) -> None:
        check_side(side)
        preprocessing = model.manifest.preprocessing
        opened = open_image(image)
        self._model = model
        self.prepared = model.read(opened)
        self._batch = model.encode([self.prepared])
        self.encoding = self._batch[0]

        size = preprocessing.size
        self.plain = opened.fitted(preprocessing.mode, max(side, size), preprocessing.unwindowed)
        """The image, only resized."""
        width, height = self.plain.size
        picture = self.prepared.picture
        seen = within(self.prepared.region, picture)
        left, right = _span(*seen[::2], width)
        top, bottom = _span(*seen[1::2], height)
        self._seen = (left, top, right, bottom)
        """The part that the model saw, in pixels."""
        self._unpadded = slice(*_span(*picture[1::2], size)), slice(*_span(*picture[::2], size))
        """The rows and the columns of the model's input that show it."""
        pixels = self.prepared.pixels[self._unpadded]
        rows, columns = pixels.shape[:2]
        reduce_rows, self._enlarge_rows = _scalings(rows, height, top, bottom)
        reduce_columns, self._enlarge_columns = _scalings(columns, width, left, right)
        self._base = np.atleast_3d(np.asarray(self.plain, np.float32)) / 255
        if right - left >= columns and bottom - top >= rows:
            # What an enlargement blurred. For a large image this is next to nothing.
            lost = (pixels / 255).astype(np.float32) - _apply(
                reduce_rows, reduce_columns, self._base
            )
            self._base = self._base + _apply(self._enlarge_rows, self._enlarge_columns, lost)
        self.original = to_image(self._base)
        """The image, such that the model reads it back as it read the file."""

    @cached_property
    def prediction(self) -> Prediction:
        return self._model.explain(self._batch, [self.prepared])[0]

    def _enlarge(self, picture: Floats) -> Floats:
        unpadded = picture[self._unpadded].astype(np.float32)
        return _apply(self._enlarge_rows, self._enlarge_columns, unpadded)

    def _spread(self, field: Floats, resample: Image.Resampling) -> Floats:
        """A map of the part that the model saw, as (height, width, 1) with 0 in the margins."""
        left, top, right, bottom = self._seen
        part = Image.fromarray(field.astype(np.float32))
        whole = Image.new("F", self.plain.size)
        unpadded = within((0, 0, *part.size), self.prepared.picture)
        whole.paste(part.resize((right - left, bottom - top), resample, unpadded), (left, top))
        return np.asarray(whole)[..., None]

    def _in_its_frame(self, picture: Floats) -> Floats:
        """A picture of the part that the model saw, amid the image's own margins."""
        seen = self._spread(np.ones((1, 1)), Image.Resampling.NEAREST)
        return self._enlarge(picture) + (1 - seen) * self._base

    def draw(self, variants: Encoding, view: View | None = None) -> list[Image.Image]:
        """A picture for each row of `variants`, which are altered copies of `self.encoding`."""
        painter = self._model.need_painter()
        view = view or painter.usual_view
        if view == "reconstruction":
            return [to_image(self._in_its_frame(each)) for each in painter.reconstruct(variants)]
        image = self.prepared.pixels.astype(np.float32) / 255
        changes = painter.change(self.prepared.pixels, self.encoding, variants)
        changes = (image + changes).clip(0, 1) - image
        if view == "image" and painter.repaints_regions:
            return [to_image(self._repainted(change)) for change in changes]
        if view == "image":
            return [to_image(self._base + self._enlarge(change)) for change in changes]
        # A change of hue may keep the brightness, so strength comes from all channels.
        signed = np.copysign(np.abs(changes).mean(3), changes.sum(3))
        return [self.overlaid(change / _FULL_CHANGE) for change in signed]

    @cached_property
    def _detail(self) -> Floats:
        """What the image has that is too fine for the model's size."""
        return _planes(self._base - self._enlarge(self.prepared.pixels / np.float32(255)))

    def _repainted(self, change: Floats) -> Floats:
        """The image's finer detail goes with what is painted over. All other pixels stay."""
        amount = _planes(np.abs(change)).max(0)
        touched = self._spread(np.sign(amount), Image.Resampling.NEAREST)[..., 0]
        covered = self._spread((amount / _FULL_CHANGE).clip(0, 1), Image.Resampling.BILINEAR)
        painted = touched * (_planes(self._enlarge(change)) - covered[..., 0] * self._detail)
        return self._base + painted.transpose(1, 2, 0)

    def overlaid(self, signed: Floats) -> Image.Image:
        """The image in grey, orange where the map is 1 and blue where it is -1."""
        strength = self._spread(signed, Image.Resampling.BILINEAR).clip(-1, 1)
        colour = np.where(strength > 0, SPEAKS_FOR, SPEAKS_AGAINST) / 255
        grey = 0.15 + 0.7 * self._base.mean(2, keepdims=True)
        return to_image(grey + (colour - grey) * 0.8 * np.abs(strength))


Drawable = ImageInput | OpenedImage | Canvas


def canvas_of(model: Model, image: Drawable, side: int) -> Canvas:
    """A server gives the canvas that it made for the last request about the same image."""
    return image if isinstance(image, Canvas) else Canvas(model, image, side)
