"""Checks that the ONNX graphs compute what the torch modules do."""

import numpy as np
from torch import Tensor

from conceptlens.errors import ConceptLensError
from conceptlens.runtime.sessions import Graph
from conceptlens.util.arrays import Floats

from ..core.exportable import Exportable, GraphSource

BATCH_SIZES = (1, 2, 7, 32)
_LOGIT_TOLERANCE = 1e-4
_TOLERANCE = 1e-3  # activations and features are divided by spreads, which may be tiny


class ExportMismatch(ConceptLensError):
    code = "export_mismatch"


def _check_agreement(what: str, actual: Floats, expected: Tensor, tolerance: float) -> None:
    error = float(np.abs(actual - expected.numpy()).max())
    if not error <= tolerance * max(1, float(expected.abs().max()) / 10):
        raise ExportMismatch(
            f"ONNX disagrees with torch by {error:.2g} in {what}, at batch size {len(actual)}."
            " No bundle was written."
        )


def check_graph(
    name: str, files: dict[str, bytes], source: GraphSource, logits: Tensor | None = None
) -> None:
    """Raises `ExportMismatch` unless every output agrees at every one of `BATCH_SIZES`."""
    graph = Graph(f"{name}.onnx", files[f"{name}.onnx"], "cpu")
    expected = source.module.eval()(*source.inputs.values())
    if not isinstance(expected, tuple):
        expected = (expected,)
    for size in BATCH_SIZES:
        actual = graph(**{key: batch[:size].numpy() for key, batch in source.inputs.items()})
        for output, tensor in zip(source.outputs, expected, strict=True):
            _check_agreement(f"the {name}'s {output}", actual[output], tensor[:size], _TOLERANCE)
        if "code" in actual and logits is not None:
            found = Graph("head.onnx", files["head.onnx"], "cpu")(code=actual["code"])["logits"]
            _check_agreement("the logits", found, logits[:size], _LOGIT_TOLERANCE)


def check_parity(files: dict[str, bytes], exportable: Exportable) -> None:
    for name, source in exportable.graphs.items():
        check_graph(name, files, source, exportable.logits)
