"""A GPU that is really the CPU, and is as strict about where tensors are."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cpu", 1)
# CUDA lets these take tensors from both sides.
INDEXING = {"__getitem__", "__setitem__", "index_put_"}
CROSSING = {"copy_", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "tensor_split"}


def on_gpu(tensor):
    return vars(tensor).get("on_gpu", False)


def placed(result, where):
    for each in tree_leaves(result):
        if isinstance(each, Tensor):
            vars(each)["on_gpu"] = where
    return result


class PretendGpu(TorchFunctionMode):
    """A tensor that was made on or moved to `GPU` is marked, and so is all that comes of it."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        attribute = getattr(getattr(func, "__self__", None), "__name__", "")
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if (name, attribute) == ("__get__", "device") and on_gpu(args[0]):
            return GPU
        if name in ("numpy", "__array__") and on_gpu(args[0]):
            raise RuntimeError("A tensor on the GPU can't become an array.")
        result = func(*args, **kwargs)
        if (name, attribute) == ("__set__", "data"):
            placed(args[0], on_gpu(args[1]))
            return result
        target = self._target(name, args, kwargs)
        if target is not None and isinstance(result, Tensor):
            is_same = any(result is each and on_gpu(each) != target for each in tensors)
            return placed(result.clone() if is_same else result, target)
        if not any(map(on_gpu, tensors)):
            return result
        if name in INDEXING and not on_gpu(args[0]) and any(map(on_gpu, self._among(args[1]))):
            raise RuntimeError("Indices on the GPU can't index a tensor on the CPU.")
        if name == "__setitem__" and self._among(args[1]):
            self._check(name, [args[0], *self._among(args[2])])
        if name in INDEXING | CROSSING:
            return placed(result, on_gpu(args[0]))
        self._check(name, tensors)
        return placed(result, True)

    def _among(self, value):
        return [each for each in tree_leaves(value) if isinstance(each, Tensor)]

    def _check(self, name, tensors):
        """A single number may stay on the CPU."""
        if any(map(on_gpu, tensors)) and any(each.dim() and not on_gpu(each) for each in tensors):
            raise RuntimeError(f"{name} gets tensors from the GPU and from the CPU.")

    def _target(self, name, args, kwargs):
        """Whether the call asks for the GPU; or None if it names no device."""
        if name == "cpu":
            return False
        given = [kwargs.get("device"), *(args[1:2] if name == "to" else ())]
        for each in given:
            if isinstance(each, Tensor):
                return on_gpu(each)
            if isinstance(each, torch.device | str):
                return torch.device(each) == GPU
        return None
