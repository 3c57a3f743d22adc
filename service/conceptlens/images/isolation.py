"""Runs DICOM's JPEG-family decoders in worker processes.

They are C++ libraries that abort or hang on some damaged frames. That must cost one file, not the
server. Workers are started on demand and kept.
"""

import io
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.pixels import pixel_array

from ..errors import UnreadableImage
from ..limits import DECODE_SECONDS
from ..workers import WorkerCrashed, WorkerProcess, WorkerRefused, deadline

_idle: SimpleQueue[WorkerProcess] = SimpleQueue()
_PIXEL_DESCRIPTION = (
    "Rows",
    "Columns",
    "SamplesPerPixel",
    "PhotometricInterpretation",
    "PlanarConfiguration",
    "BitsAllocated",
    "BitsStored",
    "HighBit",
    "PixelRepresentation",
)


def _take_worker() -> WorkerProcess:
    while True:
        try:
            worker = _idle.get_nowait()
        except Empty:
            return WorkerProcess(__name__)
        if worker.is_alive():
            return worker
        worker.close()


def _pixels_alone(dataset: pydicom.Dataset) -> bytes:
    """A DICOM file with the pixel data, its description, and no other tag."""
    pixels = pydicom.Dataset()
    for keyword in _PIXEL_DESCRIPTION:
        if keyword in dataset:
            setattr(pixels, keyword, dataset.get(keyword))
    pixels.add_new("PixelData", "OB", dataset.PixelData)
    pixels.file_meta = pydicom.FileMetaDataset()
    pixels.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    file = io.BytesIO()
    pydicom.dcmwrite(file, pixels)
    return file.getvalue()


def decode_apart(dataset: pydicom.Dataset) -> NDArray[Any]:
    """`pixel_array`, in a worker. Raises RuntimeError if that fails, crashes or hangs."""
    request = _pixels_alone(dataset)
    worker = _take_worker()
    try:
        return np.load(io.BytesIO(worker.ask(request)))
    except WorkerRefused as refusal:
        raise RuntimeError(str(refusal)) from None
    except WorkerCrashed as crash:
        raise RuntimeError(f"the decoder crashed, or took over {DECODE_SECONDS} s") from crash
    finally:
        if worker.is_alive():
            _idle.put(worker)


def _plugin(syntax: pydicom.uid.UID) -> str:
    """One decoder for each syntax, so that what else is installed doesn't change the pixels."""
    if syntax in pydicom.uid.JPEG2000TransferSyntaxes:
        return "pylibjpeg"
    lossy_jpeg = (pydicom.uid.JPEGBaseline8Bit, pydicom.uid.JPEGExtended12Bit)
    return "pillow" if syntax in lossy_jpeg else "gdcm"


def handle(request: bytes) -> bytes:
    """The worker's side: from a DICOM file to its pixels as a .npy file."""
    reply = io.BytesIO()
    try:
        with deadline(DECODE_SECONDS):
            dataset = pydicom.dcmread(io.BytesIO(request), force=True)
            plugin = _plugin(dataset.file_meta.TransferSyntaxUID)
            np.save(reply, pixel_array(dataset, decoding_plugin=plugin))
    except Exception as error:  # decoders raise nearly anything on damaged input
        raise UnreadableImage(str(error).rpartition("plugins:")[2]) from error
    return reply.getvalue()
