"""One process for each GPU runs the encoder, in batches, for all the workers that decode."""

import io
import json
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engine.batching import SharedGraph
from ..errors import MachineFault
from ..runtime.gpus import take_gpu, visible_gpus
from ..runtime.model import load_model
from ..runtime.reference import warm_and_check
from ..runtime.sessions import CUDA, CUDA_BATCHES, Arrays, why_no_cuda
from ..util.workers import WorkerProcess
from .records import WorkerSpec


def _send(connection: Connection, arrays: dict[str, Any]) -> None:
    content = io.BytesIO()
    np.savez(content, **arrays)
    connection.send_bytes(content.getbuffer())


def _receive(connection: Connection) -> Arrays:
    return dict(np.load(io.BytesIO(connection.recv_bytes())))


class RemoteEncoder:
    """Stands in for the encoder's graph, in a worker."""

    def __init__(self, address: str) -> None:
        self._connection = Client(address)

    def __call__(self, **inputs: NDArray[Any]) -> Arrays:
        try:
            _send(self._connection, inputs)
            return _receive(self._connection)
        except (EOFError, OSError) as error:
            raise MachineFault(
                "The process that runs the encoder on the GPU has failed."
            ) from error


def gpu_count(spec: WorkerSpec) -> int:
    """It opens no CUDA context."""
    return 0 if spec.device == "cpu" or why_no_cuda() else len(visible_gpus())


@contextmanager
def with_encoders(spec: WorkerSpec, count: int) -> Iterator[WorkerSpec]:
    """The job for this computer's workers. If CUDA fails under `auto`, they use their cores."""
    with ExitStack() as stack:
        addresses = []
        for number in range(count):
            folder = stack.enter_context(TemporaryDirectory(prefix="conceptlens-"))  # ours alone
            process = stack.enter_context(closing(WorkerProcess(__name__)))
            address = str(Path(folder, "encoder"))
            reply = process.ask(json.dumps([spec.model_dump(), number, address]).encode())
            if reply.decode() == CUDA or spec.device == "cpu":
                addresses.append(address)
        device = "cpu" if count else spec.device
        yield spec.model_copy(update={"encoders": tuple(addresses), "device": device})


def _answer(connection: Connection, graph: SharedGraph) -> None:
    with connection, suppress(EOFError, OSError):
        while True:
            _send(connection, graph(**_receive(connection)))


def _accept(listener: Listener, graph: SharedGraph) -> None:
    while True:
        threading.Thread(target=_answer, args=(listener.accept(), graph), daemon=True).start()


def handle(request: bytes) -> bytes:
    """The GPU process's side: checks the reference outputs, starts to serve, gives the provider."""
    fields, number, address = json.loads(request)
    spec = WorkerSpec.model_validate(fields)
    take_gpu(number)
    model = load_model(spec.bundle, spec.device, threads=1, copy=spec.copy_of_bundle)
    warm_and_check(model, only=["encoder"])
    graph = SharedGraph(model.graphs["encoder"], 1, lambda calls: None, CUDA_BATCHES[-1])
    threading.Thread(target=_accept, args=(Listener(address), graph), daemon=True).start()
    return model.provider.encode()
