"""A bundle keeps each weight once: in a graph, or else in `training.safetensors`."""

from collections.abc import Mapping

import onnx
import safetensors.torch
import torch
from torch import Tensor

from .migrations import upgrade_weights

WEIGHTS = "training.safetensors"


def _graph_weights(files: Mapping[str, bytes]) -> dict[str, Tensor]:
    return {
        tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor))
        for name, content in files.items()
        if name.endswith(".onnx")
        for tensor in onnx.load_from_string(content).graph.initializer
    }


def weights_beyond(graphs: Mapping[str, bytes], state: Mapping[str, Tensor]) -> bytes:
    """What further training needs and the graphs don't hold, as a safetensors file."""
    held = _graph_weights(graphs)
    return safetensors.torch.save(
        {
            name: tensor.contiguous().clone()
            for name, tensor in state.items()
            if name not in held or not torch.equal(held[name], tensor)
        }
    )


def recover_weights(files: Mapping[str, bytes]) -> dict[str, Tensor]:
    """Every weight of the exported modules, by stored name, among the graphs' other constants."""
    return upgrade_weights(_graph_weights(files) | safetensors.torch.load(files[WEIGHTS]))
