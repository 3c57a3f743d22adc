import asyncio
from concurrent.futures import ThreadPoolExecutor

from conceptlens.server.batching import Batcher


def submit_all(items, cancel=None):
    batches = []

    def invert(batch):
        batches.append(list(batch))
        return [1 / item for item in batch]

    async def run():
        batcher = Batcher(invert, ThreadPoolExecutor(1), largest=3)
        tasks = [asyncio.create_task(batcher.submit(item)) for item in items]
        await asyncio.sleep(0)
        if cancel is not None:
            tasks[cancel].cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    return asyncio.run(run()), batches


def test_waiting_items_share_batches_of_bounded_size():
    assert submit_all([1, 2, 4, 5]) == ([1, 0.5, 0.25, 0.2], [[1, 2, 4], [5]])


def test_an_item_that_fails_its_batch_fails_alone():
    (first, failed, last), _ = submit_all([1, 0, 2])
    assert (first, type(failed), last) == (1, ZeroDivisionError, 0.5)


def test_a_cancelled_item_costs_the_others_nothing():
    answers, batches = submit_all([1, 2, 4], cancel=1)
    assert (answers[0], answers[2], batches) == (1, 0.25, [[1, 4]])
