"""Worker processes, for work that may crash or hang. One protocol serves them all.

A request and its reply are bytes, each sent with its length. A worker's module has a function
`handle(request) -> reply`. Whatever goes wrong in it reaches the caller with its traceback.
"""

import contextlib
import faulthandler
import importlib
import json
import os
import signal
import struct
import subprocess
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Literal

from ..errors import ConceptLensError, MachineFault
from .machine import in_words

_HEADER = struct.Struct("<cQ")  # the kind of message, and its length
_KILLED = -9  # the exit status after SIGKILL, which is how a system reclaims memory
_DATA, _REFUSAL, _FAULT = b"d", b"r", b"f"

# In a Bento, the package's folder isn't on a new interpreter's path.
_IMPORT_ROOT = Path(__file__).parents[__name__.count(".")]
_START = f"import sys; sys.path.append(sys.argv[1]); import {__name__} as w; w.serve(sys.argv[2])"


class WorkerRefused(ConceptLensError):
    """The worker raised a `ConceptLensError` or an `OSError`, whose message this carries."""

    def __init__(self, message: str, code: str = ConceptLensError.code) -> None:
        super().__init__(message)
        self.code = code


class WorkerCrashed(Exception):
    """The worker gave no reply.

    The cause is a `bug` for an unexpected exception, `killed` if something outside ended it, and
    otherwise a `crash`: native code aborted, or the deadline passed.
    """

    def __init__(self, traceback: str, cause: Literal["bug", "killed", "crash"]) -> None:
        super().__init__("A worker process crashed.")
        self.cause = cause
        self.traceback = traceback
        self.add_note(traceback)


def _send(pipe: IO[bytes], kind: bytes, content: bytes) -> None:
    pipe.write(_HEADER.pack(kind, len(content)))
    pipe.write(content)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> tuple[bytes, bytes]:
    """A message's kind and content. Raises EOFError if the other side is gone."""
    header = pipe.read(_HEADER.size)
    if len(header) < _HEADER.size:
        raise EOFError
    kind, length = _HEADER.unpack(header)
    content = pipe.read(length)
    if len(content) < length:
        raise EOFError
    return kind, content


class WorkerProcess:
    """Answers one request at a time. It ends when it is closed, or when its caller ends."""

    def __init__(self, module: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, str(_IMPORT_ROOT), module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is the caller's business
        )

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: bytes) -> bytes:
        """The reply. After `WorkerCrashed` the process is closed; after a refusal it goes on."""
        assert self._process.stdin and self._process.stdout
        try:
            _send(self._process.stdin, _DATA, request)
            kind, content = _receive(self._process.stdout)
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)  # or closing it would look like that kill
            killed = self._process.returncode == _KILLED
            raise WorkerCrashed(self.close(), "killed" if killed else "crash") from None
        if kind == _REFUSAL:
            raise WorkerRefused(*json.loads(content))
        if kind == _FAULT:
            self.close()
            raise WorkerCrashed(json.loads(content), "bug")
        return content

    def kill(self) -> None:
        """Safe from any thread. A pending `ask` raises `WorkerCrashed`."""
        self._process.kill()
        self._process.wait()

    def close(self) -> str:
        """Ends the process, and gives what it last said: a crash's traceback, and its status."""
        self._process.kill()
        assert self._process.stderr
        report = b"" if self._process.stderr.closed else self._process.communicate()[1]
        status = self._process.returncode
        end = "Timeout." if status == -signal.SIGALRM else f"Exit status {status}."
        return report.decode(errors="replace") + end


@contextlib.contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """In a worker: ends the process if the block takes longer, even while C code holds the GIL."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def serve(module: str) -> None:
    """The worker's side: answers requests with the module's `handle` until its input ends."""
    replies = os.fdopen(os.dup(1), "wb")
    crash_reports = os.dup(2)  # the caller reads them after a crash
    faulthandler.enable(crash_reports)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # so that a `deadline` ends the process
    faulthandler.register(signal.SIGALRM, crash_reports, chain=True)
    discarded = os.open(os.devnull, os.O_WRONLY)
    os.dup2(discarded, 1)  # decoders print, and may quote a patient's file
    os.dup2(discarded, 2)
    while True:
        try:
            _, request = _receive(sys.stdin.buffer)
        except EOFError:
            return
        try:
            reply = _DATA, importlib.import_module(module).handle(request)
        except ConceptLensError as error:
            reply = _REFUSAL, json.dumps([str(error), error.code]).encode()
        except (OSError, MemoryError) as error:
            reply = _REFUSAL, json.dumps([in_words(error), MachineFault.code]).encode()
        except Exception:
            reply = _FAULT, json.dumps(traceback.format_exc()).encode()
        _send(replies, *reply)
