"""Draws a change that was worked out at the model's size onto the user's own image."""

from functools import lru_cache

import numpy as np
from PIL import Image

from ..bundle.graphs import Floats
from ..choices import DEFAULT_SIDE, View
from ..errors import InvalidRequest
from ..images import ImageInput, OpenedImage, open_image
from ..images.depth import to_bytes
from ..limits import MAX_PICTURE_SIDE, MIN_PICTURE_SIDE
from .predictor import Predictor, row_of

_FULL_CHANGE = 0.2  # of the pixels' range: drawn in full colour in a map of what changed
SPEAKS_FOR, SPEAKS_AGAINST = (230, 97, 1), (5, 113, 176)  # orange and blue suit colour-blind eyes


def _resizing(source: int, target: int) -> Floats:
    """Pillow's Lanczos resize along one axis, as a (target, source) matrix."""
    identity = Image.fromarray(np.eye(source, dtype=np.float32))
    return np.asarray(identity.resize((source, target), Image.Resampling.LANCZOS))


@lru_cache(maxsize=64)
def _scalings(small: int, large: int) -> tuple[Floats, Floats]:
    """The reader's reduction, and an enlargement that it undoes exactly.

    A plain enlargement comes back blurred, and the model would see less than was drawn.
    """
    reduce, enlarge = _resizing(large, small), _resizing(small, large)
    return reduce, enlarge @ np.linalg.inv(reduce @ enlarge)


def _apply(rows: Floats, columns: Floats, picture: Floats) -> Floats:
    return (rows @ picture.transpose(2, 0, 1) @ columns.T).transpose(1, 2, 0)


def to_image(picture: Floats) -> Image.Image:
    """(height, width, 1 or 3) in 0..1, to 8 bits."""
    values = to_bytes(picture)
    return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)


def check_side(side: int) -> None:
    if not MIN_PICTURE_SIDE <= side <= MAX_PICTURE_SIDE:
        raise InvalidRequest(f"size must be from {MIN_PICTURE_SIDE} to {MAX_PICTURE_SIDE} pixels.")


class Canvas:
    """One image at a readable size, with its own proportions and detail, and its encoding."""

    def __init__(
        self, predictor: Predictor, image: ImageInput | OpenedImage, side: int = DEFAULT_SIDE
    ) -> None:
        check_side(side)
        recipe, opened = predictor.manifest.preprocessing, open_image(image)
        self._predictor, self.case = predictor, predictor.read(opened)
        batch = predictor.encode(self.case.pixels[None])
        self.encoding = row_of(batch, 0)
        self.prediction = predictor.explain(batch, [self.case.header])[0]

        self.plain = opened.fitted(recipe.mode, side, least=recipe.size)
        width, height = self.plain.size
        (down_y, self._up_y), (down_x, self._up_x) = (
            _scalings(recipe.size, each) for each in (height, width)
        )
        base = np.atleast_3d(np.asarray(self.plain, np.float32)) / 255
        # Puts back what an enlargement blurred. For a large image this adds next to nothing.
        self._base = base + self._enlarge(self.case.pixels / 255 - _apply(down_y, down_x, base))
        self.original = to_image(self._base)

    def _enlarge(self, picture: Floats) -> Floats:
        return _apply(self._up_y, self._up_x, picture.astype(np.float32))

    def draw(
        self, codes: Floats, styles: Floats | None = None, view: View | None = None
    ) -> list[Image.Image]:
        space = self._predictor.space
        view = view or space.usual_view
        if styles is None:
            styles = np.tile(self.encoding["style"], (len(codes), 1))
        if view == "reconstruction":
            return [to_image(self._enlarge(each)) for each in space.decode(codes, styles)]
        image = self.case.pixels.astype(np.float32) / 255
        changes = space.change(self.case.pixels, self.encoding, codes, styles)
        changes = (image + changes).clip(0, 1) - image
        if view == "image":
            return [to_image(self._base + self._enlarge(each)) for each in changes]
        # A change of hue may keep the brightness, so strength comes from all channels.
        signed = np.copysign(np.abs(changes).mean(3), changes.sum(3))
        return [self.overlaid(each / _FULL_CHANGE) for each in signed]

    def overlaid(self, signed: Floats) -> Image.Image:
        """The image in grey, orange where the map is 1 and blue where it is -1."""
        field = Image.fromarray(signed.astype(np.float32))
        field = field.resize(self.original.size, Image.Resampling.BILINEAR)
        strength = np.asarray(field).clip(-1, 1)[..., None]
        colour = np.where(strength > 0, SPEAKS_FOR, SPEAKS_AGAINST) / 255
        grey = 0.15 + 0.7 * self._base.mean(2, keepdims=True)
        return to_image(grey + (colour - grey) * 0.8 * np.abs(strength))
