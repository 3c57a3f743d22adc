"""Recognises a file by its content, and brings it to a model's size."""

import logging
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageStat
from PIL.TiffImagePlugin import TiffImageFile
from pydantic import Field
from pydicom import Dataset, uid

from ..errors import ConceptLensError, MachineFault, NotAnImage, NotFound, UnreadableImage
from ..limits import MAX_BYTES, check_bytes, check_pixels
from ..util.machine import blame_the_machine
from ..util.schema import Strict
from ..util.workers import WorkerCrashed
from . import depth, dicom, formats, in_memory, jpegxl, raster, tiff
from .header import DicomHeader, pixel_aspect, tag_text
from .margins import without_margins

ImageInput = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any] | Dataset
Pixels = NDArray[np.uint8]
"""(height, width, channels), or a batch of those."""

Region = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of an image's width and height."""
WHOLE: Region = (0, 0, 1, 1)

_UNREDUCED = 2**16  # the longest side that a JPEG can have
_QUICK_BYTES, _QUICK_PIXELS = 2**18, 1024**2


class NotQuick(ConceptLensError):
    """The file may take more than some milliseconds to decode."""


class Preprocessing(Strict):
    """How a file becomes a model's input. A rule that is changed gets a new name."""

    size: int = Field(ge=32, le=1024)
    """The side of the square input, in pixels."""
    channels: Literal[1, 3]
    windowing: Literal["modality-voi-invert"] = "modality-voi-invert"
    unwindowed: depth.Rule = "bits-used"
    transparency: Literal["over-white"] = "over-white"
    jpeg_decode_factor: Literal[2] = 2
    """A JPEG may be decoded at reduced size, down to this many times `size`."""
    box_reduce_factor: Literal[4] = 4
    """A large image is first averaged in blocks, down to this many times `size`."""
    resize: Literal["lanczos-stretch", "lanczos-pad"] = "lanczos-stretch"
    """Padding keeps the proportions, and fills the rest of the square with the mean colour."""
    margins: Literal["kept", "trimmed"] = "kept"
    """Whether flat margins are cut off before the resizing."""
    zoom: float = Field(default=1, ge=0.25, le=4)
    """`adapt` sets it. Below 1, the image gets a frame of its rim's colour. Above 1, it is cut."""

    @property
    def mode(self) -> str:
        return "L" if self.channels == 1 else "RGB"

    def in_words(self) -> str:
        part = "the whole image" if self.margins == "kept" else "the image without flat margins"
        how = "resized" if self.resize == "lanczos-stretch" else "in its own proportions, padded"
        colours = "grey" if self.channels == 1 else "colour"
        zoom = f", and scaled by {self.zoom:g}" * (self.zoom != 1)
        return f"{part}, {how} to {self.size} x {self.size} px{zoom}, {colours}"


class Decoded(NamedTuple):
    image: Image.Image
    box: raster.Box
    """The part of it that is the picture: decoding at a reduced size adds some padding."""


class Framed(NamedTuple):
    """An image as a model sees it."""

    pixels: Pixels
    region: Region = WHOLE
    """The part of the image that the pixels cover. With padding, it reaches beyond the image."""
    picture: Region = WHOLE
    """The part of the pixels that isn't padding."""


def within(outer: Region, inner: Region) -> Region:
    """Return in the outer region's own terms a region that is given as shares of it."""
    left, top, right, bottom = (
        outer[edge % 2] + inner[edge] * (outer[edge % 2 + 2] - outer[edge % 2]) for edge in range(4)
    )
    return left, top, right, bottom


def _as_shares(inner: Region, outer: Region) -> Region:
    """The reverse of `within`."""
    left, top, right, bottom = (
        (inner[edge] - outer[edge % 2]) / (outer[edge % 2 + 2] - outer[edge % 2])
        for edge in range(4)
    )
    return left, top, right, bottom


def _rim_colour(image: Image.Image) -> list[float]:
    levels = np.atleast_3d(np.asarray(image))
    return np.median(np.vstack([*levels[[0, -1]], levels[:, 0], levels[:, -1]]), axis=0).tolist()


@dataclass(frozen=True)
class OpenedImage:
    """A recognised image that isn't decoded yet."""

    content: bytes | Dataset | Image.Image
    format: str
    quick_only: bool = False

    @property
    def dataset(self) -> Dataset | None:
        return self.content if isinstance(self.content, Dataset) else None

    @cached_property
    def header(self) -> DicomHeader | None:
        return None if self.dataset is None else DicomHeader.of(self.dataset)

    def decode(self, mode: str, at_least: int, rule: depth.Rule = depth.NEWEST_RULE) -> Decoded:
        """In that mode, and perhaps reduced, down to sides of `at_least`."""
        with _naming_the_damage(self.format):
            if isinstance(self.content, Dataset):
                if self.quick_only and not dicom.is_quick(self.content, _QUICK_PIXELS):
                    raise NotQuick
                image, box = dicom.decode(self.content, at_least, rule)
            elif isinstance(self.content, Image.Image):
                image, box = raster.as_shown(self.content, mode, rule)
            elif self.format == "JPEG XL":
                if self.quick_only:
                    raise NotQuick
                image, box = raster.as_shown(jpegxl.decode(self.content, rule), mode, rule)
            elif self.format == "TIFF":
                if self.quick_only and not tiff.is_quick(self.content, _QUICK_PIXELS):
                    raise NotQuick
                image, box = raster.as_shown(
                    tiff.decode(tiff.open_page(self.content), rule), mode, rule
                )
            else:
                header = raster.open_header(self.content, self.format)
                if self.quick_only and not raster.is_quick(header, self.content, _QUICK_PIXELS):
                    raise NotQuick
                image, box = raster.decode(header, self.content, mode, at_least, rule)
                del header  # it may hold the whole image
            converted = image if image.mode == mode else image.convert(mode)
            converted.load()
        return Decoded(converted, box or (0, 0, *image.size))

    def size(self) -> tuple[int, int]:
        """The width and the height of the upright image, in its own pixels."""
        return self.decode("L", _UNREDUCED).image.size

    def _is_jpeg(self) -> bool:
        if self.dataset is not None:
            return tag_text(self.dataset.file_meta, "TransferSyntaxUID") == uid.JPEGBaseline8Bit
        return self.format == "JPEG" and isinstance(self.content, bytes)

    def _pixel_aspect(self) -> float:
        with _naming_the_damage(self.format):
            if isinstance(self.content, Dataset):
                return pixel_aspect(self.content)
            if isinstance(self.content, Image.Image):
                return raster.pixel_aspect(self.content)
            if self.format == "JPEG XL":
                return 1
            if self.format == "TIFF":
                return tiff.pixel_aspect(tiff.open_page(self.content))
            return raster.pixel_aspect(raster.open_header(self.content, self.format))

    def fitted(self, mode: str, side: int, rule: depth.Rule = depth.NEWEST_RULE) -> Image.Image:
        """The whole image in its true proportions, with that longer side."""
        image, box = self.decode(mode, side, rule)
        return image.resize(self._fitting(box, side), Image.Resampling.LANCZOS, box, reducing_gap=3)

    def _fitting(self, box: raster.Box, side: int) -> tuple[int, int]:
        """Return the size that has the box's true proportions, and that longer side."""
        extent = (box[2] - box[0], (box[3] - box[1]) * self._pixel_aspect())
        width, height = (max(1, round(side * each / max(extent))) for each in extent)
        return width, height

    def framed(self, preprocessing: Preprocessing) -> Framed:
        size, mode, rule = preprocessing.size, preprocessing.mode, preprocessing.unwindowed
        side = round(size * preprocessing.zoom)
        image, whole = self.decode(mode, side * preprocessing.jpeg_decode_factor, rule)
        box = whole
        if preprocessing.margins == "trimmed":
            box = without_margins(image, whole, self._is_jpeg())
        if box != whole and self._is_jpeg():  # at a reduced size, a margin's edge is blurred
            image, whole = self.decode(mode, _UNREDUCED, rule)
            box = without_margins(image, whole, is_jpeg=True)
        region = _as_shares(box, whole)
        if box != whole:  # or the resizing would reach into the margin
            cut = (int(box[0]), int(box[1]), math.ceil(box[2]), math.ceil(box[3]))
            image = image.crop(cut)
            box = (box[0] - cut[0], box[1] - cut[1], box[2] - cut[0], box[3] - cut[1])
        width, height = (
            self._fitting(box, side) if preprocessing.resize == "lanczos-pad" else (side, side)
        )
        image = image.resize(
            (width, height), Image.Resampling.LANCZOS, box, preprocessing.box_reduce_factor
        )
        picture = WHOLE
        if (width, height) != (size, size):
            left, top = (size - width) // 2, (size - height) // 2
            colour = ImageStat.Stat(image).mean if side >= size else _rim_colour(image)
            square = Image.new(mode, (size, size), tuple(map(round, colour)))
            square.paste(image, (left, top))
            image = square
            right, bottom, frame = left + width, top + height, (0, 0, size, size)
            region = within(region, _as_shares(frame, (left, top, right, bottom)))
            shown = max(left, 0), max(top, 0), min(right, size), min(bottom, size)
            picture = _as_shares(shown, frame)
        return Framed(np.asarray(image).reshape(size, size, -1), region, picture)

    def pixels(self, preprocessing: Preprocessing) -> Pixels:
        return self.framed(preprocessing).pixels


def open_image(source: ImageInput | OpenedImage, quick_only: bool = False) -> OpenedImage:
    """With `quick_only`, opening or decoding raises `NotQuick` rather than take long."""
    if isinstance(source, OpenedImage):
        return source
    if isinstance(source, np.ndarray):
        source = in_memory.from_array(source)
    if isinstance(source, Dataset):
        with _naming_the_damage("DICOM"):
            return OpenedImage(dicom.parse(in_memory.from_dataset(source)), "DICOM", quick_only)
    if isinstance(source, TiffImageFile) and source.fp and (source.tile or source.is_animated):
        source.fp.seek(0)  # Pillow has only opened it, and misreads some layouts
        source = source.fp.read(MAX_BYTES + 1)
    if isinstance(source, Image.Image):
        check_pixels(*source.size)
        if not source.width or not source.height:
            raise UnreadableImage("The image has no pixels.")
        raster.refuse_frames(source)
        return OpenedImage(source, source.format or "image")
    data = bytes(source) if isinstance(source, bytes | bytearray) else read_file(Path(source))
    check_bytes(len(data))
    if quick_only and (len(data) > _QUICK_BYTES or dicom.may_be_deflated(data)):
        raise NotQuick
    # A DICOM preamble may hold a TIFF header, so DICOM comes first.
    format = None if dicom.has_preamble(data) else formats.sniff(data)
    if format:
        return OpenedImage(data, format, quick_only)
    if dicom.has_preamble(data) or dicom.is_bare(data):
        with _naming_the_damage("DICOM"):
            return OpenedImage(dicom.parse(data), "DICOM", quick_only)
    raise formats.refusal(data)


def show_the_same(first: Path, second: Path) -> bool:
    """Return whether two files decode to the same picture. A missing or damaged one doesn't."""
    try:
        one, other = (open_image(file).decode("RGB", _UNREDUCED).image for file in (first, second))
    except MachineFault:
        raise
    except ConceptLensError:
        return False
    return one.size == other.size and one.tobytes() == other.tobytes()


def read_file(path: Path) -> bytes:
    try:
        check_bytes(path.stat().st_size)
        if not path.is_file():
            raise NotAnImage("It is a folder, a pipe or a device, not a file.")
        return path.read_bytes()
    except FileNotFoundError:
        raise NotFound("There is no such file.") from None
    except (OSError, MemoryError) as error:
        blame_the_machine(error)
        assert isinstance(error, OSError)
        raise UnreadableImage(f"The file can't be read: {error.strerror}.") from error


@contextmanager
def _naming_the_damage(format: str) -> Iterator[None]:
    try:
        yield
    except (ConceptLensError, ImportError, NameError, WorkerCrashed):  # the last three are ours
        raise
    except Exception as error:  # decoders raise nearly anything on damaged input
        blame_the_machine(error)
        problem = f"The {format} file is damaged or cut short"
        raise UnreadableImage.caused_by(problem, error) from error


def silence_decoders() -> None:
    """For the command and the server: these libraries' warnings quote patients' tags."""
    for library in ("pydicom", "highdicom", "PIL", "tifffile", "imagecodecs"):
        warnings.filterwarnings("ignore", module=library)
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
