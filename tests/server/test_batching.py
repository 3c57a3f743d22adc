import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from conceptlens.server.batching import Batcher, SharedGraph
from helpers import eventually


def submit_all(items, cancel=None):
    """The first item keeps the one thread busy while the others arrive."""
    batches, busy, go = [], threading.Event(), threading.Event()

    def invert(batch):
        batches.append(list(batch))
        busy.set()
        go.wait()
        return [1 / item for item in batch]

    async def run():
        batcher = Batcher(invert, threads=1, largest=3)
        tasks = [asyncio.create_task(batcher.submit(items[0]))]
        await asyncio.to_thread(busy.wait)
        tasks += [asyncio.create_task(batcher.submit(item)) for item in items[1:]]
        await asyncio.sleep(0)
        if cancel is not None:
            tasks[cancel].cancel()
        go.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    return asyncio.run(run()), batches


def test_a_lone_item_runs_at_once_and_waiting_ones_share_bounded_batches():
    assert submit_all([1, 2, 4, 5, 10]) == ([1, 0.5, 0.25, 0.2, 0.1], [[1], [2, 4, 5], [10]])


def test_an_item_that_fails_its_batch_fails_alone():
    (_, first, failed, last), _ = submit_all([5, 1, 0, 2])
    assert (first, type(failed), last) == (1, ZeroDivisionError, 0.5)


def test_a_cancelled_item_costs_the_others_nothing():
    answers, _ = submit_all([5, 1, 2, 4], cancel=2)
    assert (answers[1], answers[3]) == (1, 0.25)


def test_threads_that_draw_share_a_run_and_each_gets_its_own_rows():
    runs, busy, go = [], threading.Event(), threading.Event()

    def graph(code):
        busy.set()
        go.wait()
        return {"picture": code * 2}

    shared = SharedGraph(graph, 1, runs.append)
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(shared, code=np.full(1, 1))]
        busy.wait()
        calls += [pool.submit(shared, code=np.full(rows, rows)) for rows in (2, 3, 4)]
        eventually(lambda: shared._batcher._waiting.qsize() == 3)
        go.set()
    assert [each.result()["picture"].tolist() for each in calls] == [[2], [4] * 2, [6] * 3, [8] * 4]
    assert runs == [1, 3]
