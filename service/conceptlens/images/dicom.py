"""DICOM files: recognising them, and decoding their one frame."""

import hashlib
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
from ..limits import MAX_BYTES, check_bytes, check_decoded_bytes, check_pixels
from ..util.machine import blame_the_machine
from . import depth, raster, shutter
from .greyscale import to_grey
from .header import pixel_aspect, tag_text
from .isolation import decode_apart

_PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_MOST_OVERLAID = 0.1  # of the pixels; with more, each reading is judged against its own range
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


def parse(data: bytes, stop_before_pixels: bool = False) -> Dataset:
    """The data set, which may yet turn out to hold no image that can be decoded."""
    if data[:4] == b"DICM" and not has_preamble(data):
        data = bytes(128) + data
    _refuse_deflate_bomb(data)
    return pydicom.dcmread(io.BytesIO(data), force=True, stop_before_pixels=stop_before_pixels)


def read_tags(data: bytes) -> Dataset:
    """Return the tags before the pixels, as far as they can be read, even of a damaged file.

    For a file that isn't DICOM, the data set is empty.
    """
    if not (has_preamble(data) or is_bare(data)):
        return Dataset()
    try:
        return parse(data, stop_before_pixels=True)
    except Exception as error:  # pydicom raises nearly anything on damaged input
        blame_the_machine(error)
        return Dataset()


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


def _sop_class(dataset: Dataset) -> uid.UID:
    meta = getattr(dataset, "file_meta", Dataset())
    return uid.UID(tag_text(dataset, "SOPClassUID") or tag_text(meta, "MediaStorageSOPClassUID"))


def is_another_kind_of_object(dataset: Dataset) -> bool:
    """Return whether the tags are those of something that isn't an image, such as a report."""
    kind = _sop_class(dataset)
    image = "Image Storage" in kind.name or "Rows" in dataset and "Spectroscopy" not in kind.name
    return bool(kind and len(dataset) and not image)


def _without_pixels(dataset: Dataset) -> Exception:
    """pydicom reads a compressed file that was cut short as an empty data set, without a word."""
    if not is_another_kind_of_object(dataset):
        return UnreadableImage("The DICOM file has no pixel data: it is cut short or damaged.")
    kind = _sop_class(dataset)
    name = kind.name if kind.keyword else "a private class"
    return NotAnImage(f"The DICOM file holds no image: it is of the class {name}.")


def pixel_digest(dataset: Dataset) -> str:
    """Return the SHA-256 of the pixel data as it is stored, or of nothing if there is none."""
    stored = next(filter(None, map(dataset.get, _PIXEL_TAGS)), b"")
    return hashlib.sha256(stored).hexdigest()


def decode(dataset: Dataset, mode: str, at_least: int) -> tuple[Image.Image, raster.Box | None]:
    """An L or RGB image, and the part of it that is the picture if that isn't all."""
    _prepare(dataset)
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        if syntax not in _JPEG_FAMILY:
            return _to_image(_plain_pixels(dataset), dataset), None
        frame = _only_frame(dataset)
        if syntax == uid.JPEGBaseline8Bit and dataset.SamplesPerPixel == 1:
            return _decode_grey_jpeg(frame, dataset, at_least)
        # The decoders work in 32 bits, or hold several copies.
        check_decoded_bytes(dataset.Rows * dataset.Columns * dataset.SamplesPerPixel * 4)
        return _to_image(decode_apart(dataset, frame), dataset), None
    except (ValueError, RuntimeError, OSError, AttributeError) as error:
        blame_the_machine(error)
        problem = f"The DICOM pixel data, in transfer syntax {syntax.name}, can't be decoded"
        raise UnreadableImage.caused_by(problem, error) from error


def _roughness(values: NDArray[Any]) -> float:
    return float(np.abs(np.diff(values, axis=1)).sum())


def _plain_pixels(dataset: Dataset) -> NDArray[Any]:
    """Uncompressed or run-length encoded.

    Bits beyond Bits Stored may hold an overlay or rubbish; or the picture, if the tag is wrong. The
    smoother reading is the picture.
    """
    check_decoded_bytes(
        dataset.Rows * dataset.Columns * dataset.SamplesPerPixel * dataset.BitsAllocated // 8
    )
    declared = pixel_array(dataset)
    if declared.ndim != 2 or dataset.BitsAllocated != 16 or dataset.BitsStored == 16:
        return declared
    whole = pixel_array(dataset, correct_unused_bits=False)
    rows = slice(None, None, 1 + len(whole) // 64)
    some, cut = whole[rows].astype(np.float64), declared[rows].astype(np.float64)
    if (some != cut).mean() > _MOST_OVERLAID:
        some, cut = some / (np.ptp(some) or 1), cut / (np.ptp(cut) or 1)
    return whole if _roughness(some) < _roughness(cut) else declared


def _only_frame(dataset: Dataset) -> bytes:
    """The compressed frame. Decoders trust its own header, so that must agree with the tags."""
    frames = list(generate_frames(dataset.PixelData, number_of_frames=1))
    if len(frames) > 1:
        raise MultiFrame.of(len(frames))
    frame = frames[0]
    width, height, header_at = _frame_header(frame)
    check_pixels(width, height)
    if (width, height) != (dataset.Columns, dataset.Rows):
        raise ValueError(f"the frame has {width} x {height} pixels, unlike Rows and Columns")
    end = frame.rfind(b"\xff\xd9")  # any bytes may follow it; a thumbnail's comes before the header
    if end < header_at:
        raise ValueError("the frame is cut short")
    return frame[: end + 2]


def _frame_header(frame: bytes) -> tuple[int, int, int]:
    """The width, the height, and where in the frame they stand."""
    if frame[:2] != b"\xff\xd8":
        return *raster.open_header(frame, "JPEG2000").size, 0
    at = 2  # Pillow doesn't read the headers of JPEG-LS or 12-bit JPEG
    while at + 9 <= len(frame) and frame[at] == 0xFF:
        marker, length, _, height, width = struct.unpack_from(">BHBHH", frame, at + 1)
        if marker in _JPEG_FRAME_MARKERS:
            return width, height, at
        at += 1 if marker == 0xFF else 2 + length
    raise ValueError("the frame has no JPEG header")


def _decode_grey_jpeg(
    frame: bytes, dataset: Dataset, at_least: int
) -> tuple[Image.Image, raster.Box | None]:
    """The commonest archive export, decoded at reduced size where that changes nothing."""
    image = raster.open_header(frame, "JPEG")
    levels = np.arange(256, dtype=np.uint8)
    is_plain = dataset.PhotometricInterpretation != "PALETTE COLOR" and dataset.BitsAllocated == 8
    if not is_plain or dataset.PixelRepresentation or shutter.has_shutter(dataset):
        return _to_image(pixel_array(dataset, decoding_plugin="pillow"), dataset), None
    table = to_grey(levels[None], dataset)[0]
    # Averaging before a table equals averaging after it only if the table is a straight line.
    straight = np.abs(table - np.linspace(table[0], table[-1], 256)).max() <= 1
    box = raster.draft(image, "L", at_least) if straight else None
    return image.convert("L").point(table.tolist()), box


def _to_image(stored: NDArray[Any], dataset: Dataset) -> Image.Image:
    if stored.ndim > (2 if dataset.SamplesPerPixel == 1 else 3):
        raise MultiFrame.of(len(stored))
    shown = shutter.opening(dataset, pixel_aspect(dataset))
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        pixels = _from_palette(stored, dataset)
    elif stored.ndim == 3:
        pixels = depth.scale(stored)
    elif shown:
        uncovered = depth.sample_of(np.asarray(shown)) > 0
        pixels = to_grey(stored, dataset, depth.sample_of(stored)[uncovered])
    else:
        pixels = to_grey(stored, dataset)
    image = Image.fromarray(pixels)
    return shutter.covered(image, shown, dataset) if shown else image


def _from_palette(stored: NDArray[Any], dataset: Dataset) -> NDArray[np.uint8]:
    """The palette's own entries say how deep its colours are."""
    indexes = np.arange(2 ** min(dataset.BitsStored, 16)).astype(stored.dtype)
    colours = apply_color_lut(indexes, dataset)[..., :3]
    if dataset.original_encoding[1] is False and "RedPaletteColorLookupTableData" in dataset:
        colours = colours.byteswap()  # pydicom reads a big-endian palette as little-endian
    palette = depth.stretched(colours, (0, 2 ** depth.bits_for(float(colours.max())) - 1))
    pixels = np.empty((*stored.shape, 3), np.uint8)
    for rows in depth.strips(*stored.shape):
        pixels[rows] = palette.take(stored[rows], axis=0, mode="wrap")
    return pixels
