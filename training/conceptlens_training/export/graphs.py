"""From a torch module to an ONNX graph that takes any batch size."""

import contextlib
import io
import logging
import warnings
from typing import Any

import numpy as np
import onnx
import torch

from ..core.exportable import GraphSource


def to_onnx(source: GraphSource) -> bytes:
    """Unoptimised, so that weights keep their values. ONNX Runtime optimises at load."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    batch = torch.export.Dim("N")
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        program = torch.onnx.export(
            source.module.eval(),
            tuple(source.inputs.values()),
            input_names=list(source.inputs),
            output_names=list(source.outputs),
            dynamic_shapes=[{0: batch} for _ in source.inputs],
            opset_version=18,
            optimize=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    del graph.value_info[:]
    _drop_zero_biases(graph)
    _drop_unused_nodes(graph)
    if source.small:
        _store_in_16_bits(graph)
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


def _drop_unused_nodes(graph: onnx.GraphProto) -> None:
    needed = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            needed.update(graph.node[index].input)


def _store_in_16_bits(graph: onnx.GraphProto) -> None:
    """Large weights that are exact in 16 bits. ONNX Runtime widens them once, at load."""
    widened = {}
    for weight in graph.initializer:
        values = onnx.numpy_helper.to_array(weight)
        if values.dtype != np.float32 or values.size < 100:
            continue
        if np.array_equal(values, values.astype(np.float16)):
            weight.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float16), weight.name))
            widened[weight.name] = f"{weight.name}/32"
    for node in graph.node:
        node.input[:] = [widened.get(name, name) for name in node.input]
    for name, wide in widened.items():
        graph.node.insert(
            0, onnx.helper.make_node("Cast", [name], [wide], to=onnx.TensorProto.FLOAT)
        )
