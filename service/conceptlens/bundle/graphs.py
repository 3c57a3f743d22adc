"""The two small graphs that are written without torch, so that `calibrate` can refit them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..util.arrays import Floats

_HEAD = """
<ir_version: 10, opset_import: ["" : 18]>
head (float[N, {inputs}] code)
  => (float[N, {labels}] logits, float[N, {labels}, {concepts}] contributions)
<int64[1] one = {{1}}, int64[1] two = {{2}}>
{{
    centred = Sub(code, centre)
    row = Unsqueeze(centred, one)
    terms = Mul(row, weights)
    contributions = MatMul(terms, membership)
    total = ReduceSum<keepdims = 0>(contributions, two)
    logits = Add(total, baseline)
}}
"""

_FAMILIARITY = """
<ir_version: 10, opset_import: ["" : 18]>
familiarity (float[N, {inputs}] features) => (float[N] distance)
<int64[1] one = {{1}}>
{{
    centred = Sub(features, mean)
    white = MatMul(centred, whitening)
    squares = Mul(white, white)
    distances = MatMul(squares, blocks)
    products = MatMul(features, tests)
    failures = Add(products, offsets)
    both = Concat<axis = 1>(distances, failures)
    distance = ReduceMax<keepdims = 0>(both, one)
}}
"""


@dataclass(frozen=True)
class Head:
    """The linear head: logits = baseline + weights @ (code - centre)."""

    weights: Floats
    """(labels, inputs)"""
    baseline: Floats
    """(labels,)"""
    centre: Floats
    """(inputs,): the code at which every contribution is zero."""

    def logits(self, codes: Floats) -> Floats:
        """(images, inputs) to (images, labels)."""
        return (codes - self.centre) @ self.weights.T + self.baseline


def _build(text: str, arrays: dict[str, Floats]) -> bytes:
    import onnx  # slow to import, and serving doesn't need it

    model = onnx.parser.parse_model(text)
    for name, array in arrays.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(np.float32), name))
    onnx.checker.check_model(model, full_check=True)
    content: bytes = model.SerializeToString()
    return content


def head_graph(head: Head, membership: Floats) -> bytes:
    """`membership` is (inputs, concepts), with 1 where an input belongs to a concept."""
    inputs, concepts = membership.shape
    text = _HEAD.format(inputs=inputs, labels=len(head.baseline), concepts=concepts)
    arrays = {
        "weights": head.weights,
        "baseline": head.baseline,
        "centre": head.centre,
        "membership": membership,
    }
    return _build(text, arrays)


@dataclass(frozen=True)
class Familiarity:
    """The largest of several blocks' Mahalanobis distances and of some linear tests.

    Each is scaled so that 1 is the limit.
    """

    mean: Floats
    whitening: Floats
    blocks: Floats
    """(features, blocks): what each whitened feature's square adds to each block's distance."""
    tests: Floats
    """(features, tests)"""
    offsets: Floats

    @classmethod
    def of(cls, graph: bytes) -> Self:
        import onnx

        stored = onnx.load_from_string(graph).graph.initializer
        arrays = {each.name: onnx.numpy_helper.to_array(each) for each in stored}
        tests = arrays.get("tests", np.zeros((len(arrays["mean"]), 1)))[:, :-1]
        offsets = arrays.get("offsets", np.zeros(1))[:-1]
        return cls(arrays["mean"], arrays["whitening"], arrays["blocks"], tests, offsets)

    def covariance(self) -> Floats:
        root = np.linalg.inv(self.whitening.astype(np.float64))
        return root.T @ root

    def graph(self) -> bytes:
        never_empty = {"tests": np.pad(self.tests, ((0, 0), (0, 1)))}
        never_empty["offsets"] = np.append(self.offsets, 0)
        return _build(_FAMILIARITY.format(inputs=len(self.mean)), vars(self) | never_empty)
