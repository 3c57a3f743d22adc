"""What a compressed DICOM frame says of itself. That wins over any tag that contradicts it."""

import struct
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

_JPEG_FRAMES = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_CODECS: dict[int, Literal["lossless JPEG", "JPEG-LS"]] = {0xC3: "lossless JPEG", 0xF7: "JPEG-LS"}
_JFIF, _ADOBE, _SCAN = 0xE0, 0xEE, 0xDA
_JPEG2000_START, _CODING_STYLE = b"\xff\x4f\xff\x51", 0x52


@dataclass(frozen=True)
class Stream:
    codec: Literal["JPEG", "lossless JPEG", "JPEG-LS", "JPEG 2000"]
    width: int
    height: int
    components: int
    bits: int
    header_end: int
    is_signed: bool = False
    is_ycbcr: bool | None = None
    """Of its stored colours, as far as the decoder leaves them. None if it doesn't say."""


def _segments(frame: bytes, at: int, last: int) -> tuple[dict[int, bytes], int]:
    """Return each marker's content up to the marker `last`, and where that one stands."""
    segments = {}
    while at + 4 <= len(frame) and frame[at] == 0xFF and frame[at + 1] != last:
        marker, length = struct.unpack_from(">BH", frame, at + 1)
        if marker != 0xFF:  # which only fills
            segments[marker] = frame[at + 4 : at + 2 + length]
        at += 1 if marker == 0xFF else 2 + length
    return segments, at


def _jpeg(frame: bytes) -> Stream:
    segments, end = _segments(frame, 2, _SCAN)
    marker = next((each for each in segments if each in _JPEG_FRAMES), None)
    if marker is None or len(segments[marker]) < 6:
        raise ValueError("the frame has no JPEG header")
    header, adobe = segments[marker], segments.get(_ADOBE, b"")
    bits, height, width, components = struct.unpack_from(">BHHB", header)
    is_ycbcr = None
    if header[6::3].upper() == b"RGB":  # the names of the components
        is_ycbcr = False
    elif adobe.startswith(b"Adobe") and len(adobe) >= 12:
        is_ycbcr = adobe[11] == 1
    elif marker not in _CODECS and (_JFIF in segments or len(set(header[7::3])) > 1):
        is_ycbcr = True  # only those are subsampled
    codec: Any = _CODECS.get(marker, "JPEG")
    return Stream(codec, width, height, components, bits, end, is_ycbcr=is_ycbcr)


def _jpeg2000(frame: bytes, start: int) -> Stream:
    segments, end = _segments(frame, start + 2, last=0x90)
    right, bottom, left, top, components, depth = struct.unpack_from(">2x4I16xHB", segments[0x51])
    undoes_its_own = segments.get(_CODING_STYLE, b"")[4:5] == b"\1"
    size = (right - left, bottom - top)
    is_ycbcr = False if undoes_its_own else None
    return Stream("JPEG 2000", *size, components, depth % 128 + 1, end, depth >= 128, is_ycbcr)


def describe(frame: bytes) -> Stream:
    if frame[:2] == b"\xff\xd8":
        return _jpeg(frame)
    if (start := frame.find(_JPEG2000_START, 0, 2**20)) >= 0:  # it may stand in a JP2 container
        return _jpeg2000(frame, start)
    raise ValueError("the frame is neither JPEG, JPEG-LS nor JPEG 2000")


def decode(frame: bytes, tags_say_ycbcr: bool) -> NDArray[Any]:
    """Return (height, width) of stored values, or (height, width, 3) of RGB."""
    import imagecodecs  # slow to import

    stream = describe(frame)
    is_ycbcr = tags_say_ycbcr if stream.is_ycbcr is None else stream.is_ycbcr
    if stream.codec == "JPEG 2000":
        values = imagecodecs.jpeg2k_decode(frame[frame.find(_JPEG2000_START) :], planar=False)
    elif stream.codec == "JPEG-LS":
        values = imagecodecs.jpegls_decode(frame)
    elif stream.components == 1:
        values = imagecodecs.jpeg_decode(frame)
    elif stream.codec == "JPEG" and is_ycbcr:
        return imagecodecs.jpeg_decode(frame, colorspace="YCbCr", outcolorspace="RGB")
    else:
        values = imagecodecs.jpeg_decode(frame, colorspace="RGB", outcolorspace="RGB")
    if stream.components == 1 or not is_ycbcr:
        return values
    if values.dtype != np.uint8:
        raise ValueError("its YCbCr colours have over 8 bits")
    from pydicom.pixels import convert_color_space

    return convert_color_space(values, "YBR_FULL", "RGB")
