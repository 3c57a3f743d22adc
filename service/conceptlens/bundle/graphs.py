"""The two small graphs that are written without torch, so that `calibrate` can refit them."""

from dataclasses import dataclass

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


def familiarity_graph(
    mean: Floats, whitening: Floats, blocks: Floats, tests: Floats, offsets: Floats
) -> bytes:
    """The largest of several blocks' Mahalanobis distances and of some linear tests.

    Each is scaled so that 1 is the limit. `tests` is (features, tests).
    """
    arrays = {"mean": mean, "whitening": whitening, "blocks": blocks}
    arrays |= {
        "tests": np.pad(tests, ((0, 0), (0, 1))),
        "offsets": np.append(offsets, 0),
    }  # never empty
    return _build(_FAMILIARITY.format(inputs=len(mean)), arrays)
