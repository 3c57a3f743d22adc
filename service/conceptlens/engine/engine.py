"""One process's models, with the threads and queues that run them."""

import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from numpy.typing import NDArray

from ..errors import InvalidRequest, NotFound, Overloaded
from ..limits import MAX_DRAWINGS
from ..runtime.model import Model
from ..runtime.results import Prediction
from ..util.cancellation import run_cancellable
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

    def __init__(self, models: Iterable[Model], cores: int) -> None:
        self.defaults: dict[str, Model] = {}
        """By name. At first, each name's first version."""
        self.versions: dict[str, dict[str, Model]] = {}
        self.metrics = Metrics(self.defaults.values())
        self._threads = min(_MOST_THREADS, max(1, cores))
        # Pools of their own, so that neither a large file nor a traversal holds up a prediction.
        self._slow_files = ThreadPoolExecutor(self._threads + 1, initializer=_lower_priority)
        self._drawing_pool = ThreadPoolExecutor(self._threads + 2, initializer=_lower_priority)
        self._drawings = 0
        self._queues: dict[Model, PredictionQueue] = {}
        for model in models:
            self.add(model)
            if model.id.name not in self.defaults:
                self.set_default(model)
        self._drawing_seconds = self.metrics.stages.labels("drawing")
        self._drawing_depth = self.metrics.queue_depth.labels("drawing")
        self.metrics.workers.set(1)

    def add(self, model: Model) -> None:
        """A version. Like `set_default`, it may be called from any thread while others predict."""
        self._queues[model] = PredictionQueue(model, self.metrics, self._threads, self._slow_files)
        self._batch_drawings(model, max(1, self._threads // 2))
        name = model.id.name
        self.versions[name] = {**self.versions.get(name, {}), model.id.version: model}

    def set_default(self, model: Model) -> None:
        """Requests that are under way finish with the version that they began with."""
        if old := self.defaults.get(model.id.name):
            self._queues[old].set_default(False)
        self._queues[model].set_default(True)
        self.defaults[model.id.name] = model

    def _batch_drawings(self, model: Model, threads: int) -> None:
        on_run = self.metrics.drawing_batch_size.labels(model.id.name).observe
        graphs = model.painter.graphs if model.painter else {}
        for name, graph in graphs.items():
            graphs[name] = SharedGraph(graph, threads, on_run)

    def choose(self, name: str | None, version: str | None = None) -> Model:
        """The name may be left out if there is only one, and the version for the default."""
        if not name and len(self.defaults) == 1:
            name = next(iter(self.defaults))
        if not name:
            raise InvalidRequest(
                f"Choose a model with ?model=. Served: {', '.join(self.defaults)}."
            )
        if name not in self.defaults:
            raise NotFound(f"There is no model {name[:80]!r}. Served: {', '.join(self.defaults)}.")
        if not version:
            return self.defaults[name]
        if version not in (versions := self.versions[name]):
            raise NotFound(
                f"{name} has no version {version[:80]!r}. Served: {', '.join(versions)}."
            )
        return versions[version]

    async def predict(self, model: Model, image: bytes | NDArray[Any]) -> Prediction:
        """Predict for an image's file or pixels, in a batch with whatever else is waiting."""
        return await self._queues[model].predict(image)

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
                return await run_cancellable(self._drawing_pool, timed)
        finally:
            self._drawings -= 1
