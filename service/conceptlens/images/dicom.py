"""DICOM files: recognising them, and decoding their one frame."""

import io
import struct
import zlib
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.filereader import read_dataset
from pydicom.pixels import apply_color_lut, pixel_array

from ..errors import MultiFrame, NotAnImage, UnreadableImage
from ..limits import MAX_BYTES, check_bytes, check_pixels
from . import depth, raster
from .greyscale import to_grey
from .header import tag_text
from .isolation import decode_apart

_PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_JPEG_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_JPEG_FAMILY = {
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *uid.JPEG2000TransferSyntaxes,
}


def has_preamble(data: bytes) -> bool:
    return data[128:132] == b"DICM"


def is_bare(data: bytes) -> bool:
    """Without a preamble, a file begins with one of the first tags of group 2 or 8."""
    if data[:4] == b"DICM":
        return True
    return len(data) >= 16 and any(
        group in (2, 8) and element <= 0x20
        for group, element in (struct.unpack_from(order + "HH", data) for order in "<>")
    )


def may_be_deflated(data: bytes) -> bool:
    return uid.DeflatedExplicitVRLittleEndian.encode() in data[:4096]


def is_quick(dataset: Dataset, most_pixels: int) -> bool:
    """Small, and either uncompressed or a grey JPEG."""
    syntax = dataset.file_meta.get("TransferSyntaxUID")
    grey_jpeg = syntax == uid.JPEGBaseline8Bit and dataset.get("SamplesPerPixel") == 1
    grey_jpeg = grey_jpeg and raster.has_few_scans(dataset.get("PixelData") or b"")
    pixels = (dataset.get("Rows") or 0) * (dataset.get("Columns") or 0)
    return pixels <= most_pixels and (grey_jpeg or syntax in uid.UncompressedTransferSyntaxes)


def parse(data: bytes) -> Dataset:
    """The data set, which may yet turn out to hold no image that can be decoded."""
    if data[:4] == b"DICM" and not has_preamble(data):
        data = bytes(128) + data
    _refuse_deflate_bomb(data)
    return pydicom.dcmread(io.BytesIO(data), force=True)


def _prepare(dataset: Dataset) -> None:
    """Refuses all but a single frame within the limits, and supplies a missing transfer syntax."""
    if not any(name in dataset for name in _PIXEL_TAGS):
        raise _without_pixels(dataset)
    if not dataset.get("Rows") or not dataset.get("Columns"):
        raise UnreadableImage("The DICOM file has pixel data, but no Rows or no Columns.")
    check_pixels(dataset.Columns, dataset.Rows)
    frames = tag_text(dataset, "NumberOfFrames")
    if frames.isdigit() and int(frames) > 1:
        raise MultiFrame.of(int(frames))
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit


def _refuse_deflate_bomb(data: bytes) -> None:
    """pydicom inflates a deflated file whole, however large it grows."""
    if not may_be_deflated(data):
        return
    stream = io.BytesIO(data)
    stream.seek(132 if has_preamble(data) else 0)
    meta = read_dataset(stream, False, True, stop_when=lambda tag, vr, length: tag.group != 2)
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        check_bytes(len(inflater.decompress(stream.read(), MAX_BYTES + 1)))


def _without_pixels(dataset: Dataset) -> Exception:
    """pydicom reads a compressed file that was cut short as an empty data set, without a word."""
    kind = uid.UID(
        tag_text(dataset, "SOPClassUID") or tag_text(dataset.file_meta, "MediaStorageSOPClassUID")
    )
    image = "Image Storage" in kind.name or "Rows" in dataset and "Spectroscopy" not in kind.name
    if image or not kind or not len(dataset):
        return UnreadableImage("The DICOM file has no pixel data: it is cut short or damaged.")
    name = kind.name if kind.keyword else "a private class"
    return NotAnImage(f"The DICOM file holds no image: it is of the class {name}.")


def decode(dataset: Dataset, mode: str, at_least: int) -> tuple[Image.Image, raster.Box | None]:
    """An L or RGB image, and the part of it that is the picture if that isn't all."""
    _prepare(dataset)
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        if syntax not in _JPEG_FAMILY:
            return _to_image(pixel_array(dataset), dataset), None
        frame = _only_frame(dataset)
        if syntax == uid.JPEGBaseline8Bit and dataset.SamplesPerPixel == 1:
            return _decode_grey_jpeg(frame, dataset, at_least)
        return _to_image(decode_apart(dataset), dataset), None
    except (ValueError, RuntimeError, OSError, AttributeError) as error:
        problem = f"The DICOM pixel data, in transfer syntax {syntax.name}, can't be decoded"
        raise UnreadableImage.caused_by(problem, error) from error


def _only_frame(dataset: Dataset) -> bytes:
    """The compressed frame. Decoders trust its own header, so that must agree with the tags."""
    frames = list(generate_frames(dataset.PixelData, number_of_frames=1))
    if len(frames) > 1:
        raise MultiFrame.of(len(frames))
    frame = frames[0]
    width, height = _frame_size(frame)
    check_pixels(width, height)
    if (width, height) != (dataset.Columns, dataset.Rows):
        raise ValueError(f"the frame has {width} x {height} pixels, unlike Rows and Columns")
    if b"\xff\xd9" not in frame.rstrip(b"\0")[-16:]:
        raise ValueError("the frame is cut short")
    return frame


def _frame_size(frame: bytes) -> tuple[int, int]:
    if frame[:2] != b"\xff\xd8":
        return raster.open_header(frame, "JPEG2000").size
    at = 2  # Pillow doesn't read the headers of JPEG-LS or 12-bit JPEG
    while at + 9 <= len(frame) and frame[at] == 0xFF:
        marker, length, _, height, width = struct.unpack_from(">BHBHH", frame, at + 1)
        if marker in _JPEG_FRAME_MARKERS:
            return width, height
        at += 1 if marker == 0xFF else 2 + length
    raise ValueError("the frame has no JPEG header")


def _decode_grey_jpeg(
    frame: bytes, dataset: Dataset, at_least: int
) -> tuple[Image.Image, raster.Box | None]:
    """The commonest archive export, decoded at reduced size where that changes nothing."""
    image = raster.open_header(frame, "JPEG")
    levels = np.arange(256, dtype=np.uint8)
    if dataset.PhotometricInterpretation == "PALETTE COLOR" or dataset.PixelRepresentation:
        return _to_image(pixel_array(dataset, decoding_plugin="pillow"), dataset), None
    table = to_grey(levels, dataset)
    # Averaging before a table equals averaging after it only if the table is a straight line.
    straight = np.abs(table - np.linspace(table[0], table[-1], 256)).max() <= 1
    box = raster.draft(image, "L", at_least) if straight else None
    return image.convert("L").point(table.tolist()), box


def _to_image(stored: NDArray[Any], dataset: Dataset) -> Image.Image:
    if stored.ndim > (2 if dataset.SamplesPerPixel == 1 else 3):
        raise MultiFrame.of(len(stored))
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, dataset)[..., :3]
        if dataset.original_encoding[1] is False and "RedPaletteColorLookupTableData" in dataset:
            colours = colours.byteswap()  # pydicom reads a big-endian palette as little-endian
        return Image.fromarray(depth.scale(colours))
    if stored.ndim == 2:
        return Image.fromarray(to_grey(stored, dataset))
    return Image.fromarray(stored if stored.dtype == np.uint8 else depth.scale(stored))
