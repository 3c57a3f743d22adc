"""Several processes, mixed precision, and what a run shows while it learns."""

import json

import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import conceptlens
from conceptlens_training.core import precision
from conceptlens_training.methods import open_run
from helpers import command, disc, exported, torchrun, train_in_two_processes, trained

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
SMALL = "steps = 20\nbatch_size = 8\nclap.width = 16\n[editor]\nwidth = 4\nsteps_ratio = 0.1"
# Each process gets a gradient of its own. Unless they are averaged, the weights part.
TWO_GRADIENTS = """
from pathlib import Path
import torch
from conceptlens_training.core import processes
from conceptlens_training.core.optimizer import Optimizer

def group_has_threads():
    return any("gloo" in name.read_text() for name in Path("/proc/self/task").glob("*/comm"))

with processes.joined(torch.device("cpu")):
    weight = torch.nn.Parameter(torch.zeros(1))
    Optimizer([weight], False, 0, 0.9).step(weight.sum() * (3, -1)[processes.rank()], rate=0.1)
    assert processes.count() == 2 and weight.grad == 1 and weight < 0
    had_threads = group_has_threads()
assert had_threads == Path("/proc").exists() and not group_has_threads()
"""


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def test_processes_average_their_gradients_and_leave_no_thread(tmp_path):
    (tmp_path / "script.py").write_text(TWO_GRADIENTS)
    command(tmp_path / "script.py", program=torchrun(2))


def test_two_processes_resume_a_killed_training_to_the_same_weights(discs, tmp_path):
    (tmp_path / "c.toml").write_text(SMALL)
    train = ["train", "clap", discs, "--device", "cpu", "--config", tmp_path / "c.toml"]
    train_in_two_processes(train, tmp_path / "a", killed_at="model/last.safetensors")
    notes = train_in_two_processes(train, tmp_path / "a")
    assert "Processes: 2" in notes and notes.count("resuming") == notes.count("Done.") == 1
    train_in_two_processes(train, tmp_path / "b")
    for stage in ("model", "editor"):
        resumed, whole = (open_run(tmp_path / name).load(stage, "last") for name in "ab")
        torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_a_run_writes_curves_and_sheets_as_it_learns(discs_run):
    for stage, term in (("model", "loss/prediction"), ("editor", "loss/cycle")):
        events = EventAccumulator(str(discs_run / "tensorboard" / stage)).Reload()
        assert len(events.Scalars(term)) >= 100 and events.Images("traversals")
        assert any(tag.startswith("validation/") for tag in events.Tags()["scalars"])
        sheets = sorted(discs_run.glob(f"sheets/{stage}-*.png"))
        assert len(sheets) == 5 and "SYNTHETIC" in Image.open(sheets[-1]).info["Comment"]


@pytest.mark.parametrize("kind", ["clap", "icsn"])
def test_mixed_precision_runs_convolutions_in_bfloat16_and_keeps_the_losses(
    kind, frozen, tmp_path, monkeypatch
):
    """With the CPU's autocast standing in for the GPU's."""
    data = frozen / {"clap": "data/discs.csv", "icsn": "data/shapes"}[kind]
    monkeypatch.setattr(precision, "has_bfloat16", lambda device, on_cpu: True)
    dtypes, losses = {True: set(), False: set()}, {}
    for mixed in (True, False):

        def note(module, inputs, output, seen=dtypes[mixed]):
            if isinstance(module, torch.nn.Conv2d):
                seen.add(output.dtype)

        run, config = tmp_path / str(mixed), frozen / f"configs/{kind}.toml"
        with torch.nn.modules.module.register_module_forward_hook(note):
            trained(kind, data, run, config, steps=2, mixed_precision=mixed)
        losses[mixed] = json.loads((run / "log.jsonl").read_text().splitlines()[0])["loss"]
    assert dtypes == {True: {torch.bfloat16, torch.float32}, False: {torch.float32}}
    assert losses[True] == pytest.approx(losses[False], rel=0.05, abs=0.05)


@needs_gpu
def test_cuda_trains_its_convolutions_in_bfloat16_and_learns(discs, tmp_path):
    kinds = set()

    def note(module, inputs, output):
        if isinstance(module, torch.nn.Conv2d):
            kinds.add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(note):
        trained(
            "clap", discs, tmp_path / "run", device="cuda", steps=150, editor={"steps_ratio": 0.1}
        )
    assert kinds == {torch.bfloat16, torch.float32}
    model = conceptlens.load(exported(tmp_path / "run", tmp_path / "b"), device="cpu")
    assert [model.predict(disc(c, 9999)).predicted for c in ("red", "blue")] == [["red"], ["blue"]]


@needs_gpu
def test_icsn_trains_under_torchrun_on_the_gpu(ecr, tmp_path):
    train = ["-m", "conceptlens", "train", "icsn", ecr / "plain", "--steps", 200]
    notes = command(*train, "--out", tmp_path / "run", program=torchrun(1)).stderr
    assert "Device: cuda" in notes
    assert open_run(tmp_path / "run").load("model", "last")["position"][1] > 0.9
