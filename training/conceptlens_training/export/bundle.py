"""`conceptlens export`: a run becomes a checked, calibrated and measured bundle."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from conceptlens.bundle.graphs import Familiarity, head_graph
from conceptlens.bundle.lineage import Precision
from conceptlens.bundle.manifest import FORMAT, HeadWeights, Label, Manifest
from conceptlens.bundle.store import Bundle, digests
from conceptlens.concepts import Concepts
from conceptlens.errors import InvalidData, InvalidRequest
from conceptlens.evaluation.calibration import calibrated
from conceptlens.evaluation.familiarity import familiar_to
from conceptlens.images import Pixels
from conceptlens.reports.publish import check_destination, publish
from conceptlens.runtime.model import Model
from conceptlens.runtime.reference import with_reference
from conceptlens.util.arrays import Floats
from conceptlens.util.progress import Reporter

from ..core.exportable import Exportable, OutOfFold
from ..core.graph_weights import WEIGHTS, weights_beyond
from ..core.lineage import labels_known_to_be_reliable, splits_so_far
from ..core.run import Run
from ..data.cache import Cache
from ..methods import METHODS, open_run
from ..methods.parts.pictures.samples import chosen_pictures, sample_files
from ..parents import remember_export
from .examples import example_patches
from .familiarity import read_counterexamples, with_familiarity
from .graphs import to_onnx
from .int8 import ENCODER, check_quantised, quantised
from .measure import with_scores
from .parity import BATCH_SIZES, check_parity

_LEAST_FOR_A_MEAN = 10  # images; the mean of fewer would be close to one patient's


def _write_graphs(exportable: Exportable) -> dict[str, bytes]:
    """The bundle's files. Familiarity is a placeholder until there is an encoder to fit it with."""
    files = {f"{name}.onnx": to_onnx(source) for name, source in exportable.graphs.items()}
    files[WEIGHTS] = weights_beyond(files, exportable.weights)
    if exportable.head:
        files["head.onnx"] = head_graph(exportable.head, Concepts(exportable.concepts).membership())
    features = sum(exportable.feature_blocks)
    files["familiarity.onnx"] = Familiarity(
        np.zeros(features),
        np.zeros((features, 1)),
        np.zeros((1, 1)),
        np.zeros((features, 0)),
        np.zeros(0),
    ).graph()
    return files


def _typical(exportable: Exportable, targets: Floats) -> tuple[tuple[float, ...], ...]:
    """The decoder's input for all training images, then for each label's."""
    if exportable.typical is None:
        return ()
    everything = np.ones(len(targets), bool)
    choices = [everything]
    for with_label in (targets == 1).T:
        choices.append(with_label if with_label.sum() >= _LEAST_FOR_A_MEAN else everything)
    return tuple(tuple(exportable.typical(chosen).round(4).tolist()) for chosen in choices)


def _manifest(
    run: Run[Any],
    cache: Cache,
    exportable: Exportable,
    files: dict[str, bytes],
    precision: Precision,
) -> Manifest:
    record = run.record
    config = METHODS[record.kind].published(run.config, exportable)
    return Manifest(
        format=FORMAT,
        kind=record.kind,
        task=record.task,
        concept_space=record.concept_space,
        capabilities=tuple(exportable.capabilities),
        labels=tuple(Label(name=name, prevalence=0, threshold=0.5) for name in record.labels),
        concepts=tuple(exportable.concepts),
        head=HeadWeights.of(exportable.head) if exportable.head else None,
        map=exportable.map,
        preprocessing=record.preprocessing,
        typical=_typical(exportable, cache.targets[cache.rows("train")]),
        feature_blocks=tuple(exportable.feature_blocks),
        intended_use=run.config.intended_use,
        about=run.config.about,
        lineage=record.lineage.model_copy(update={"precision": precision}),
        backbone=exportable.backbone,
        training=config.stored(without={"about", "intended_use"}),
        sha256=digests(files),
        **exportable.manifest_fields,  # type: ignore[arg-type]
    )


def _fitted(
    bundle: Bundle,
    run: Run[Any],
    cache: Cache,
    out_of_fold: OutOfFold | None,
    counterexamples: Pixels | None,
    reporter: Reporter,
) -> Bundle:
    """With familiarity fitted to the training images, and calibrated on held-out predictions."""
    model, val_rows = Model(bundle, "export"), cache.rows("val")
    bundle, val = with_familiarity(model, run, cache, bool(out_of_fold), counterexamples, reporter)
    if not bundle.manifest.labels:
        return bundle
    rows = cache.labelled("val")
    val = val.select(np.flatnonzero(np.isin(val_rows, rows)))
    logits = model.classifier.logits(val.codes)
    familiar = familiar_to(bundle, val.features) if len(rows) else val.familiar
    if out_of_fold:
        familiar = np.append(familiar, np.ones(len(out_of_fold.rows), bool))
        rows = np.append(rows, out_of_fold.rows)
        logits = np.vstack([logits, out_of_fold.logits])
    fair = cache.fair(rows)
    if not fair.any():
        raise InvalidData("No validation image has a sampling weight, so none can calibrate.")
    rows, logits = rows[fair], logits[fair]
    return calibrated(
        bundle,
        logits,
        cache.targets[rows],
        cache.groups[rows],
        familiar[fair],
        out_of_fold=int((~np.isin(rows, val_rows)).sum()),
        sampling=cache.weights(rows),
        known_to_be_reliable=() if out_of_fold else labels_known_to_be_reliable(run),
    )


def _fitted_like(bundle: Bundle, earlier: Bundle, weights: Mapping[str, torch.Tensor]) -> Bundle:
    """With all that was fitted for an earlier bundle of the same model, and with its history."""
    files = {name: earlier.files[name] for name in ("head.onnx", "familiarity.onnx", ENCODER)}
    kept = ("head", "labels", "concepts", "feature_blocks", "alterations", "counterexamples")
    history = ("metrics", "concept_space", "lineage", "training")
    files[WEIGHTS] = weights_beyond({**bundle.files, **files}, weights)
    return bundle.changed(
        files, **{name: getattr(earlier.manifest, name) for name in kept + history}
    )


@torch.no_grad()
def export(
    folder: Path,
    out: Path,
    split: str | None,
    overwrite: bool,
    reporter: Reporter,
    examples: bool = False,
    int8: bool | None = None,
    samples: str | None = None,
    decline: Path | None = None,
) -> None:
    """`split` names the images for the card's figures: by default test, if there are any.

    With `examples`, the bundle also holds patches of real training images. Without `int8`, it has
    the precision of its parent. `samples` is a folder of synthetic images, or a model with some.
    `decline` has images that the model should find unfamiliar.
    """
    run = open_run(folder)
    method = METHODS[run.record.kind]
    check_destination(out, overwrite)
    if int8 and run.record.kind != "parts":
        raise InvalidRequest(
            "--int8 is for parts models. The others' encoders are too small to gain."
        )
    cache = run.open_cache()
    has_folds = run.config.holds_nothing_out()
    if int8 and has_folds:
        raise InvalidRequest("--int8 is checked on validation images, and --folds leaves none.")
    if samples and run.record.kind != "parts":
        raise InvalidRequest("--samples is for parts models. The others draw their own.")
    candidates = sample_files(samples) if samples else None
    counterexamples = read_counterexamples(decline, run.record.preprocessing) if decline else None
    split = "train" if has_folds else split or ("test" if len(cache.rows("test")) else "val")
    if not len(cache.rows(split)):
        raise InvalidData(f"The run has no {split} images to measure on.")

    rows = np.resize(
        cache.rows("train" if has_folds else "val", most=max(BATCH_SIZES)), max(BATCH_SIZES)
    )
    exportable = method.exportable(run, cache, torch.tensor(cache.pixels[rows]), reporter)
    advance = reporter.task("Exporting, checking and measuring")
    advance(1, 4)
    files = _write_graphs(exportable)
    check_parity(files, exportable)
    advance(2, 4)
    bundle = Bundle(_manifest(run, cache, exportable, files, "float32"), files)
    earlier = exportable.decides_as
    precision = (earlier.manifest if earlier else run.record).lineage.precision
    if int8 is not None:
        precision = "int8" if int8 else "float32"
    names = run.inherited_names(earlier.manifest) if earlier else run.names()
    if earlier and earlier.manifest.lineage.precision == precision and not decline:
        bundle = _fitted_like(bundle, earlier, exportable.weights)
    else:
        if precision == "int8":
            exact, files = bundle, files | {ENCODER: quantised(files[ENCODER], cache)}
            files[WEIGHTS] = weights_beyond(files, exportable.weights)  # `revise` needs exact ones
            bundle = Bundle(_manifest(run, cache, exportable, files, precision), files)
            check_quantised(exact, bundle, cache, reporter)
        if exportable.checked_concepts:
            bundle = bundle.changed(concepts=exportable.checked_concepts(Model(bundle, out.name)))
        bundle = _fitted(bundle, run, cache, exportable.out_of_fold, counterexamples, reporter)
        if earlier:
            bundle = bundle.changed(concept_space=earlier.manifest.concept_space)
    bundle = replace(bundle, splits=splits_so_far(run, cache).content())
    bundle = with_reference(bundle)
    advance(3, 4)
    pictures = None
    if candidates:
        pictures = chosen_pictures(Model(bundle, out.name), cache, candidates)
    elif exportable.pictures:
        pictures = exportable.pictures(Model(bundle, out.name))
    if pictures and pictures.files:
        bundle = bundle.changed(pictures.files, capabilities=(*exportable.capabilities, "sample"))
    elif candidates:
        reporter.note(
            "None of the samples gets a label and differs enough from the training images."
        )
    model = Model(bundle, out.name)
    figures = (
        exportable.measure(model, split)
        if exportable.measure
        else method.measure(model, cache, split)
    ).model_copy(update={"samples": pictures.samples if pictures else ()})
    bundle = bundle.changed(
        metrics=with_scores(figures, model, cache, split, run.config.augment.shortcuts)
    )
    with_examples = replace(bundle, examples=example_patches(model, cache)) if examples else bundle
    publish(with_examples, out, names)
    remember_export(run, bundle, out)
    advance(4, 4)
