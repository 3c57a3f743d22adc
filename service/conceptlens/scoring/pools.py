"""Spreads chunks of files over this computer's cores, or over a Dask cluster."""

import contextlib
import logging
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import TYPE_CHECKING

from ..extras import need_extra
from .lanes import Lane, Stopped
from .task import Item, Row, Task

if TYPE_CHECKING:
    import distributed

Scored = Generator[tuple[Sequence[Item], list[Row]], None, None]

_CLUSTER_SECONDS = 30  # to connect, and to wait for a first worker

_lanes: dict[int, Lane] = {}
"""By thread, in the job's own process or in a Dask worker."""


def _score(task: Task, items: Sequence[Item]) -> list[Row]:
    """Through this thread's lane, so that no file can kill this process."""
    lane = _lanes.get(thread := threading.get_ident())
    if lane is None or lane.task != task:
        if lane:  # its job was killed
            lane.close()
        lane = _lanes[thread] = Lane(task)
    return lane.score(items)


def _close_lanes(task: Task) -> None:
    for thread, lane in _lanes.copy().items():
        if lane.task == task:
            del _lanes[thread]
            lane.close()


def score_here(task: Task, chunks: Iterator[Sequence[Item]], workers: int) -> Scored:
    pool = ThreadPoolExecutor(workers)
    running: dict[Future[list[Row]], Sequence[Item]] = {}
    try:
        while True:
            for chunk in islice(chunks, 4 * workers - len(running)):
                running[pool.submit(_score, task, chunk)] = chunk
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        _close_lanes(task)


def score_on_cluster(task: Task, chunks: Iterator[Sequence[Item]], address: str) -> Scored:
    """Dask itself sends a lost worker's chunks to another."""
    need_extra("cluster", "--cluster", "distributed")
    import distributed

    logging.getLogger("distributed").setLevel(logging.ERROR)
    try:
        with distributed.Client(address, timeout=_CLUSTER_SECONDS, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=_CLUSTER_SECONDS)
            yield from _spread(client, task, chunks)
    except Stopped:
        raise
    except Exception as error:  # Dask has no base class for its errors
        raise Stopped(
            f"The cluster at {address} failed: {error or type(error).__name__}"
        ) from error


def _spread(client: "distributed.Client", task: Task, chunks: Iterator[Sequence[Item]]) -> Scored:
    import distributed

    finished = distributed.as_completed(loop=client.loop)
    running: dict[distributed.Future[list[Row]], Sequence[Item]] = {}
    window = done = 0
    try:
        while True:
            if done % 100 == 0:  # workers come and go
                window = 4 * max(2, sum(client.nthreads().values()))
            for chunk in islice(chunks, max(0, window - len(running))):
                future = client.submit(_score, task, _Opaque(chunk), pure=False)
                running[future] = chunk
                finished.add(future)
            if not running:
                return
            future, done = next(finished), done + 1
            yield running.pop(future), future.result()
    finally:
        with contextlib.suppress(Exception):  # a cluster that is lost needs no tidying
            client.cancel(list(running))
            client.run(_close_lanes, task, on_error="ignore")


class _Opaque(tuple[Item, ...]):
    """Dask looks into plain lists and tuples for tasks of its own."""
