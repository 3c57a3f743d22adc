"""Checks that the ONNX graphs compute what the torch modules do."""

import numpy as np
from torch import Tensor

from conceptlens.errors import ConceptLensError
from conceptlens.runtime.sessions import Graph
from conceptlens.util.arrays import Floats

from ..core.exportable import Exportable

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


def check_parity(files: dict[str, bytes], exportable: Exportable) -> None:
    """Raises `ExportMismatch` unless every output agrees at every one of `BATCH_SIZES`."""
    for name, source in exportable.graphs.items():
        graph = Graph(f"{name}.onnx", files[f"{name}.onnx"], "cpu")
        expected = source.module.eval()(*source.inputs.values())
        if not isinstance(expected, tuple):
            expected = (expected,)
        for size in BATCH_SIZES:
            actual = graph(**{key: batch[:size].numpy() for key, batch in source.inputs.items()})
            for output, tensor in zip(source.outputs, expected, strict=True):
                what = f"the {name}'s {output}"
                _check_agreement(what, actual[output], tensor[:size], _TOLERANCE)
            if "code" in actual and exportable.logits is not None:
                head = Graph("head.onnx", files["head.onnx"], "cpu")
                logits = head(code=actual["code"])["logits"]
                _check_agreement("the logits", logits, exportable.logits[:size], _LOGIT_TOLERANCE)
