"""Recognises a file by its content, and brings it to a model's size."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field
from pydicom import Dataset

from ..errors import ConceptLensError, NotAnImage, NotFound, UnreadableImage
from ..limits import check_bytes, check_pixels
from ..schema import Strict
from . import dicom, raster
from .header import DicomHeader

ImageInput = str | os.PathLike[str] | bytes | Image.Image
Pixels = NDArray[np.uint8]
"""(height, width, channels), or a batch of those."""

_QUICK_BYTES, _QUICK_PIXELS = 2**18, 1024**2
_OTHER_FILES = {
    b"\0\0\0\1Bud1": "a macOS .DS_Store file",
    b"\0\5\x16\7": "a macOS resource fork",
    b"%PDF": "a PDF document",
    b"PK\3\4": "a zip archive",
    b"\x1f\x8b": "a gzip archive",
    b"GIF8": "a GIF",
    b"<": "XML or HTML",
    b"{": "JSON",
}


class NotQuick(ConceptLensError):
    """The file may take more than some milliseconds to decode."""


class Preprocessing(Strict):
    """How a file becomes a model's input. A rule that is changed gets a new name."""

    size: int = Field(ge=32, le=1024)
    """The side of the square input, in pixels."""
    channels: Literal[1, 3]
    windowing: Literal["modality-voi-invert"] = "modality-voi-invert"
    unwindowed: Literal["bits-used"] = "bits-used"
    transparency: Literal["over-white"] = "over-white"
    jpeg_decode_factor: Literal[2] = 2
    """A JPEG may be decoded at reduced size, down to this many times `size`."""
    box_reduce_factor: Literal[4] = 4
    """A large image is first averaged in blocks, down to this many times `size`."""
    resize: Literal["lanczos-stretch"] = "lanczos-stretch"

    @property
    def mode(self) -> str:
        return "L" if self.channels == 1 else "RGB"


@dataclass(frozen=True)
class OpenedImage:
    """A recognised image that isn't decoded yet."""

    content: bytes | Dataset | Image.Image
    format: str
    quick_only: bool = False

    @property
    def dataset(self) -> Dataset | None:
        return self.content if isinstance(self.content, Dataset) else None

    @property
    def header(self) -> DicomHeader | None:
        return None if self.dataset is None else DicomHeader.of(self.dataset)

    def decode(self, mode: str, at_least: int) -> tuple[Image.Image, raster.Box]:
        """The image in that mode, perhaps reduced, and the part of it that is the picture."""
        with _naming_the_damage(self.format):
            if isinstance(self.content, Dataset):
                if self.quick_only and not dicom.is_quick(self.content, _QUICK_PIXELS):
                    raise NotQuick
                image, box = dicom.decode(self.content, mode, at_least)
            elif isinstance(self.content, bytes):
                header = raster.open_header(self.content, self.format)
                if self.quick_only and not raster.is_quick(header, self.content, _QUICK_PIXELS):
                    raise NotQuick
                image, box = raster.decode(header, self.content, mode, at_least)
            else:
                image, box = raster.as_shown(self.content)
            converted = image if image.mode == mode else image.convert(mode)
            converted.load()
        return converted, box or (0, 0, *image.size)

    def fitted(self, mode: str, side: int, least: int = 1) -> Image.Image:
        """In its own proportions, with that longer side and at least `least` for the shorter."""
        image, box = self.decode(mode, side)
        extent = (box[2] - box[0], box[3] - box[1])
        width, height = (max(least, round(side * each / max(extent))) for each in extent)
        return image.resize((width, height), Image.Resampling.LANCZOS, box, reducing_gap=3)

    def pixels(self, recipe: Preprocessing) -> Pixels:
        """The model's input."""
        size = recipe.size
        image, box = self.decode(recipe.mode, size * recipe.jpeg_decode_factor)
        image = image.resize((size, size), Image.Resampling.LANCZOS, box, recipe.box_reduce_factor)
        return np.asarray(image).reshape(size, size, recipe.channels)


def open_image(source: ImageInput | OpenedImage, quick_only: bool = False) -> OpenedImage:
    """With `quick_only`, opening or decoding raises `NotQuick` rather than take long."""
    if isinstance(source, OpenedImage):
        return source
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
    format = None if dicom.has_preamble(data) else raster.sniff(data)
    if format:
        return OpenedImage(data, format, quick_only)
    if dicom.has_preamble(data) or dicom.is_bare(data):
        with _naming_the_damage("DICOM"):
            return OpenedImage(dicom.parse(data), "DICOM", quick_only)
    if not data:
        raise UnreadableImage("The file is empty.")
    start = data[:64].removeprefix(b"\xef\xbb\xbf").lstrip()
    kind = next((f"{k}, " for sign, k in _OTHER_FILES.items() if start.startswith(sign)), "")
    raise NotAnImage(f"The file is {kind}not a PNG, JPEG, TIFF, BMP, WebP or DICOM image.")


def read_file(path: Path) -> bytes:
    try:
        check_bytes(path.stat().st_size)
        if not path.is_file():
            raise NotAnImage("It is a folder, a pipe or a device, not a file.")
        return path.read_bytes()
    except FileNotFoundError:
        raise NotFound("There is no such file.") from None
    except OSError as error:
        raise UnreadableImage(f"The file can't be read: {error.strerror}.") from error


@contextmanager
def _naming_the_damage(format: str) -> Iterator[None]:
    try:
        yield
    except ConceptLensError:
        raise
    except Exception as error:  # decoders raise nearly anything on damaged input
        problem = f"The {format} file is damaged or cut short"
        raise UnreadableImage.caused_by(problem, error) from error


def silence_decoders() -> None:
    """For the command and the server: pydicom's warnings quote tag values, patients' among them."""
    for library in ("pydicom", "PIL"):
        warnings.filterwarnings("ignore", module=library)
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
