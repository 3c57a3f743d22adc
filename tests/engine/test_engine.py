import asyncio
import threading
import time

import pytest

from conceptlens import Prediction
from conceptlens.engine import Engine
from conceptlens.engine.predictions import QUICK_SECONDS
from conceptlens.errors import NotAnImage
from conceptlens.runtime.model import load_model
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
