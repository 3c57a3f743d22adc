"""Importing this does once what torch would do for every process, or for every ONNX graph."""

import torch
from torch.onnx._internal.exporter._registration import ONNXRegistry

from conceptlens_training.core.exportable import GraphSource
from conceptlens_training.export.graphs import to_onnx

_OPERATORS = ONNXRegistry().from_torchlib(opset_version=18)
ONNXRegistry.from_torchlib = classmethod(lambda cls, opset_version: _OPERATORS)

with torch.random.fork_rng(devices=[]):
    to_onnx(GraphSource(torch.nn.Conv2d(1, 1, 1), {"input": torch.zeros(2, 1, 2, 2)}, ["output"]))
