"""Spreads chunks of files over this computer's cores, or over a Dask cluster."""

import contextlib
import logging
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import TYPE_CHECKING

from ..pipeline.processes import ScoringProcess, Stopped
from ..pipeline.records import FileResult, Item, WorkerSpec
from ..util.extras import need_extra

if TYPE_CHECKING:
    import distributed

Scored = Generator[tuple[Sequence[Item], list[FileResult]], None, None]

_CLUSTER_SECONDS = 30  # to connect, and to wait for a first worker

_processes: dict[int, ScoringProcess] = {}
"""By thread, in the job's own process or in a Dask worker."""


def _score(spec: WorkerSpec, items: Sequence[Item]) -> list[FileResult]:
    """Through this thread's worker process, so that no file can kill this one."""
    thread = threading.get_ident()
    process = _processes.get(thread)
    if process is None or process.spec != spec:
        if process:  # its job was killed
            process.close()
        process = _processes[thread] = ScoringProcess(spec)
    return process.score(items)


def _close_processes(spec: WorkerSpec) -> None:
    for thread, process in _processes.copy().items():
        if process.spec == spec:
            del _processes[thread]
            process.close()


def score_here(spec: WorkerSpec, chunks: Iterator[Sequence[Item]], workers: int) -> Scored:
    pool = ThreadPoolExecutor(workers)
    running: dict[Future[list[FileResult]], Sequence[Item]] = {}
    try:
        while True:
            for chunk in islice(chunks, 4 * workers - len(running)):
                running[pool.submit(_score, spec, chunk)] = chunk
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        _close_processes(spec)


def score_on_cluster(spec: WorkerSpec, chunks: Iterator[Sequence[Item]], address: str) -> Scored:
    """Dask itself sends a lost worker's chunks to another."""
    need_extra("cluster", "--cluster", "distributed")
    import distributed

    logging.getLogger("distributed").setLevel(logging.ERROR)
    try:
        with distributed.Client(address, timeout=_CLUSTER_SECONDS, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=_CLUSTER_SECONDS)
            yield from _spread(client, spec, chunks)
    except Stopped:
        raise
    except Exception as error:  # Dask has no base class for its errors
        raise Stopped(
            f"The cluster at {address} failed: {error or type(error).__name__}"
        ) from error


def _wait_for_a_result(client: "distributed.Client", finished: "distributed.as_completed") -> None:
    """Dask itself would wait for ever for a worker to come back."""
    checked = time.monotonic()
    while not finished.has_ready():
        time.sleep(0.02)
        if time.monotonic() - checked > 2:
            try:
                client.wait_for_workers(1, timeout=_CLUSTER_SECONDS)
            except TimeoutError:
                raise Stopped(f"The cluster has had no worker for {_CLUSTER_SECONDS} s.") from None
            checked = time.monotonic()


def _spread(
    client: "distributed.Client", spec: WorkerSpec, chunks: Iterator[Sequence[Item]]
) -> Scored:
    import distributed

    finished = distributed.as_completed(loop=client.loop)
    running: dict[distributed.Future[list[FileResult]], Sequence[Item]] = {}
    window = 0
    done = 0
    try:
        while True:
            if done % 100 == 0:  # workers come and go
                window = 4 * max(2, sum(client.nthreads().values()))
            for chunk in islice(chunks, max(0, window - len(running))):
                future = client.submit(_score, spec, _Opaque(chunk), pure=False)
                running[future] = chunk
                finished.add(future)
            if not running:
                return
            _wait_for_a_result(client, finished)
            future = next(finished)
            done += 1
            yield running.pop(future), future.result()
    finally:
        with contextlib.suppress(Exception):  # a cluster that is lost needs no tidying
            client.cancel(list(running))
            client.run(_close_processes, spec, on_error="ignore")


class _Opaque(tuple[Item, ...]):
    """Dask looks into plain lists and tuples for tasks of its own."""
