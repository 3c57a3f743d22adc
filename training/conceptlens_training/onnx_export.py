"""From a torch module to an ONNX graph that takes any batch size, and back to its weights."""

import contextlib
import io
import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import safetensors.torch
import torch
from torch import Tensor, nn

WEIGHTS = "training.safetensors"


def to_onnx(module: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str]) -> bytes:
    """Unoptimised, so that weights keep their names and values. ONNX Runtime optimises at load."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    batch = torch.export.Dim("N")
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=[{0: batch} for _ in inputs],
            opset_version=18,
            optimize=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    del graph.value_info[:]
    _drop_zero_biases(graph)
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        del part.metadata_props[:]  # stack traces, with the paths of this computer
        part.doc_string = ""
    content: bytes = model.SerializeToString()
    return content


def _drop_zero_biases(graph: onnx.GraphProto) -> None:
    """The exporter computes zeros at run time for a convolution without a bias.

    That keeps ONNX Runtime from folding batch norm into it and from using its fastest kernels.
    """
    makers = {name: node.op_type for node in graph.node for name in node.output}
    for node in graph.node:
        if (
            node.op_type == "Conv"
            and len(node.input) == 3
            and makers.get(node.input[2]) == "Expand"
        ):
            del node.input[2]
    needed = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            needed.update(graph.node[index].input)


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
    """Every weight of the exported modules, by name, among the graphs' other constants."""
    return _graph_weights(files) | safetensors.torch.load(files[WEIGHTS])
