import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from conceptlens.engine.batching import Batcher, SharedGraph
from helpers import eventually


def submit_all(items, threads=1, cancel=None, quick=True):
    batches = []

    def invert(batch):
        batches.append((list(batch), threading.current_thread() is threading.main_thread()))
        return [1 / item for item in batch]

    async def run():
        batcher = Batcher(invert, threads, largest=3, quick=quick)
        tasks = [asyncio.create_task(batcher.submit(item)) for item in items]
        await asyncio.sleep(0)
        if cancel is not None:
            tasks[cancel].cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    return asyncio.run(run()), batches


def test_items_that_arrive_together_share_batches_of_bounded_size():
    assert submit_all([1, 2, 4, 5]) == ([1, 0.5, 0.25, 0.2], [([1, 2, 4], True), ([5], True)])


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("items", [[2], [1, 2, 4, 5]])
def test_slow_work_never_runs_in_the_loop(threads, items):
    answers, batches = submit_all(items, threads, quick=False)
    assert answers == [1 / item for item in items] and not any(in_loop for _, in_loop in batches)


def test_a_lone_item_runs_in_the_loop_and_several_go_to_the_threads():
    assert submit_all([2], threads=2) == ([0.5], [([2], True)])
    answers, batches = submit_all([1, 2, 4, 5], threads=2)
    assert answers == [1, 0.5, 0.25, 0.2] and not any(in_loop for _, in_loop in batches)


@pytest.mark.parametrize("threads", [1, 2])
def test_an_item_that_fails_its_batch_fails_alone(threads):
    (first, failed, last), _ = submit_all([1, 0, 2], threads)
    assert (first, type(failed), last) == (1, ZeroDivisionError, 0.5)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_cancelled_item_costs_the_others_nothing(threads):
    answers, _ = submit_all([1, 2, 4], threads, cancel=1)
    assert (answers[0], answers[2]) == (1, 0.25)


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
