"""JPEG XL, which Pillow doesn't read. Its size is taken from the header, before any decoding."""

import struct

import numpy as np
from PIL import Image

from ..errors import MultiFrame
from ..limits import check_decoded_bytes, check_pixels
from . import depth

_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_DECODED_BYTES = 8  # for a pixel


def _codestream(data: bytes) -> bytes:
    """Its first bytes. It stands alone, or in a box of a container."""
    at = 0
    while data[at : at + 2] != b"\xff\x0a":
        length, kind = struct.unpack_from(">I4s", data, at)
        content = at + 8
        if length == 1:
            (length,), content = struct.unpack_from(">Q", data, content), content + 8
        if kind in (b"jxlc", b"jxlp"):
            at = content + 4 * (kind == b"jxlp")
        elif length < 8:
            raise ValueError("it has no codestream")
        else:
            at += length
    return data[at : at + 32]


class _Header:
    """The start of the codestream, by ISO 18181-1: its SizeHeader and some of its ImageMetadata."""

    def __init__(self, data: bytes) -> None:
        self._bits = int.from_bytes(_codestream(data)[2:], "little")
        self.size = self._size()
        self.is_animated = False
        all_default = self._take(1)
        if not all_default and self._take(1):  # it has the extra fields
            self._take(3)  # the orientation
            if self._take(1):
                self._size()  # the one to show it in
            if self._take(1):
                self._skip_preview()
            self.is_animated = bool(self._take(1))

    def _take(self, count: int) -> int:
        self._bits, value = divmod(self._bits, 2**count)
        return int(value)

    def _size(self) -> tuple[int, int]:
        in_eighths = self._take(1)

        def side() -> int:
            if in_eighths:
                return 8 * (1 + self._take(5))
            return 1 + self._take((9, 13, 18, 30)[self._take(2)])

        height = side()
        if ratio := self._take(3):
            across, down = _RATIOS[ratio - 1]
            return height * across // down, height
        return side(), height

    def _skip_preview(self) -> None:
        lengths = (0, 0, 5, 9) if self._take(1) else (6, 8, 10, 12)
        self._take(lengths[self._take(2)])
        if not self._take(3):
            self._take(lengths[self._take(2)])


def decode(data: bytes) -> Image.Image:
    """In 8 bits, upright, with its transparency."""
    import imagecodecs  # slow to import

    header = _Header(data)
    width, height = header.size
    check_pixels(width, height)
    check_decoded_bytes(width * height * _DECODED_BYTES)
    if header.is_animated:
        raise MultiFrame.of("several")
    values = np.atleast_3d(imagecodecs.jpegxl_decode(data, index=0))
    colours = 1 if values.shape[2] < 3 else 3
    planes = [depth.scale(values[..., :colours])]
    if values.shape[2] > colours:
        alpha = values[..., colours : colours + 1]
        planes.append(depth.stretched(alpha, (0, float(alpha.max()) or 1)))
    pixels = np.dstack(planes)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
