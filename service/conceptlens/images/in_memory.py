"""NumPy arrays and pydicom data sets, read as the files that they would be saved to."""

import copy
import io
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image

from ..errors import UnreadableImage
from ..limits import check_pixels


def from_array(array: NDArray[Any]) -> Image.Image | bytes:
    """Grey is (height, width). Colour has 3 or 4 channels last, and as floats runs from 0 to 1."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    is_colour = array.ndim == 3 and array.shape[2] in (3, 4)
    if not (array.ndim == 2 or is_colour) or array.dtype.kind not in "buif" or not array.size:
        raise UnreadableImage(
            "An array must be numbers, as (height, width) or (height, width, 1, 3 or 4). This one"
            f" is {array.dtype}, {array.shape}."
        )
    check_pixels(array.shape[1], array.shape[0])
    if not np.isfinite(array).all():
        raise UnreadableImage("The array holds NaN or infinity.")
    low, high = array.min(), array.max()
    if array.dtype.kind in "bf" and low >= 0 and high <= 1:
        return Image.fromarray((array * 255.0).round().astype(np.uint8))
    if array.dtype == np.uint16:
        return bytes(imagecodecs.png_encode(np.ascontiguousarray(array), level=0))
    if low >= 0 and high <= 255:
        return Image.fromarray(array.round().astype(np.uint8))
    if is_colour:
        raise UnreadableImage("A colour array must be from 0 to 1, from 0 to 255, or uint16.")
    return Image.fromarray(array.astype(np.float32 if array.dtype.kind == "f" else np.int32))


def from_dataset(dataset: pydicom.Dataset) -> bytes:
    """The caller's own stays as it is."""
    own, content = copy.deepcopy(dataset), io.BytesIO()
    own.preamble = bytes(128)
    own.ensure_file_meta()
    if "TransferSyntaxUID" not in own.file_meta and None in own.original_encoding:
        own.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    pydicom.dcmwrite(content, own)
    return content.getvalue()
