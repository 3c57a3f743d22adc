"""Runs DICOM's JPEG-family decoders in helper processes.

They are C++ libraries that abort or hang on some damaged frames. That must cost one file, not the
server. Helpers are started on demand and kept. Run as a script, this file is the helper.
"""

import contextlib
import io
import os
import struct
import subprocess
import sys
import threading
from queue import Empty, SimpleQueue
from typing import IO, Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.pixels import pixel_array

_idle: "SimpleQueue[subprocess.Popen[bytes]]" = SimpleQueue()
_DESCRIPTION = (
    *("Rows", "Columns", "SamplesPerPixel", "PhotometricInterpretation", "PlanarConfiguration"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation"),
)


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(struct.pack("<Q", len(message)))
    pipe.write(message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes:
    head = pipe.read(8)
    if len(head) == 8:
        (length,) = struct.unpack("<Q", head)
        if len(message := pipe.read(length)) == length:
            return message
    raise EOFError


def _helper() -> "subprocess.Popen[bytes]":
    with contextlib.suppress(Empty):
        while (helper := _idle.get_nowait()).poll() is not None:
            helper.communicate()
        return helper
    return subprocess.Popen(
        [sys.executable, "-P", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C is the parent's business; the helper ends with its pipe
    )


def decode_apart(dataset: pydicom.Dataset) -> NDArray[Any]:
    """`pixel_array`, in a helper. Raises RuntimeError if that fails, crashes or hangs."""
    from ..limits import DECODE_SECONDS  # here, because the helper runs outside the package

    pixels = pydicom.Dataset()
    for name in filter(dataset.__contains__, _DESCRIPTION):
        setattr(pixels, name, dataset.get(name))
    pixels.add_new("PixelData", "OB", dataset.PixelData)
    pixels.file_meta = pydicom.FileMetaDataset()
    pixels.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    request = io.BytesIO()
    pydicom.dcmwrite(request, pixels)

    helper = _helper()
    assert helper.stdin and helper.stdout
    watchdog = threading.Timer(DECODE_SECONDS, helper.kill)
    watchdog.start()
    try:
        _send(helper.stdin, request.getvalue())
        reply = _receive(helper.stdout)
    except (EOFError, OSError):
        helper.kill()
        helper.communicate()
        raise RuntimeError(f"the decoder crashed, or took over {DECODE_SECONDS} s") from None
    finally:
        watchdog.cancel()
    _idle.put(helper)
    if not reply.startswith(np.lib.format.MAGIC_PREFIX):
        raise RuntimeError(reply.decode())
    array: NDArray[Any] = np.load(io.BytesIO(reply))
    return array


def _plugin(syntax: pydicom.uid.UID) -> str:
    """One decoder for each syntax, so that what else is installed doesn't change the pixels."""
    if syntax in pydicom.uid.JPEG2000TransferSyntaxes:
        return "pylibjpeg"
    lossy_jpeg = (pydicom.uid.JPEGBaseline8Bit, pydicom.uid.JPEGExtended12Bit)
    return "pillow" if syntax in lossy_jpeg else "gdcm"


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # decoders print
    with contextlib.suppress(EOFError):
        while True:
            request, reply = _receive(sys.stdin.buffer), io.BytesIO()
            try:
                dataset = pydicom.dcmread(io.BytesIO(request), force=True)
                plugin = _plugin(dataset.file_meta.TransferSyntaxUID)
                np.save(reply, pixel_array(dataset, decoding_plugin=plugin))
            except Exception as error:
                reply.write(str(error).rpartition("plugins:")[2].encode())
            _send(replies, reply.getvalue())


if __name__ == "__main__":
    _serve()
