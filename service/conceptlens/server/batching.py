"""Batches that form by themselves: what arrives while the model is busy goes in together."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Generic, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Batcher(Generic[Item, Answer]):
    """There is no timer, so a lone request never waits. Use it from one event loop."""

    def __init__(
        self, run: Callable[[Sequence[Item]], Sequence[Answer]], executor: Executor, largest: int
    ) -> None:
        self._run, self._executor, self._largest = run, executor, largest
        self._waiting: list[tuple[Item, asyncio.Future[Answer]]] = []
        self._draining: asyncio.Task[None] | None = None

    async def submit(self, item: Item) -> Answer:
        future: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await future

    async def _drain(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[: self._largest], self._waiting[self._largest :]
            await self._answer(batch)

    async def _answer(self, batch: list[tuple[Item, asyncio.Future[Answer]]]) -> None:
        batch = [(item, future) for item, future in batch if not future.cancelled()]
        if not batch:
            return
        items, loop = [item for item, _ in batch], asyncio.get_running_loop()
        try:
            answers = await loop.run_in_executor(self._executor, self._run, items)
        except Exception as error:
            if len(batch) > 1:  # one by one, so that only the item at fault fails
                for entry in batch:
                    await self._answer([entry])
            elif not batch[0][1].cancelled():
                batch[0][1].set_exception(error)
            return
        for (_, future), answer in zip(batch, answers, strict=True):
            if not future.cancelled():
                future.set_result(answer)
