"""Flat margins: a frame, a letterbox, padding, or what a shutter covers."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .raster import Box

_FLAT = 4  # grey levels between the darkest and the brightest pixel of a line
_JPEG_BLOCK = 8
_RINGING = 10  # grey levels, on average
_LEAST_LEFT = 1 / 10  # of each side; less is a speck on a blank image, and no picture

Lines = NDArray[np.uint8]
"""(lines, pixels, channels)"""


def _lines(image: Image.Image, box: list[int], edge: int, start: int, count: int) -> Lines:
    """Across the box, from `start` inward of its left, top, right or bottom edge (0 to 3)."""
    axis = edge % 2
    inward = 1 if edge < 2 else -1
    strip = list(box)
    strip[axis], strip[axis + 2] = sorted((start, start + inward * count))
    left, top, right, bottom = strip
    pixels = np.atleast_3d(np.asarray(image.crop((left, top, right, bottom))))
    return np.moveaxis(pixels, 1 - axis, 0)[::inward]


def _first_busy(image: Image.Image, box: list[int], edge: int) -> int:
    """Where that edge stands without its flat lines."""
    inward = 1 if edge < 2 else -1
    place, limit = box[edge], box[(edge + 2) % 4]
    count = 1  # most images have no margin, and one line shows that
    while place != limit:
        count = min(count, abs(limit - place))
        busy = np.ptp(_lines(image, box, edge, place, count), axis=1).max(1) > _FLAT
        if busy.any():
            return place + inward * int(busy.argmax())
        place, count = place + inward * count, 64
    return place


def _past_the_ringing(image: Image.Image, box: list[int], edge: int) -> int:
    """In a JPEG file, the last few lines of a margin ripple with the picture beside them."""
    inward = 1 if edge < 2 else -1
    lines = _lines(image, box, edge, box[edge] - inward, 1 + _JPEG_BLOCK).astype(int)
    is_picture = np.abs(lines[1:] - lines[0]).mean((1, 2)) > _RINGING
    return box[edge] + inward * int(is_picture.argmax())


def without_margins(image: Image.Image, picture: Box, is_jpeg: bool) -> Box:
    """The part of `picture` that is left when flat lines are taken off its sides, again and again.

    A line may have any colour. So the result is the same whatever frame was put around an image.
    """
    whole = [math.ceil(picture[0]), math.ceil(picture[1]), int(picture[2]), int(picture[3])]
    box, before = list(whole), None
    for _ in range(32):  # frames within frames
        if box == before:
            break
        before = list(box)
        for edge in range(4):
            if box[0] < box[2] and box[1] < box[3]:
                box[edge] = _first_busy(image, box, edge)
    if any(box[n + 2] - box[n] <= _LEAST_LEFT * (whole[n + 2] - whole[n]) for n in (0, 1)):
        return picture
    for edge in range(4):
        if (
            is_jpeg
            and box[edge] != whole[edge]
            and box[edge % 2 + 2] - box[edge % 2] > 2 * _JPEG_BLOCK
        ):
            box[edge] = _past_the_ringing(image, box, edge)
    left, top, right, bottom = (picture[n] if box[n] == whole[n] else box[n] for n in range(4))
    return left, top, right, bottom
