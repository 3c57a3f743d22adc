"""Lets slow work in a thread stop once nobody is waiting for its result."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TypeVar

T = TypeVar("T")

_abandoned: contextvars.ContextVar[threading.Event] = contextvars.ContextVar("abandoned")


def stop_if_cancelled() -> None:
    """Raise `CancelledError` if this thread's work was cancelled. Call it between slow steps."""
    abandoned = _abandoned.get(None)
    if abandoned and abandoned.is_set():
        raise asyncio.CancelledError


async def run_cancellable(pool: Executor, work: Callable[[], T]) -> T:
    """Run `work` in the pool. If the calling task is cancelled, it stops at its next check."""
    abandoned, context = threading.Event(), contextvars.Context()
    context.run(_abandoned.set, abandoned)
    try:
        return await asyncio.get_running_loop().run_in_executor(pool, context.run, work)
    finally:
        abandoned.set()
