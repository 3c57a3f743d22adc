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
from . import depth, raster, shutter, streams
from .greyscale import to_grey
from .header import pixel_aspect, tag_text
from .isolation import decode_apart

_PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_MOST_OVERLAID = 0.1  # of the pixels; with more, each reading is judged against its own range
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
    if syntax == uid.JPEGBaseline8Bit and dataset.get("PixelData"):
        try:
            frame, stream = _only_frame(dataset)
        except ValueError:
            return False
        is_small = stream.width * stream.height <= most_pixels
        return is_small and _is_grey_jpeg(stream) and raster.has_few_scans(frame)
    pixels = (dataset.get("Rows") or 0) * (dataset.get("Columns") or 0)
    return pixels <= most_pixels and syntax in uid.UncompressedTransferSyntaxes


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


def decode(
    dataset: Dataset, at_least: int, rule: depth.Rule
) -> tuple[Image.Image, raster.Box | None]:
    """An L or RGB image, and the part of it that is the picture if that isn't all."""
    _prepare(dataset)
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        if syntax not in _JPEG_FAMILY:
            return _to_image(_plain_pixels(dataset), dataset, rule), None
        frame, stream = _only_frame(dataset)
        tags = _described_by(stream, dataset)
        if _is_grey_jpeg(stream):
            return _decode_grey_jpeg(frame, tags, at_least, rule)
        # The decoders work in 32 bits, or hold several copies.
        check_decoded_bytes(stream.width * stream.height * stream.components * 4)
        colours = tag_text(dataset, "PhotometricInterpretation")
        values = decode_apart(frame, tags_say_ycbcr=colours.startswith(("YBR_FULL", "YBR_PART")))
        return _to_image(_as_stored(values, stream, dataset), tags, rule), None
    except (ValueError, RuntimeError, OSError, AttributeError) as error:
        blame_the_machine(error)
        problem = f"The DICOM pixel data, in transfer syntax {syntax.name}, can't be decoded"
        raise UnreadableImage.caused_by(problem, error) from error


def _roughness(values: NDArray[Any]) -> float:
    return float(np.abs(np.diff(values, axis=1)).sum())


def _smoother(whole: NDArray[Any], declared: NDArray[Any]) -> NDArray[Any]:
    """Choose between all of the bits, and only those that Bits Stored declares.

    The others may hold an overlay or rubbish; or the picture, if the tag is wrong. The smoother
    reading is the picture.
    """
    rows = slice(None, None, 1 + len(whole) // 64)
    some, cut = whole[rows].astype(np.float64), declared[rows].astype(np.float64)
    if (some != cut).mean() > _MOST_OVERLAID:
        some, cut = some / (np.ptp(some) or 1), cut / (np.ptp(cut) or 1)
    return whole if _roughness(some) < _roughness(cut) else declared


def _plain_pixels(dataset: Dataset) -> NDArray[Any]:
    """Uncompressed or run-length encoded."""
    check_decoded_bytes(
        dataset.Rows * dataset.Columns * dataset.SamplesPerPixel * dataset.BitsAllocated // 8
    )
    declared = pixel_array(dataset)
    if declared.ndim != 2 or dataset.BitsAllocated != 16 or dataset.BitsStored == 16:
        return declared
    return _smoother(pixel_array(dataset, correct_unused_bits=False), declared)


def _only_frame(dataset: Dataset) -> tuple[bytes, streams.Stream]:
    """Return the compressed frame, and what it says of itself."""
    frames = list(generate_frames(dataset.PixelData, number_of_frames=1))
    if len(frames) > 1:
        raise MultiFrame.of(len(frames))
    stream = streams.describe(frames[0])
    check_pixels(stream.width, stream.height)
    if stream.components not in (1, 3) or not stream.width * stream.height:
        shape = f"{stream.width} x {stream.height} pixels of {stream.components} components"
        raise ValueError(f"the frame has {shape}")
    end = frames[0].rfind(b"\xff\xd9")  # any bytes may follow it; a thumbnail's is in the header
    if end < stream.header_end:
        raise ValueError("the frame is cut short")
    return frames[0][: end + 2], stream


def _described_by(stream: streams.Stream, dataset: Dataset) -> Dataset:
    """Return the tags, with the stream's own word in the place of those that describe pixels."""
    colours = tag_text(dataset, "PhotometricInterpretation")
    if stream.components == 3:
        colours = "RGB"
    elif colours not in ("MONOCHROME1", "PALETTE COLOR"):
        colours = "MONOCHROME2"
    corrected = {
        "Rows": stream.height,
        "Columns": stream.width,
        "SamplesPerPixel": stream.components,
        "PhotometricInterpretation": colours,
        "BitsAllocated": 8 if stream.bits <= 8 else 16,
        # Encoders round a depth up to one that they have. A deep picture never has only 8 bits.
        "BitsStored": dataset.BitsStored if 8 < dataset.BitsStored < stream.bits else stream.bits,
        "PixelRepresentation": int(stream.is_signed or dataset.PixelRepresentation),
    }
    wrong = [name for name, value in corrected.items() if dataset.get(name) != value]
    if not wrong:
        return dataset
    tags = dataset[:]  # it shares its elements, so they are replaced and not changed
    for name in wrong:
        tags.pop(name, None)
        setattr(tags, name, corrected[name])
    return tags


def _as_stored(values: NDArray[Any], stream: streams.Stream, dataset: Dataset) -> NDArray[Any]:
    """Only JPEG 2000 can say that its values are signed, and not all its writers do."""

    def lowest(bits: int) -> NDArray[Any]:
        unused = 8 * values.itemsize - bits
        kind = "i" if dataset.PixelRepresentation else "u"
        return (values << unused).view(f"{kind}{values.itemsize}") >> unused

    if stream.is_signed or stream.components == 3:
        return values
    whole = lowest(stream.bits)
    return (
        _smoother(whole, lowest(dataset.BitsStored)) if dataset.BitsStored < stream.bits else whole
    )


def _is_grey_jpeg(stream: streams.Stream) -> bool:
    return (stream.codec, stream.components, stream.bits) == ("JPEG", 1, 8)


def _decode_grey_jpeg(
    frame: bytes, dataset: Dataset, at_least: int, rule: depth.Rule
) -> tuple[Image.Image, raster.Box | None]:
    """The commonest archive export, decoded at reduced size where that changes nothing."""
    image = raster.open_header(frame, "JPEG")
    is_plain = dataset.PhotometricInterpretation != "PALETTE COLOR"
    if not is_plain or dataset.PixelRepresentation or shutter.has_shutter(dataset):
        values = np.asarray(image).view("i1" if dataset.PixelRepresentation else "u1")
        return _to_image(values, dataset, rule), None
    table = to_grey(np.arange(256, dtype=np.uint8)[None], dataset, rule)[0]
    # Averaging before a table equals averaging after it only if the table is a straight line.
    straight = np.abs(table - np.linspace(table[0], table[-1], 256)).max() <= 1
    box = raster.draft(image, "L", at_least) if straight else None
    grey = image.convert("L")
    return grey if np.array_equal(table, range(256)) else grey.point(table.tolist()), box


def _to_image(stored: NDArray[Any], dataset: Dataset, rule: depth.Rule) -> Image.Image:
    if stored.ndim > (2 if dataset.SamplesPerPixel == 1 else 3):
        raise MultiFrame.of(len(stored))
    shown = shutter.opening(dataset, pixel_aspect(dataset))
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        pixels = _from_palette(stored, dataset)
    elif stored.ndim == 3:
        pixels = depth.scale(stored, rule, dataset.BitsStored)
    elif shown:
        uncovered = depth.sample_of(np.asarray(shown)) > 0
        pixels = to_grey(stored, dataset, rule, depth.sample_of(stored)[uncovered])
    else:
        pixels = to_grey(stored, dataset, rule)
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
