"""One process's models, with the threads and queues that run them."""

import asyncio
import os
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from ..errors import InvalidRequest, NotFound, Overloaded
from ..limits import MAX_DRAWINGS
from ..runtime.model import Model
from ..runtime.results import Prediction
from .batching import SharedGraph
from .metrics import Metrics
from .predictions import PredictionQueue

_MOST_THREADS = 4  # beyond this they wait for Python's lock: more cores need more processes

T = TypeVar("T")


def _lower_priority() -> None:
    """Of this thread. Only on Linux does a thread have a priority of its own."""
    if sys.platform == "linux":
        with suppress(PermissionError):
            os.nice(5)


class Engine:
    """Call `predict` and `draw` from one event loop. Neither holds it up for long."""

    def __init__(self, models: Mapping[str, Model], cores: int) -> None:
        self.models = models
        self.metrics = Metrics(models.values())
        threads = min(_MOST_THREADS, max(1, cores))
        # Pools of their own, so that neither a large file nor a traversal holds up a prediction.
        slow_files = ThreadPoolExecutor(threads + 1, initializer=_lower_priority)
        self._drawing_pool = ThreadPoolExecutor(threads + 2, initializer=_lower_priority)
        self._drawings = 0
        self._queues = {}
        for name, model in models.items():
            self._queues[name] = PredictionQueue(model, self.metrics, threads, slow_files)
            self._batch_drawings(model, max(1, threads // 2))
        self._drawing_seconds = self.metrics.stages.labels("drawing")
        self._drawing_depth = self.metrics.queue_depth.labels("drawing")
        self.metrics.workers.set(1)

    def _batch_drawings(self, model: Model, threads: int) -> None:
        on_run = self.metrics.drawing_batch_size.labels(model.id.name).observe
        graphs = model.concepts.drawing_graphs
        for name, graph in graphs.items():
            graphs[name] = SharedGraph(graph, threads, on_run)

    def choose(self, name: str | None) -> Model:
        """The model with that name. The name may be left out if there is only one."""
        served = ", ".join(self.models)
        if not name and len(self.models) == 1:
            return next(iter(self.models.values()))
        if not name:
            raise InvalidRequest(f"Choose a model with ?model=. Served: {served}.")
        if name not in self.models:
            raise NotFound(f"There is no model {name[:80]!r}. Served: {served}.")
        return self.models[name]

    async def predict(self, model: Model, image: bytes) -> Prediction:
        """For an image file's content, in a batch with whatever else is waiting."""
        return await self._queues[model.id.name].predict(image)

    async def draw(self, work: Callable[[], T]) -> T:
        """Runs slow work, such as a traversal, on a thread that gives way to predictions."""
        if self._drawings >= MAX_DRAWINGS:
            raise Overloaded("Too many pictures are waiting to be drawn. Try again shortly.")

        def timed() -> T:
            with self._drawing_seconds.time():
                return work()

        self._drawings += 1
        try:
            with self._drawing_depth.track_inprogress():
                return await asyncio.get_running_loop().run_in_executor(self._drawing_pool, timed)
        finally:
            self._drawings -= 1
