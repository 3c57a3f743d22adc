"""Batches that form by themselves: what arrives while the model is busy goes in together."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..runtime.sessions import Arrays, batch_size
from ..util.cancellation import stop_if_cancelled

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class _Request(NamedTuple, Generic[Item, Answer]):
    item: Item
    reply: Callable[[Answer | Exception], object]
    is_cancelled: Callable[[], bool] = lambda: False


class Batcher(Generic[Item, Answer]):
    """There is no timer, so a lone item never waits. `run` may answer an item with an error.

    Waking a thread and sharing Python's lock with it is slow beside a small model's prediction.
    So if `run` is `quick`, the event loop itself runs a lone item, and with one thread to spare
    every batch. Otherwise the loop runs nothing.
    """

    def __init__(
        self,
        run: Callable[[Sequence[Item]], Sequence[Answer | Exception]],
        threads: int,
        largest: int,
        quick: bool = False,
    ) -> None:
        self._run = run
        self._largest = largest
        self._quick = quick
        self._threads = 0 if quick and threads == 1 else threads
        self._arrived: list[tuple[Item, asyncio.Future[Answer | Exception]]] = []
        self._unanswered = 0
        self._waiting: SimpleQueue[_Request[Item, Answer]] = SimpleQueue()
        for _ in range(self._threads):
            threading.Thread(target=self._serve, daemon=True).start()

    async def submit(self, item: Item) -> Answer:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Answer | Exception] = loop.create_future()
        if not self._arrived:
            loop.call_soon(self._dispatch, loop)  # after the requests that came with this one
        self._arrived.append((item, future))
        self._unanswered += 1
        try:
            return _raised(await future)
        finally:
            self._unanswered -= 1
            del future  # or an error and its traceback would keep each other, and the upload

    def _dispatch(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._quick and (not self._threads or self._unanswered <= 1):
            self._run_on_the_loop(loop)
            return
        for item, future in self._arrived:
            reply = partial(loop.call_soon_threadsafe, partial(_settle, future))
            self._waiting.put(_Request(item, reply, future.cancelled))
        self._arrived = []

    def _run_on_the_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        batch = [each for each in self._arrived[: self._largest] if not each[1].cancelled()]
        del self._arrived[: self._largest]
        answers = self._answers([item for item, _ in batch])
        for (_, future), answer in zip(batch, answers, strict=True):
            _settle(future, answer)
        if self._arrived:
            loop.call_soon(self._dispatch, loop)

    def call(self, item: Item) -> Answer:
        """`submit`, for threads."""
        reply: SimpleQueue[Answer | Exception] = SimpleQueue()
        self._waiting.put(_Request(item, reply.put))
        return _raised(reply.get())

    def _serve(self) -> None:
        while True:
            self._serve_one_batch()

    def _serve_one_batch(self) -> None:
        batch = [self._waiting.get()]
        with suppress(Empty):
            while len(batch) < self._largest:
                batch.append(self._waiting.get_nowait())
        batch = [request for request in batch if not request.is_cancelled()]
        answers = self._answers([request.item for request in batch])
        for request, answer in zip(batch, answers, strict=True):
            request.reply(answer)

    def _answers(self, items: Sequence[Item]) -> Sequence[Answer | Exception]:
        try:
            return self._run(items) if items else []
        except Exception as error:
            if len(items) == 1:
                return [error]
            return [self._answers([item])[0] for item in items]  # only the one at fault fails


def _settle(future: "asyncio.Future[Any]", answer: object) -> None:
    if not future.cancelled():
        future.set_result(answer)


def _raised(answer: Answer | Exception) -> Answer:
    try:
        if isinstance(answer, Exception):
            raise answer
        return answer
    finally:
        del answer  # as in `submit`


class SharedGraph:
    """Stands in for a graph, and joins the calls of several threads into one run."""

    def __init__(
        self,
        graph: Callable[..., Arrays],
        threads: int,
        on_run: Callable[[int], None],
        largest: int = 8,
    ) -> None:
        self._graph = graph
        self._on_run = on_run
        self._batcher: Batcher[Arrays, Arrays] = Batcher(self._run, threads, largest)

    def __call__(self, **inputs: NDArray[Any]) -> Arrays:
        stop_if_cancelled()
        return self._batcher.call(inputs)

    def _run(self, calls: Sequence[Arrays]) -> list[Arrays]:
        joined = {name: np.concatenate([call[name] for call in calls]) for name in calls[0]}
        ends = np.cumsum([batch_size(call) for call in calls]).tolist()
        outputs = self._graph(**joined)
        self._on_run(len(calls))
        return [
            {name: output[start:end] for name, output in outputs.items()}
            for start, end in zip([0, *ends], ends, strict=False)
        ]
