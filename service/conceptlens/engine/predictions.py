"""One model's way from image files to predictions.

All that is waiting goes through decoding and the model in one go. Files that may be slow to
decode take a detour through a pool of their own, and hold up no other request.
"""

import asyncio
import timeit
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from time import perf_counter
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ..errors import ConceptLensError
from ..images import NotQuick, open_image
from ..runtime.model import Model, PreparedImage, predict_readable
from ..runtime.results import Prediction
from ..runtime.sessions import CUDA, CUDA_BATCHES
from .batching import Batcher
from .drift import DriftCounters
from .metrics import Metrics

QUICK_SECONDS = 0.005
"""A model that takes longer than this for one image never runs on the event loop."""

# On a CPU, larger or longer batches are no faster, and keep the first image waiting.
_CPU_BATCH = 16
_CPU_BATCH_SECONDS = 0.1


class _Waiting(NamedTuple):
    image: bytes | PreparedImage
    since: float


def _seconds_for_one_image(model: Model) -> float:
    case = model.blank_image()
    return min(timeit.repeat(lambda: model.predict([case]), number=1, repeat=5))


class PredictionQueue:
    def __init__(self, model: Model, metrics: Metrics, threads: int, slow_pool: Executor) -> None:
        self._model = model
        self._slow_pool = slow_pool
        self._drift = DriftCounters(model, metrics)
        self._is_default = False
        self._decode_seconds = metrics.stages.labels("decode")
        self._queue_seconds = metrics.stages.labels("queue")
        self._model_seconds = metrics.stages.labels("model")
        self._depth = metrics.queue_depth.labels("predict")

        seconds = _seconds_for_one_image(model)
        if model.provider == CUDA:
            largest = CUDA_BATCHES[-1]
        else:
            largest = max(1, min(_CPU_BATCH, int(_CPU_BATCH_SECONDS / seconds)))
        self._batcher: Batcher[_Waiting, Prediction] = Batcher(
            self._run, threads, largest, quick=seconds < QUICK_SECONDS
        )

    def set_default(self, is_default: bool) -> None:
        """Only the default version counts towards drift: another's concepts are others."""
        self._is_default = is_default
        if is_default:
            self._drift.announce()
        else:
            self._drift.withdraw()

    async def predict(self, image: bytes | NDArray[Any]) -> Prediction:
        self._depth.inc()
        try:
            if isinstance(image, bytes):
                with suppress(NotQuick):
                    return await self._batcher.submit(_Waiting(image, perf_counter()))
            loop = asyncio.get_running_loop()
            case = await loop.run_in_executor(self._slow_pool, self._decode, image, False)
            return await self._batcher.submit(_Waiting(case, perf_counter()))
        finally:
            self._depth.dec()

    def _decode(self, image: bytes | NDArray[Any], quick_only: bool) -> PreparedImage:
        started = perf_counter()
        case = self._model.read(open_image(image, quick_only))
        self._decode_seconds.observe(perf_counter() - started)
        return case

    def _read(self, waiting: _Waiting) -> PreparedImage:
        if isinstance(waiting.image, PreparedImage):
            return waiting.image
        return self._decode(waiting.image, quick_only=True)

    def _run(self, batch: Sequence[_Waiting]) -> list[Prediction | ConceptLensError]:
        taken = perf_counter()
        outcomes = predict_readable(batch, self._read, self._predict)
        for outcome, waiting in zip(outcomes, batch, strict=True):
            if not isinstance(outcome, ConceptLensError):
                self._queue_seconds.observe(taken - waiting.since)
        return outcomes

    def _predict(self, prepared: Sequence[PreparedImage]) -> list[Prediction]:
        started = perf_counter()
        predictions = self._model.predict(prepared)
        self._model_seconds.observe(perf_counter() - started)
        if self._is_default:
            self._drift.count(predictions)
        return predictions
