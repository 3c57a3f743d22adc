"""Runs DICOM's JPEG-family decoders in worker processes.

They are C++ libraries that abort or hang on some damaged frames. That must cost one file, not the
server. Workers are started on demand and kept.
"""

import io
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import MachineFault, UnreadableImage
from ..limits import DECODE_SECONDS
from ..util.machine import blame_the_machine
from ..util.workers import WorkerCrashed, WorkerProcess, WorkerRefused, deadline
from . import streams

_idle: SimpleQueue[WorkerProcess] = SimpleQueue()


def _take_worker() -> WorkerProcess:
    while True:
        try:
            worker = _idle.get_nowait()
        except Empty:
            return WorkerProcess(__name__)
        if worker.is_alive():
            return worker
        worker.close()


def decode_apart(frame: bytes, tags_say_ycbcr: bool) -> NDArray[Any]:
    """`streams.decode`, in a worker. Raises RuntimeError if that fails, crashes or hangs."""
    request = bytes([tags_say_ycbcr]) + frame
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


def handle(request: bytes) -> bytes:
    """The worker's side: from a frame to its pixels as a .npy file."""
    reply = io.BytesIO()
    try:
        with deadline(DECODE_SECONDS):
            np.save(reply, streams.decode(request[1:], bool(request[0])))
    except ImportError:
        raise
    except Exception as error:  # decoders raise nearly anything on damaged input
        blame_the_machine(error)
        raise UnreadableImage(str(error)) from error
    return reply.getvalue()
