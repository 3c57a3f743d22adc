"""What would go wrong only on a GPU, found without one."""

import json

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from conceptlens.errors import DeviceUnavailable
from conceptlens_training import checkup, train
from conceptlens_training.starting import choose_device
from helpers import command
from pretend_gpu import GPU, PretendGpu


@pytest.mark.parametrize("kind", ["parts", "clap", "icsn"])
def test_no_stage_leaves_a_tensor_on_the_wrong_device(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(train, "choose_device", lambda device: GPU)
    with PretendGpu():
        run = checkup.train_briefly(kind, tmp_path)
    assert (run / "model/best.safetensors").exists()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda layer, x: layer(torch.ones(2, 3)),
        lambda layer, x: layer(x) + torch.arange(4),
        lambda layer, x: layer(x).detach().numpy(),
        lambda layer, x: torch.ones(9)[layer(x).argmax(1)],
    ],
)
def test_such_a_mistake_would_be_noticed(mistake):
    with PretendGpu():
        layer, x = torch.nn.Linear(3, 4).to(GPU), torch.ones(2, 3, device=GPU)
        (layer(x) + torch.arange(4, device=x.device)).detach().cpu().numpy()
        with pytest.raises(RuntimeError, match="GPU"):
            mistake(layer, x)


def test_the_doctors_comparison_finds_a_wrong_gradient_and_nothing_else(tmp_path):
    class Faulty(TorchDispatchMode):
        """Wrong at every other call, as a GPU is and the CPU after it is not."""

        wrong = False

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            if "avg_pool2d_backward" in str(func):
                self.wrong = not self.wrong
                return result * 2 if self.wrong else result
            return result

    with Faulty(), checkup.ComparedWithCpu() as comparison:
        checkup.train_briefly("clap", tmp_path)
    assert comparison.compared > 200
    assert comparison.differing == {"aten.avg_pool2d_backward.default"}


def test_the_doctor_passes_every_area():
    report = json.loads(command("doctor", "--json").stdout)
    passed = {each["area"] for each in report["checks"] if each["state"] == "ok"}
    assert report["ok"] and passed == {"machine", "decoder", "model", "training"}


def test_more_processes_than_gpus_stop_at_once_with_both_counts(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(DeviceUnavailable, match="4 processes .* 2 GPUs"):
        choose_device("auto")
    assert choose_device("cpu").type == "cpu"
