"""The one reader from files to pixels, for training and serving alike. See docs/images.md."""

from .header import DicomHeader
from .reader import (
    ImageInput,
    NotQuick,
    OpenedImage,
    Pixels,
    Preprocessing,
    open_image,
    silence_decoders,
)

__all__ = [
    "DicomHeader",
    "ImageInput",
    "NotQuick",
    "OpenedImage",
    "Pixels",
    "Preprocessing",
    "open_image",
    "silence_decoders",
]
