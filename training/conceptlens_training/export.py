"""`conceptlens export`: a run becomes a checked, calibrated and measured bundle."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from conceptlens.bundle.graphs import Floats, familiarity_graph
from conceptlens.bundle.manifest import FORMAT, Label, Manifest
from conceptlens.bundle.publish import check_destination, publish
from conceptlens.bundle.store import Bundle, digests
from conceptlens.errors import ConceptLensError, InvalidData
from conceptlens.evaluation.calibration import calibrated
from conceptlens.evaluation.encoding import encode_all
from conceptlens.evaluation.familiarity import fit_familiarity
from conceptlens.explain.predictor import Predictor
from conceptlens.explain.reference import with_reference
from conceptlens.explain.sessions import Graph
from conceptlens.progress import Reporter

from .cache import Cache
from .exportable import Exportable
from .measure import with_scores
from .methods import METHODS
from .onnx_export import WEIGHTS, to_onnx, weights_beyond
from .parents import names_for, remember_export
from .run import Run

BATCH_SIZES = (1, 2, 7, 32)
_LOGIT_TOLERANCE = 1e-4
_TOLERANCE = 1e-3  # activations and features are divided by spreads, which may be tiny
_LEAST_FOR_A_MEAN = 10  # images; the mean of fewer would be close to one patient's


class ExportMismatch(ConceptLensError):
    code = "export_mismatch"


def _check_agreement(what: str, actual: Floats, expected: Tensor, tolerance: float) -> None:
    error = float(np.abs(actual - expected.numpy()).max())
    if not error <= tolerance * max(1, float(expected.abs().max()) / 10):
        raise ExportMismatch(
            f"ONNX disagrees with torch by {error:.2g} in {what}, at batch size {len(actual)}."
            " No bundle was written."
        )


def check_parity(files: dict[str, bytes], source: Exportable) -> None:
    for name, each in source.graphs.items():
        graph = Graph(f"{name}.onnx", files[f"{name}.onnx"], "cpu")
        expected = each.module.eval()(*each.inputs.values())
        expected = expected if isinstance(expected, tuple) else (expected,)
        for size in BATCH_SIZES:
            actual = graph(**{key: value[:size].numpy() for key, value in each.inputs.items()})
            for output, tensor in zip(each.outputs, expected, strict=True):
                _check_agreement(
                    f"the {name}'s {output}", actual[output], tensor[:size], _TOLERANCE
                )
            if "code" in actual and source.logits is not None:
                logits = Graph("head.onnx", files["head.onnx"], "cpu")(code=actual["code"])[
                    "logits"
                ]
                _check_agreement("the logits", logits, source.logits[:size], _LOGIT_TOLERANCE)


def _typical(source: Exportable, targets: Floats) -> list[list[float]]:
    everything = np.ones(len(targets), bool)
    masks = [mask if mask.sum() >= _LEAST_FOR_A_MEAN else everything for mask in (targets == 1).T]
    return [source.typical(mask).round(4).tolist() for mask in (everything, *masks)]


def _assemble(run: Run, cache: Cache, source: Exportable, files: dict[str, bytes]) -> Bundle:
    """Adds familiarity, fitted to the training images, and calibrates on the validation images."""
    record, features = run.record, sum(source.feature_blocks)
    unfitted = familiarity_graph(np.zeros(features), np.zeros((features, 1)), np.zeros((1, 1)))
    files = {**files, "familiarity.onnx": unfitted}
    manifest = Manifest(
        format=FORMAT,
        kind=record.kind,
        task=record.task,
        concept_space=record.concept_space,
        labels=tuple(Label(name=name, prevalence=0, threshold=0.5) for name in record.labels),
        concepts=tuple(source.concepts),
        preprocessing=record.preprocessing,
        typical=tuple(map(tuple, _typical(source, cache.targets[cache.rows("train")]))),
        feature_blocks=tuple(source.feature_blocks),
        intended_use=record.config.intended_use,
        about=record.config.about,
        parent=record.parent,
        training=record.config.model_dump(mode="json", exclude={"about", "intended_use"}),
        sha256=digests(files),
    )
    predictor = Predictor(Bundle(manifest, files), "export")
    train, val = cache.rows("train", most=10_000), cache.rows("val")
    fitted, held_out = (encode_all(predictor, cache.chunks(rows)) for rows in (train, val))
    familiarity = fit_familiarity(
        predictor, fitted["features"], cache.groups[train], held_out["features"]
    )
    bundle = predictor.bundle.changed({"familiarity.onnx": familiarity})
    if not record.labels:
        return bundle
    known = cache.labelled("val")
    codes = held_out["code"][np.isin(val, known)]
    return calibrated(bundle, codes, cache.targets[known], cache.groups[known])


@torch.no_grad()
def export(folder: Path, out: Path, split: str | None, overwrite: bool, reporter: Reporter) -> None:
    run = Run.open(folder)
    check_destination(out, overwrite)
    cache = Cache.open(folder, run.record.preprocessing)
    split = split or ("test" if len(cache.rows("test")) else "val")
    if not len(cache.rows(split)):
        raise InvalidData(f"The run has no {split} images to measure on.")

    advance = reporter.task("Exporting, checking and measuring")
    advance(0, 4)
    rows = np.resize(cache.rows("val", most=max(BATCH_SIZES)), max(BATCH_SIZES))
    method = METHODS[run.record.kind]
    source = method.exportable(run, cache, torch.tensor(cache.pixels[rows]))
    advance(1, 4)
    files = {f"{n}.onnx": to_onnx(g.module, g.inputs, g.outputs) for n, g in source.graphs.items()}
    files[WEIGHTS] = weights_beyond(files, source.state)
    if source.head:
        files["head.onnx"] = source.head.to_onnx()
    check_parity(files, source)
    advance(2, 4)
    bundle = with_reference(_assemble(run, cache, source, files))
    advance(3, 4)
    predictor = Predictor(bundle, out.name)
    figures = method.measure(predictor, cache, split)
    regions = run.record.config.augment.shortcuts
    bundle = bundle.changed(metrics=with_scores(figures, predictor, cache, split, regions))
    publish(bundle, out, names_for(run, out))
    remember_export(run, bundle, out)
    advance(4, 4)
