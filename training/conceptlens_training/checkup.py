"""For `conceptlens doctor`: a few real training steps of each kind, on generated images.

A GPU draws other random numbers than a CPU, so two trainings can't be compared as wholes. Instead,
the CPU repeats each operation of the GPU's training, the gradients' too, from the same inputs.
"""

import json
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from conceptlens.choices import Device, Kind
from conceptlens.errors import DeviceUnavailable
from conceptlens.util.progress import Progress

from .data.ecr import write_ecr
from .export.bundle import export
from .starting import choose_device
from .train import train

_STEPS = 3
_IMAGES = 64
_TOLERANCE = 0.02  # of an output's norm, because a GPU convolves with fewer digits
_NEGLIGIBLE = 1e-4
# Their results are arbitrary, or unique only up to signs.
_UNCOMPARED = ("empty", "linalg", "_to_copy")


class ComparedWithCpu(TorchDispatchMode):
    """Repeats each operation on the CPU, once for each layout of its inputs."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[object] = set()
        self.compared = 0
        self.differing: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        layout = (func, *((each.shape, each.stride()) for each in tensors))
        if tensors and layout not in self._seen and _is_repeatable(func):
            self._seen.add(layout)
            self._compare(func, args, kwargs, result)
        return result

    def _compare(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        args, kwargs = tree_map_only(Tensor, lambda each: each.to("cpu", copy=True), (args, kwargs))
        try:
            expected = func(*args, **kwargs)
        except NotImplementedError:  # only a GPU has it
            return
        # Later outputs are often workspaces, which differ between devices.
        count = None if "backward" in str(func) else 1
        self.compared += 1
        for found, wanted in list(zip(tree_leaves(result), tree_leaves(expected), strict=False))[
            :count
        ]:
            if _differ(found, wanted):
                self.differing.add(str(func))


def _is_repeatable(func: Any) -> bool:
    if torch.Tag.nondeterministic_seeded in func.tags or func._schema.is_mutable or func.is_view:
        return False
    return not any(word in str(func) for word in _UNCOMPARED)


def _differ(found: Any, wanted: Any) -> bool:
    if not (isinstance(found, Tensor) and isinstance(wanted, Tensor) and found.is_floating_point()):
        return False
    error = (found.cpu() - wanted).nan_to_num(0, 0, 0).norm()
    return bool(error > _TOLERANCE * wanted.nan_to_num(0, 0, 0).norm() + _NEGLIGIBLE)


class _Silent:
    def note(self, text: str) -> None:
        pass

    def task(self, title: str, done: int = 0) -> Progress:
        return lambda done, total: None


def write_untrained_backbone(folder: Path, architecture: str = "mobilenetv3_small_100") -> Path:
    """Write one of timm's networks with random weights, so that nothing is downloaded."""
    torch.manual_seed(0)
    network = timm.create_model(architecture, pretrained=False)
    settings: Any = network.pretrained_cfg
    side = settings["input_size"][1]
    images = F.interpolate(torch.randn(8, 3, 16, 16), side) + 0.1 * torch.randn(8, 3, side, side)
    torch.optim.swa_utils.update_bn([images], network)
    folder.mkdir()
    save_file(network.state_dict(), folder / "model.safetensors")
    normalisation = {"mean": [0.5] * 3, "std": [0.25] * 3}
    config = {"architecture": architecture, "pretrained_cfg": normalisation}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def _settings(kind: Kind, folder: Path) -> dict[str, Any]:
    """Every stage of that kind, small and short."""
    common = {"steps": _STEPS, "batch_size": 8, "image_size": 64}
    if kind == "clap":
        editor = {"width": 8, "batch_size": 8, "steps_ratio": 1}
        return common | {"clap": {"width": 8}, "editor": editor}
    if kind == "icsn":
        return common | {"icsn": {"width": 8}}
    backbone = {"name": str(write_untrained_backbone(folder / "backbone")), "layers": [2, 3]}
    return common | {
        "backbone": backbone | {"tuning_steps": _STEPS, "context": 16},
        "parts": {"prototypes": 8, "embedding": 8},
        "pictures": {"painter_steps": _STEPS, "sketcher_steps": _STEPS, "width": 8},
    }


def train_briefly(kind: Kind, folder: Path, device: Device = "cpu") -> Path:
    """Return the run."""
    write_ecr(folder / "data", "plain", 0, _IMAGES, _IMAGES, lambda done, total: None)
    table = folder / "data" / ("pairs.csv" if kind == "icsn" else "labels.csv")
    train(kind, table, folder / "run", None, _settings(kind, folder), None, device, _Silent())
    return folder / "run"


def check_training(kind: Kind, device: Device) -> str:
    """Return what was checked. Raise if training fails, or the GPU computes something else.

    What a GPU has trained is also exported, which compares its ONNX graphs with torch.
    """
    on_gpu = choose_device(device).type == "cuda"
    comparison = ComparedWithCpu()
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        with comparison if on_gpu else nullcontext():
            run = train_briefly(kind, Path(folder), device)
        done = f"{_STEPS} steps of each stage took {time.perf_counter() - start:.0f} s"
        if on_gpu and kind == "parts":
            export(run, Path(folder, "bundle"), None, False, _Silent())
    if not on_gpu:
        return f"{done} on the CPU. There is no GPU to compare it with."
    gpu = torch.cuda.get_device_name()
    if comparison.differing:
        operations = ", ".join(sorted(comparison.differing))
        raise DeviceUnavailable(f"The {gpu} and the CPU disagree in: {operations}.")
    return f"{done} on the {gpu}. {comparison.compared} operations agree with the CPU's."
