"""The shipped models on a GPU."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import conceptlens
from conceptlens.runtime.reference import warm_and_check
from conceptlens.runtime.sessions import CUDA, why_no_cuda
from helpers import COLOURS, command, disc, encoded, free_port, serving, total

pytestmark = pytest.mark.skipif(bool(why_no_cuda()), reason=f"no CUDA: {why_no_cuda()}")
IMAGES = [encoded(disc(colour, seed)) for seed in range(14) for colour in COLOURS]


def logits(predictions):
    return np.array(
        [[x.logit for x in sorted(p.labels, key=lambda x: x.name)] for p in predictions]
    )


@pytest.mark.parametrize("name", ["tomato", "pneumonia", "chestxray14", "ecr"])
def test_cuda_gives_the_cpus_numbers_and_pictures_at_every_batch_size(name):
    cpu, cuda = (conceptlens.load(name, device=device) for device in ("cpu", "cuda"))
    assert cuda.info().provider == CUDA
    warm_and_check(cuda._model)
    expected = logits(cpu.predict_batch(IMAGES))
    for size in (1, 3, 8, 9, 32, len(IMAGES)):
        assert logits(cuda.predict_batch(IMAGES[:size])) == pytest.approx(expected[:size], abs=1e-3)
    first, second = (
        np.asarray(each.traverse(IMAGES[0], "c0").concepts[0].frames[0].picture(), int)
        for each in (cpu, cuda)
    )
    assert np.abs(first - second).max() <= 1


def test_cuda_gives_a_parts_models_numbers():
    cpu, cuda = (conceptlens.load("leaves", device=device) for device in ("cpu", "cuda"))
    warm_and_check(cuda._model)
    assert logits(cuda.predict_batch(IMAGES)) == pytest.approx(
        logits(cpu.predict_batch(IMAGES)), abs=1e-2
    )


def test_workers_on_the_gpu_batch_and_give_each_request_its_own_answer():
    expected = logits(conceptlens.load("tomato", device="cpu").predict_batch(IMAGES))
    with serving("tomato", "--workers", 2) as server, ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(lambda image: server.post("/predict", content=image), IMAGES * 3))
        batch = server.post("/predict/batch", files=[("image", each) for each in IMAGES]).json()
        assert total(server, "model_info", provider=CUDA) == 1 and CUDA in server.log()
        assert total(server, "batch_size_count") < total(server, "batch_size_sum")
    results = [each.json() for each in answers] + batch["results"]
    found = logits(map(conceptlens.Prediction.model_validate, results))
    assert found == pytest.approx(np.tile(expected, (4, 1)), abs=1e-3)


def test_with_the_gpu_hidden_cuda_is_refused_with_the_reason():
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = command("serve", "--device", "cuda", "--port", free_port(), env=hidden, succeeds=False)
    assert "shows this process no GPU" in done.stderr
