"""The one reader from files to pixels, for training and serving alike. See docs/images.md."""

from .header import DicomHeader
from .reader import (
    WHOLE,
    Framed,
    ImageInput,
    NotQuick,
    OpenedImage,
    Pixels,
    Preprocessing,
    Region,
    open_image,
    silence_decoders,
    within,
)

__all__ = [
    "WHOLE",
    "DicomHeader",
    "Framed",
    "ImageInput",
    "NotQuick",
    "OpenedImage",
    "Pixels",
    "Preprocessing",
    "Region",
    "open_image",
    "silence_decoders",
    "within",
]
