"""One model's way from uploads to JSON.

All that is waiting goes through decoding, the model and JSON in one go. Files that may be slow to
decode take a detour through a pool of their own, and hold up no other request.
"""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Executor
from time import perf_counter

import numpy as np
from pydantic_core import to_json

from ..errors import ConceptLensError
from ..explain.predictor import Case, Predictor, answer_readable
from ..explain.sessions import CUDA, CUDA_BATCHES
from ..images import NotQuick, open_image
from .batching import Batcher
from .metrics import Metrics
from .watching import ModelWatch

_CPU_BATCH = 16  # larger ones are no faster, and keep the first image waiting

Waiting = tuple[bytes | Case, float]
"""An image, and since when it waits."""


class Predictions:
    def __init__(
        self, predictor: Predictor, metrics: Metrics, threads: int, slow_pool: Executor
    ) -> None:
        self._predictor, self._slow_pool = predictor, slow_pool
        self._watch = ModelWatch(predictor, metrics)
        self._decoded, self._queued, self._computed = (
            metrics.stages.labels(stage).observe for stage in ("decode", "queue", "model")
        )
        self._depth = metrics.queue_depth.labels("predict")
        largest = CUDA_BATCHES[-1] if predictor.provider == CUDA else _CPU_BATCH
        self._batcher: Batcher[Waiting, bytes] = Batcher(
            self._run, threads if threads > 1 else 0, largest
        )

    async def json(self, image: bytes) -> bytes:
        self._depth.inc()
        try:
            try:
                return await self._batcher.submit((image, perf_counter()))
            except NotQuick:
                loop = asyncio.get_running_loop()
            case = await loop.run_in_executor(self._slow_pool, self._decode, image, False)
            return await self._batcher.submit((case, perf_counter()))
        finally:
            self._depth.dec()

    def _decode(self, image: bytes, quick_only: bool) -> Case:
        started = perf_counter()
        case = self._predictor.read(open_image(image, quick_only))
        self._decoded(perf_counter() - started)
        return case

    def _read(self, image: bytes | Case) -> Case:
        return image if isinstance(image, Case) else self._decode(image, quick_only=True)

    def _run(self, waiting: Sequence[Waiting]) -> list[bytes | ConceptLensError]:
        taken = perf_counter()
        answers = answer_readable((image for image, _ in waiting), self._read, self._answer)
        for answer, (_, since) in zip(answers, waiting, strict=True):
            if isinstance(answer, bytes):
                self._queued(taken - since)
        return answers

    def _answer(self, cases: Sequence[Case]) -> list[bytes]:
        started, predictor = perf_counter(), self._predictor
        batch = predictor.encode(np.stack([case.pixels for case in cases]))
        records = predictor.records(batch, [case.header for case in cases])
        answers = [to_json(record, inf_nan_mode="null") for record in records]
        self._computed(perf_counter() - started)
        self._watch.count(records)
        return answers
