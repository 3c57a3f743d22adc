"""What one worker process holds: its models, threads and metrics."""

import asyncio
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from starlette.requests import Request

from ..cores import usable_cores
from ..errors import Overloaded
from ..explain.model import Model
from ..limits import MAX_DRAWINGS
from ..settings import Settings
from .batching import SharedGraph
from .catalogue import choose, load_models
from .metrics import Metrics
from .predictions import Predictions

_MOST_THREADS = 4  # beyond this they wait for Python's lock: more cores need more workers

T = TypeVar("T")


def _give_way() -> None:
    """Only on Linux does a thread have a priority of its own."""
    if sys.platform == "linux":
        with suppress(PermissionError):
            os.nice(5)


class Worker:
    def __init__(self, settings: Settings) -> None:
        self.models = load_models(settings)
        predictors = {name: model._predictor for name, model in self.models.items()}
        self.metrics = metrics = Metrics(predictors.values())
        threads = min(_MOST_THREADS, max(1, usable_cores() // settings.workers))
        # Pools of their own, so that neither a large file nor a traversal holds up a prediction.
        slow_files = ThreadPoolExecutor(threads + 1, initializer=_give_way)
        self._drawing = ThreadPoolExecutor(threads + 2, initializer=_give_way)
        self._drawings = 0
        self.predictions = {
            name: Predictions(predictor, metrics, threads, slow_files)
            for name, predictor in predictors.items()
        }
        for name, predictor in predictors.items():
            graphs, observe = (
                predictor.space.graphs,
                metrics.drawing_batch_size.labels(name).observe,
            )
            for graph in graphs.keys() & {"decoder", "editor"}:
                graphs[graph] = SharedGraph(graphs[graph], max(1, threads // 2), observe)
        self._timed = metrics.stages.labels("drawing").time
        self._depth = metrics.queue_depth.labels("drawing")
        metrics.workers.set(1)

    async def draw(self, work: Callable[[], T]) -> T:
        if self._drawings >= MAX_DRAWINGS:
            raise Overloaded("Too many pictures are waiting to be drawn. Try again shortly.")
        self._drawings += 1
        try:
            with self._depth.track_inprogress():
                return await asyncio.get_running_loop().run_in_executor(
                    self._drawing, self._draw, work
                )
        finally:
            self._drawings -= 1

    def _draw(self, work: Callable[[], T]) -> T:
        with self._timed():
            return work()


def worker_and_model(request: Request, name: str | None) -> tuple[Worker, Model]:
    worker: Worker = request.app.state.worker
    model = choose(worker.models, name)
    request.scope["conceptlens.model"] = model.name  # for the metrics and the log
    return worker, model
