"""What one worker process holds: its models, threads, batchers and metrics."""

import asyncio
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from starlette.requests import Request

from ..explain.model import Model
from ..explain.predictor import Case
from ..explain.results import Prediction
from ..settings import Settings
from .batching import Batcher
from .catalogue import choose, load_models
from .metrics import Metrics

_LARGEST_BATCH = 32

T = TypeVar("T")


class Worker:
    def __init__(self, settings: Settings) -> None:
        self.models, self.metrics = load_models(settings), Metrics()
        # Pools of their own, so that neither a large file nor a traversal holds up the model.
        cores = max(2, (os.cpu_count() or 1) // settings.workers)
        self._decoding, self._drawing = ThreadPoolExecutor(min(8, 2 * cores)), ThreadPoolExecutor(2)
        self._batchers = {
            name: Batcher(partial(self._run, model), ThreadPoolExecutor(1), _LARGEST_BATCH)
            for name, model in self.models.items()
        }
        for model in self.models.values():
            self.metrics.model_info.labels(model.name, model.version, model.info().provider).set(1)

    def _run(self, model: Model, cases: Sequence[Case]) -> list[Prediction]:
        predictions = model._predictor.predict(cases)
        self.metrics.batch_size.labels(model.name).observe(len(cases))
        self.metrics.unfamiliar.labels(model.name).inc(
            sum(p.familiar is False for p in predictions)
        )
        for prediction in predictions:
            for label in prediction.predicted:
                self.metrics.predictions.labels(model.name, label).inc()
        return predictions

    async def predict(self, model: Model, image: bytes) -> Prediction:
        loop = asyncio.get_running_loop()
        case = await loop.run_in_executor(self._decoding, model._predictor.read, image)
        return await self._batchers[model.name].submit(case)

    async def draw(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._drawing, work)


def worker_and_model(request: Request, name: str | None) -> tuple[Worker, Model]:
    worker: Worker = request.app.state.worker
    model = choose(worker.models, name)
    request.scope["conceptlens.model"] = model.name  # for the metrics
    return worker, model
