"""The process that runs a GPU's graphs for all workers, with the CPU standing in for the GPU."""

import ctypes
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from conceptlens.cli import checks
from conceptlens.engine import gpu_process
from conceptlens.engine.gpu_process import RemoteGraph, graph_opener, meeting_folder
from conceptlens.errors import DeviceUnavailable
from conceptlens.runtime import sessions
from conceptlens.runtime.model import load_model
from conceptlens.runtime.reference import warm_and_check
from helpers import encoded
from signs import SIGNS, leaf

IMAGES = [encoded(leaf([sign], seed)[0]) for sign in SIGNS for seed in range(4)]


@pytest.fixture
def command_id():
    yield (id := uuid.uuid4().hex)
    while gpu_process._started:
        gpu_process._started.popitem()[1].close()
    shutil.rmtree(meeting_folder(id), ignore_errors=True)


def on_gpu(bundle, command_id, number):
    def open_graph(name, content, device, threads, side):
        return RemoteGraph(meeting_folder(command_id) / str(number), name, content, "cpu", side)

    return load_model(bundle, open_graph=open_graph)


def logits(model, image):
    return [label.logit for label in model.predict([model.read(image)])[0].labels]


def test_workers_share_one_process_for_each_gpu_and_get_their_own_answers(signs_bundle, command_id):
    workers = [on_gpu(signs_bundle, command_id, number % 2) for number in range(4)]
    warm_and_check(workers[0])
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(logits, workers * 3, IMAGES))
    alone = load_model(signs_bundle)
    assert np.allclose(found, [logits(alone, image) for image in IMAGES], atol=1e-4)
    assert len(gpu_process._started) == 2
    assert not meeting_folder(command_id).stat().st_mode & 0o077


def test_a_gpus_process_that_has_ended_is_started_again(signs_bundle, command_id):
    model = on_gpu(signs_bundle, command_id, 0)
    before = logits(model, IMAGES[0])
    (first,) = gpu_process._started.values()
    first.kill()
    assert logits(model, IMAGES[0]) == before
    assert first not in gpu_process._started.values()


def test_if_cuda_fails_there_each_worker_uses_its_core_or_says_why(
    signs_bundle, command_id, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    monkeypatch.setattr(gpu_process, "gpu_count", lambda device: 1)
    model = load_model(signs_bundle, "auto", open_graph=graph_opener(command_id, 3, "auto"))
    encoder = model.graphs["encoder"]
    assert type(encoder) is sessions.Graph and "asked for" not in encoder.why_cpu
    with pytest.raises(DeviceUnavailable, match="CUDA was asked for"):
        load_model(signs_bundle, "cuda", open_graph=graph_opener(command_id, 3, "cuda"))


def test_a_cuda_error_keeps_its_cause():
    signatures = "std::conditional_t<THRW, void, onnxruntime::common::Status> CudaCall(...) " * 12
    error = RuntimeError(f"{signatures}CUDA failure 2: out of memory ; GPU=0")
    assert sessions.cause_of(error) == "CUDA failure 2: out of memory ; GPU=0"


@pytest.mark.parametrize(
    "capability, works", [((7, 0), False), ((7, 5), True), ((8, 7), True), ((10, 0), False)]
)
def test_a_card_that_onnx_runtime_has_no_code_for_is_named(capability, works, monkeypatch):
    def attribute(place, which, device):
        ctypes.cast(place, ctypes.POINTER(ctypes.c_int))[0] = capability[which - 75]

    monkeypatch.setattr(sessions.ort, "__version__", "1.32.0")
    monkeypatch.setattr(sessions.sys, "platform", "linux")
    reason = sessions._why_the_card_is_unsupported(SimpleNamespace(cuDeviceGetAttribute=attribute))
    assert reason is None if works else "{}.{}".format(*capability) in reason


def test_the_doctor_fails_a_gpu_that_cant_be_used_and_two_builds(monkeypatch):
    def failures():
        return [each.detail for each in checks.machine_checks() if each.state == "failed"]

    monkeypatch.setattr(checks, "why_no_cuda", lambda: "the driver is too old")
    monkeypatch.setattr(checks.ort, "get_available_providers", lambda: [sessions.CUDA])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not failures()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert failures() == ["No model is run on a GPU: the driver is too old."]
    monkeypatch.setattr(sessions, "distributions", lambda name: [name])
    assert "Uninstall both" in failures()[0]
