"""One process for each GPU runs the graphs, in batches, for all the workers of a command.

Workers with their own CUDA contexts would each take GPU memory, and take turns on the GPU. They
meet in a folder instead. The first worker that finds no process for its GPU there starts one, which
ends with that worker. The next worker that needs it then starts another.
"""

import hashlib
import io
import json
import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from ..choices import Device
from ..errors import ConceptLensError, DeviceUnavailable, MachineFault
from ..runtime.gpus import take_gpu, visible_gpus
from ..runtime.sessions import CUDA_BATCHES, Arrays, Graph, OpenGraph, why_no_cuda
from ..util.workers import WorkerCrashed, WorkerProcess
from .batching import SharedGraph

_DESCRIPTION = ("inputs", "provider", "why_cpu", "cuda_batches")
_started: dict[Path, WorkerProcess] = {}


def gpu_count(device: Device) -> int:
    """Return how many GPUs a command with that device can share. It opens no CUDA context."""
    return 0 if device == "cpu" or os.name != "posix" or why_no_cuda() else len(visible_gpus())


def meeting_folder(command: str) -> Path:
    """Return where the workers of the command with that random id meet on this computer."""
    return Path(tempfile.gettempdir(), f"conceptlens-{command}")


def graph_opener(command: str, worker: int, device: Device) -> OpenGraph:
    """Return how the worker with that number opens graphs: on its GPU, if there are any."""
    count = gpu_count(device)
    return partial(_open, meeting_folder(command) / str(worker % count)) if count else Graph


def _open(
    address: Path, name: str, content: bytes, device: Device, threads: int, side: int
) -> Graph:
    if device == "cpu":
        return Graph(name, content, device, threads, side)
    remote = RemoteGraph(address, name, content, device, side)
    if not remote.why_cpu:
        return remote
    own = Graph(name, content, "cpu", threads, side)  # one process on the CPU would be a bottleneck
    own.why_cpu = remote.why_cpu
    return own


def _send(connection: Connection, arrays: dict[str, Any]) -> None:
    content = io.BytesIO()
    np.savez(content, **arrays)
    connection.send_bytes(content.getbuffer())


def _receive(connection: Connection) -> Arrays:
    return dict(np.load(io.BytesIO(connection.recv_bytes())))


def _connect(address: Path) -> Connection:
    """Connect to the process of the GPU whose number is the address's name, or start it first."""
    address.parent.mkdir(mode=0o700, exist_ok=True)
    if address.parent.lstat().st_uid != os.getuid():
        raise MachineFault(f"{address.parent} belongs to another user.")
    with FileLock(address.with_suffix(".lock")):
        with suppress(FileNotFoundError, ConnectionRefusedError):
            return Client(str(address))
        address.unlink(missing_ok=True)
        if address in _started:
            _started[address].close()
        _started[address] = WorkerProcess(__name__)
        _started[address].ask(os.fsencode(address))
        return Client(str(address))


class RemoteGraph(Graph):
    """A graph that a GPU's process runs. Each thread has its own connection to it."""

    def __init__(self, address: Path, name: str, content: bytes, device: Device, side: int) -> None:
        self._address, self._content = address, content
        self._request = json.dumps([name, device, side]).encode()
        self._of_thread = threading.local()
        self._with_a_second_try(lambda connection: None)

    def _connection(self) -> Connection:
        if not hasattr(self._of_thread, "connection"):
            connection = _connect(self._address)
            connection.send_bytes(self._request)
            connection.send_bytes(self._content)
            description = json.loads(connection.recv_bytes())
            if "error" in description:
                raise DeviceUnavailable(description["error"])
            vars(self).update(description)
            self._of_thread.connection = connection
        return self._of_thread.connection

    def _with_a_second_try(self, exchange: Callable[[Connection], Any]) -> Any:
        """The process may have ended with the worker that started it."""
        for _ in range(2):
            try:
                return exchange(self._connection())
            except (EOFError, OSError, WorkerCrashed) as error:
                vars(self._of_thread).clear()
                cause = error
        raise MachineFault("The process that runs the model on the GPU has failed.") from cause

    def __call__(self, **inputs: NDArray[Any]) -> Arrays:
        def exchange(connection: Connection) -> Arrays:
            _send(connection, inputs)
            return _receive(connection)

        return self._with_a_second_try(exchange)


class _Host:
    """The side of the GPU's process. It opens each graph once, for all who ask."""

    def __init__(self) -> None:
        self._graphs: dict[bytes, tuple[SharedGraph, dict[str, Any]]] = {}
        self._lock = threading.Lock()

    def _opened(self, request: bytes, content: bytes) -> tuple[SharedGraph, dict[str, Any]]:
        key = request + hashlib.sha256(content).digest()
        with self._lock:
            if key not in self._graphs:
                name, device, side = json.loads(request)
                graph = Graph(name, content, device, 1, side)
                shared = SharedGraph(graph, 1, lambda calls: None, CUDA_BATCHES[-1])
                self._graphs[key] = shared, {each: getattr(graph, each) for each in _DESCRIPTION}
        return self._graphs[key]

    def _answer(self, connection: Connection) -> None:
        with connection, suppress(EOFError, OSError):
            try:
                graph, description = self._opened(connection.recv_bytes(), connection.recv_bytes())
            except ConceptLensError as error:
                return connection.send_bytes(json.dumps({"error": str(error)}).encode())
            connection.send_bytes(json.dumps(description).encode())
            while True:
                _send(connection, graph(**_receive(connection)))

    def accept(self, listener: Listener) -> None:
        while True:
            threading.Thread(target=self._answer, args=(listener.accept(),), daemon=True).start()


def handle(request: bytes) -> bytes:
    """Start to serve at the address that the request holds."""
    address = Path(os.fsdecode(request))
    take_gpu(int(address.name))
    listener = Listener(str(address), backlog=128)
    threading.Thread(target=_Host().accept, args=(listener,), daemon=True).start()
    return b""
