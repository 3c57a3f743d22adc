"""Spreads chunks of files over this computer's cores, or over a Dask cluster."""

import contextlib
import logging
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice

from ..extras import need_extra
from .lanes import Lane, Stopped
from .task import Item, Row, Task

Scored = Generator[tuple[Sequence[Item], list[Row]], None, None]

_CLUSTER_SECONDS = 30  # to connect, and to wait for a first worker

_mine = threading.local()


def score_here(task: Task, chunks: Iterator[Sequence[Item]], workers: int) -> Scored:
    lanes: list[Lane] = []

    def start() -> None:
        _mine.lane = Lane(task)
        lanes.append(_mine.lane)

    pool = ThreadPoolExecutor(workers, initializer=start)
    running: dict[Future[list[Row]], Sequence[Item]] = {}
    try:
        while True:
            for chunk in islice(chunks, 4 * workers - len(running)):
                running[pool.submit(lambda items: _mine.lane.score(items), chunk)] = chunk
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for lane in lanes:
            lane.close()


def _score_on_worker(task: Task, items: Sequence[Item]) -> list[Row]:
    """Runs in a Dask worker's thread, through a lane, so that no file can kill the worker."""
    if getattr(_mine, "task", None) != task:
        with contextlib.suppress(AttributeError):
            _mine.lane.close()
        _mine.task, _mine.lane = task, Lane(task)
    return _mine.lane.score(items)


def score_on_cluster(task: Task, chunks: Iterator[Sequence[Item]], address: str) -> Scored:
    """Dask itself sends a lost worker's chunks to another."""
    need_extra("cluster", "--cluster", "distributed")
    import distributed

    logging.getLogger("distributed").setLevel(logging.ERROR)
    try:
        with distributed.Client(address, timeout=_CLUSTER_SECONDS, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=_CLUSTER_SECONDS)
            finished = distributed.as_completed(loop=client.loop)
            running: dict[distributed.Future[list[Row]], Sequence[Item]] = {}
            window = done = 0
            while True:
                if done % 100 == 0:  # workers come and go
                    window = 4 * max(2, sum(client.nthreads().values()))
                for chunk in islice(chunks, max(0, window - len(running))):
                    future = client.submit(_score_on_worker, task, _Opaque(chunk), pure=False)
                    running[future] = chunk
                    finished.add(future)
                if not running:
                    return
                future, done = next(finished), done + 1
                yield running.pop(future), future.result()
    except Stopped:
        raise
    except Exception as error:  # Dask has no base class for its errors
        raise Stopped(
            f"The cluster at {address} failed: {error or type(error).__name__}"
        ) from error


class _Opaque(tuple[Item, ...]):
    """Dask looks into plain lists and tuples for tasks of its own."""
