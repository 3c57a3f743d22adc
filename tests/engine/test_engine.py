import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import conceptlens
from conceptlens import Prediction
from conceptlens.drawing.layout import to_png
from conceptlens.engine import Engine
from conceptlens.engine.predictions import QUICK_SECONDS
from conceptlens.errors import NotAnImage
from conceptlens.runtime.model import load_model
from conceptlens.runtime.sessions import Graph
from conceptlens.util.cancellation import run_cancellable
from helpers import disc, encoded


def test_the_engine_gives_typed_results_and_errors_without_http(bundle):
    engine = Engine([load_model(bundle)], cores=2)

    async def ask():
        images = [encoded(disc("red", 1)), b"text", encoded(disc("blue", 1, side=1100))]
        asked = [engine.predict(engine.choose(None), image) for image in images]
        return await asyncio.gather(*asked, return_exceptions=True)

    red, text, blue = asyncio.run(ask())
    assert isinstance(red, Prediction) and isinstance(text, NotAnImage)
    assert (red.predicted, blue.predicted) == (["red"], ["blue"])


@pytest.mark.parametrize("cores", [1, 2])
def test_the_loop_goes_on_while_a_slow_model_predicts(bundle, cores):
    model = load_model(bundle)
    predict, busy, released = model.predict, threading.Event(), threading.Event()

    def slowly(cases):
        time.sleep(2 * QUICK_SECONDS)
        return predict(cases)

    def until_the_loop_has_run(cases):
        busy.set()
        assert released.wait(20), "the loop was held up"
        return predict(cases)

    model.predict = slowly
    engine = Engine([model], cores)
    model.predict = until_the_loop_has_run

    async def ask():
        asked = asyncio.create_task(engine.predict(model, encoded(disc("red", 1))))
        await asyncio.to_thread(busy.wait)
        released.set()
        return await asked

    assert asyncio.run(ask()).predicted == ["red"]


def test_a_cancelled_drawing_stops_at_its_next_step():
    begun, cancelled, steps = threading.Event(), threading.Event(), []

    def work():
        begun.set()
        cancelled.wait(20)
        to_png(Image.new("RGB", (64, 64)))
        steps.append("finished")

    async def cancel(pool):
        task = asyncio.create_task(run_cancellable(pool, work))
        await asyncio.to_thread(begun.wait, 20)
        task.cancel()
        await asyncio.wait([task])
        cancelled.set()

    with ThreadPoolExecutor(1) as pool:
        asyncio.run(cancel(pool))
    assert begun.is_set() and not steps


@pytest.mark.parametrize(
    ("side", "most", "on_cuda"), [(64, 64, [8, 32]), (224, 5, [8, 32]), (1024, 1, [1])]
)
def test_a_batch_is_limited_in_pixels(model, side, most, on_cuda, monkeypatch):
    graph = Graph("encoder.onnx", model._model.bundle.files["encoder.onnx"], "cpu", side=side)
    run, sizes = graph._run_on_cpu, []
    monkeypatch.setattr(
        graph, "_run_on_cpu", lambda each: sizes.append(len(each["pixels"])) or run(each)
    )
    pixels = np.random.default_rng(0).integers(0, 255, (70, 64, 64, 3), np.uint8)
    np.testing.assert_allclose(
        graph(pixels=pixels)["code"], run({"pixels": pixels})["code"], atol=1e-4
    )
    assert (max(sizes), sum(sizes), graph.cuda_batches) == (most, 70, on_cuda)
    assert conceptlens.load("leaves")._model.graphs["encoder"]._cpu_batch == 5
