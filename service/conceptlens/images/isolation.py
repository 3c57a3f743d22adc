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
from pydicom.encaps import encapsulate, get_frame
from pydicom.pixels import pixel_array
from pydicom.pixels.utils import get_j2k_parameters

from ..errors import MachineFault, UnreadableImage
from ..limits import DECODE_SECONDS
from ..util.machine import blame_the_machine
from ..util.workers import WorkerCrashed, WorkerProcess, WorkerRefused, deadline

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


def _pixels_alone(dataset: pydicom.Dataset, frame: bytes) -> bytes:
    """A DICOM file with the pixel data, its description, and no other tag."""
    pixels = pydicom.Dataset()
    for keyword in _PIXEL_DESCRIPTION:
        if keyword in dataset:
            setattr(pixels, keyword, dataset.get(keyword))
    pixels.add_new("PixelData", "OB", encapsulate([frame]))
    pixels.file_meta = pydicom.FileMetaDataset()
    pixels.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    file = io.BytesIO()
    pydicom.dcmwrite(file, pixels)
    return file.getvalue()


def decode_apart(dataset: pydicom.Dataset, frame: bytes) -> NDArray[Any]:
    """`pixel_array`, in a worker. Raises RuntimeError if that fails, crashes or hangs."""
    request = _pixels_alone(dataset, frame)
    worker = _take_worker()
    try:
        return np.load(io.BytesIO(worker.ask(request)))
    except WorkerRefused as refusal:
        if refusal.code == MachineFault.code:
            raise MachineFault(str(refusal)) from None
        raise RuntimeError(str(refusal)) from None
    except WorkerCrashed as crash:
        if crash.cause == "killed":
            raise MachineFault(
                "The system killed the decoder, perhaps for lack of memory."
            ) from crash
        if crash.cause == "bug":
            raise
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


def _decoded(dataset: pydicom.Dataset) -> NDArray[Any]:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax == pydicom.uid.JPEGExtended12Bit and dataset.BitsAllocated > 8:
        import imagecodecs  # pydicom's own choice for 12 bits is under the GPL

        return np.asarray(imagecodecs.jpeg8_decode(get_frame(dataset.PixelData, 0)))
    if syntax in pydicom.uid.JPEG2000TransferSyntaxes:
        # The stream says how deep it is. pydicom would cut it to the depth of the tags.
        stream = get_j2k_parameters(get_frame(dataset.PixelData, 0))
        if precision := stream.get("precision"):
            dataset.BitsStored = precision
            dataset.BitsAllocated = max(dataset.BitsAllocated, 8 if precision <= 8 else 16)
    return pixel_array(dataset, decoding_plugin=_plugin(syntax))


def handle(request: bytes) -> bytes:
    """The worker's side: from a DICOM file to its pixels as a .npy file."""
    reply = io.BytesIO()
    try:
        with deadline(DECODE_SECONDS):
            dataset = pydicom.dcmread(io.BytesIO(request), force=True)
            np.save(reply, _decoded(dataset))
    except ImportError:
        raise
    except Exception as error:  # decoders raise nearly anything on damaged input
        blame_the_machine(error)
        raise UnreadableImage(str(error).rpartition("plugins:")[2]) from error
    return reply.getvalue()
