"""JPEG XL, which Pillow doesn't read."""

import ctypes
from dataclasses import dataclass
from functools import cache

from PIL import Image

from ..errors import MultiFrame
from ..limits import check_decoded_bytes, check_pixels
from . import depth, raster

_DECODED_BYTES = 8  # for a pixel
# From libjxl's decode.h: two events, the places of fields in JxlBasicInfo, and a profile's target.
_BASIC_INFO, _COLOUR_ENCODING = 0x40, 0x100
_WIDTH, _HEIGHT, _BITS, _IS_ANIMATED = 1, 2, 3, 11
_OF_THE_DECODED_PIXELS = 1


@dataclass(frozen=True)
class Header:
    size: tuple[int, int]
    bits: int
    is_animated: bool
    profile: bytes
    """The ICC profile of the pixels that decoding gives."""


@cache
def _libjxl() -> ctypes.CDLL:
    """imagecodecs gives only pixels, so the header is asked of the libjxl that it has loaded."""
    from imagecodecs import _jpegxl

    library = ctypes.CDLL(_jpegxl.__file__)
    library.JxlDecoderCreate.restype = ctypes.c_void_p
    return library


def read_header(data: bytes) -> Header:
    library = _libjxl()
    decoder = ctypes.c_void_p(library.JxlDecoderCreate(None))
    try:
        library.JxlDecoderSubscribeEvents(decoder, _BASIC_INFO | _COLOUR_ENCODING)
        library.JxlDecoderSetInput(decoder, data, ctypes.c_size_t(len(data)))
        fields, length = (ctypes.c_uint32 * 128)(), ctypes.c_size_t()
        if library.JxlDecoderProcessInput(decoder) != _BASIC_INFO:
            raise ValueError("its header can't be read")
        library.JxlDecoderGetBasicInfo(decoder, fields)
        check_pixels(fields[_WIDTH], fields[_HEIGHT])
        if library.JxlDecoderProcessInput(decoder) != _COLOUR_ENCODING:
            raise ValueError("its colours aren't described")
        library.JxlDecoderGetICCProfileSize(decoder, _OF_THE_DECODED_PIXELS, ctypes.byref(length))
        profile = ctypes.create_string_buffer(length.value)
        library.JxlDecoderGetColorAsICCProfile(decoder, _OF_THE_DECODED_PIXELS, profile, length)
    finally:
        library.JxlDecoderDestroy(decoder)
    size = fields[_WIDTH], fields[_HEIGHT]
    return Header(size, fields[_BITS], bool(fields[_IS_ANIMATED]), profile.raw)


def decode(data: bytes, rule: depth.Rule) -> Image.Image:
    """Return it in 8 bits, upright, with its transparency and its colour profile."""
    import imagecodecs  # slow to import

    header = read_header(data)
    check_decoded_bytes(header.size[0] * header.size[1] * _DECODED_BYTES)
    if header.is_animated:
        raise MultiFrame.of("several")
    image = raster.from_samples(lambda: imagecodecs.jpegxl_decode(data, index=0), rule, header.bits)
    image.info["icc_profile"] = header.profile
    return image
