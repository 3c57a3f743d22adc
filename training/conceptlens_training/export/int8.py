"""`export --int8`: the encoder's convolutions in eight bits, if validation images bear it.

The scales are fixed, so an image's numbers don't depend on its batch. The codebook and the head
stay as they are, so the sum stays exact.
"""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from onnxruntime import quantization

from conceptlens.bundle.store import Bundle
from conceptlens.images import Pixels
from conceptlens.runtime.model import Model
from conceptlens.util.arrays import Floats
from conceptlens.util.progress import Reporter

from ..core.heads import validation_figures
from ..data.cache import Cache
from .parity import ExportMismatch

ENCODER = "encoder.onnx"

_SCALED_ON = 128  # training images
_CHECKED_ON = 1000
_MOST_LOSS = 0.01  # of accuracy and of AUROC
_LEAST_MAP_COSINE = 0.95  # the maps' cosine


class _Images(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, batches: Iterator[Pixels]) -> None:
        self._batches = batches

    def get_next(self) -> dict[str, Pixels] | None:
        batch = next(self._batches, None)
        return None if batch is None else {"pixels": batch}


def quantised(encoder: bytes, cache: Cache) -> bytes:
    logging.getLogger().setLevel(logging.ERROR)  # where ONNX Runtime's tools write
    with tempfile.TemporaryDirectory() as folder:
        given, folded, result = (
            Path(folder, f"{name}.onnx") for name in ("given", "folded", "result")
        )
        given.write_bytes(encoder)
        quantization.quant_pre_process(given, folded, skip_symbolic_shape=True)
        quantization.quantize_static(
            folded,
            result,
            _Images(cache.chunks(cache.rows("train", most=_SCALED_ON), size=4)),
            op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
            per_channel=True,
            reduce_range=True,  # or sums would overflow on a CPU without VNNI
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
        return result.read_bytes()


def _figures(model: Model, codes: Floats, cache: Cache) -> dict[str, float]:
    logits = model.classifier.logits(codes)
    targets = cache.targets[cache.labelled("val", most=_CHECKED_ON)]
    return validation_figures(torch.tensor(logits), targets, model.manifest.task == "exclusive")


def check_quantised(exact: Bundle, rounded: Bundle, cache: Cache, reporter: Reporter) -> None:
    """Raises `ExportMismatch` if accuracy, maps or the independence of batches has suffered."""
    models = Model(exact, "exact"), Model(rounded, "rounded")
    codes: tuple[list[Floats], list[Floats]] = [], []
    products = np.zeros((2, 2))
    for pixels in cache.chunks(cache.labelled("val", most=_CHECKED_ON), size=16):
        encodings = [model.encoder.encode(pixels) for model in models]
        for own, encoding in zip(codes, encodings, strict=True):
            own.append(encoding.code)
        cells = np.stack([each.cells.ravel() for each in encodings if each.cells is not None])
        products += cells @ cells.T
    cosine = products[0, 1] / np.sqrt(products[0, 0] * products[1, 1])
    before, after = (
        _figures(model, np.vstack(own), cache) for model, own in zip(models, codes, strict=True)
    )
    alone = models[1].encoder.encode(pixels[:1]).code[0]

    changes = ", ".join(f"{name} {before[name]:.3f} to {after[name]:.3f}" for name in before)
    figures = f"On validation, eight bits change {changes}. The maps' cosine is {cosine:.3f}."
    loss = max(before[name] - after[name] for name in before)
    if not (loss <= _MOST_LOSS + 1e-9 and cosine >= _LEAST_MAP_COSINE):
        raise ExportMismatch(f"{figures} That is too much, so export without --int8.")
    if not np.allclose(alone, codes[1][-1][0], atol=1e-4):
        raise ExportMismatch("In eight bits, an image's numbers depend on its batch.")
    reporter.note(figures)
