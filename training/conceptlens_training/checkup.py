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

import torch
import transformers
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from conceptlens.choices import Kind
from conceptlens.errors import DeviceUnavailable
from conceptlens.util.progress import Progress

from .data.ecr import write_ecr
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


def _tiny_backbone(folder: Path) -> str:
    """With random weights, so that nothing is downloaded."""
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 16], depths=[1] * 3)
    transformers.logging.disable_progress_bar()
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    normalisation = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(normalisation))
    return str(folder)


def _settings(kind: Kind, folder: Path) -> dict[str, Any]:
    """Every stage of that kind, small and short."""
    common = {"steps": _STEPS, "batch_size": 8, "image_size": 64, "mixed_precision": False}
    if kind == "clap":
        editor = {"width": 8, "batch_size": 8, "steps_ratio": 1}
        return common | {"clap": {"width": 8}, "editor": editor}
    if kind == "icsn":
        return common | {"icsn": {"width": 8}}
    backbone = {"name": _tiny_backbone(folder / "backbone"), "layers": [1, 2]}
    return common | {
        "backbone": backbone | {"tuning_steps": _STEPS, "context": 16},
        "parts": {"prototypes": 8, "embedding": 8},
        "pictures": {"painter_steps": _STEPS, "sketcher_steps": _STEPS, "width": 8},
    }


def train_briefly(kind: Kind, folder: Path) -> Path:
    """On the best device. It gives the run."""
    write_ecr(folder / "data", "plain", 0, _IMAGES, _IMAGES, lambda done, total: None)
    table = folder / "data" / ("pairs.csv" if kind == "icsn" else "labels.csv")
    train(kind, table, folder / "run", None, _settings(kind, folder), None, "auto", _Silent())
    return folder / "run"


def check_training(kind: Kind) -> str:
    """What was checked. It raises if the training fails, or the GPU computes something else."""
    on_gpu = choose_device("auto").type == "cuda"
    comparison = ComparedWithCpu()
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder, comparison if on_gpu else nullcontext():
        train_briefly(kind, Path(folder))
    done = f"{_STEPS} steps of each stage took {time.perf_counter() - start:.0f} s"
    if not on_gpu:
        return f"{done} on the CPU. Torch has no GPU to compare it with."
    gpu = torch.cuda.get_device_name()
    if comparison.differing:
        operations = ", ".join(sorted(comparison.differing))
        raise DeviceUnavailable(f"The {gpu} and the CPU disagree in: {operations}.")
    return f"{done} on the {gpu}. {comparison.compared} operations agree with the CPU's."
