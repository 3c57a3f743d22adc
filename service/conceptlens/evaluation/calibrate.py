"""`calibrate`: a new bundle whose probabilities, thresholds and familiarity suit one site."""

import os
from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from ..bundle.lineage import OperatingPoints
from ..bundle.splits import SplitRecord, digests_in
from ..bundle.store import Bundle
from ..errors import InvalidData
from ..labels import Columns, Dataset
from ..labels.loading import ImageStream
from ..labels.measurements import sampling_weights
from ..runtime.model import Model
from ..runtime.reference import with_reference
from ..util.files import check_new_folder
from ..util.progress import Progress
from ..util.text import counted
from .calibration import calibrated, unfittable
from .encoding import EncodedDataset, choose_split, encode_dataset, read_for, with_known_splits
from .familiarity import familiar_to, fit_familiarity
from .orientation import MOST_IMAGES, LinearTests, fit_tests
from .scores import mean_auroc, score
from .selection import only_flagged_images, refuse_selective_labels
from .thresholds import suited_to

LEAST_IMAGES = 50
_MANY_UNFAMILIAR = 0.2
_LEAST_TO_JUDGE = 10  # unfamiliar images
_USUAL_AUROC = 0.9  # for a model whose card has none
_MOST_ERRORS, _SLACK = 1.25, 0.03  # pairs in the wrong order: times the card's share, and beside it


def run_calibration(
    model: Model,
    data: str | os.PathLike[str],
    out: Path,
    split: str | None,
    points: OperatingPoints,
    columns: Columns | None = None,
    progress: Progress | None = None,
    announce: Callable[[Dataset], None] = lambda dataset: None,
) -> tuple[Bundle, list[str]]:
    """The bundle to write to `out`, which is checked first, and what the user should be told."""
    task = model.manifest.task
    model.classifier.need_labels()
    points = suited_to(points, model.classifier.labels, task)
    check_new_folder(out, but_for="annotations.*.json")
    whole = read_for(model, data, columns)
    announce(whole)
    _need_enough(whole)
    whole = with_known_splits([model], whole, split, "val")
    dataset, split = choose_split(whole, split, usual="val")
    _need_enough(dataset)
    fitted = _without_what_it_gets_wrong(model, encode_dataset(model, dataset, progress, True))
    refuse_selective_labels(model, fitted)
    stream = ImageStream(fitted.dataset, model.manifest.preprocessing)
    record = replace(SplitRecord.read(model.bundle.splits), calibration=digests_in(stream))
    bundle = replace(_fit(model, fitted, points), splits=record.content())

    new = Model(bundle, out.name)
    test_rows = whole.rows_of("test")
    held_out = len(test_rows) > 0 and split not in ("test", "all")
    measured = whole.select(test_rows) if held_out else fitted.dataset
    outcomes = encode_dataset(new, measured, progress).outcomes(new)
    update = {
        "split": "site's test" if held_out else "site's calibration",
        "scores": score(outcomes, bundle.manifest.labels, task),
        "calibrated_from": model.id.version,
        "adaptation": None,
    }
    bundle = bundle.changed(metrics=bundle.manifest.metrics.model_copy(update=update))
    return with_reference(bundle), _notes(model, fitted)


def _need_enough(dataset: Dataset) -> None:
    if len(dataset.files) < LEAST_IMAGES:
        raise InvalidData(
            f"Calibration needs {LEAST_IMAGES} images, and there are {len(dataset.files)}. To use a"
            " model at another laboratory, `conceptlens adapt` needs about five of each label."
        )


def _without_what_it_gets_wrong(model: Model, fitted: EncodedDataset) -> EncodedDataset:
    """Unfamiliar images may become familiar only if the model ranks them about as well as its own.

    No calibration changes a ranking. It would only make the model sure of its mistakes.
    """
    rows = np.flatnonzero(~fitted.images.familiar)
    if len(rows) < _LEAST_TO_JUDGE:
        return fitted
    chances = model.classifier.classify(fitted.images.codes[rows]).probabilities
    auroc, card = mean_auroc(fitted.dataset.targets[rows], chances), model.manifest.metrics.scores
    own = (card and card.mean_auroc) or _USUAL_AUROC
    if auroc is not None and 1 - auroc <= _MOST_ERRORS * (1 - own) + _SLACK:
        return fitted
    problem = f"{counted(len(rows), 'image')} are unfamiliar to {model.id.name}, and "
    problem += (
        f"its mean AUROC on them is {auroc:.2f}, against {own:.2f} on its own."
        if auroc is not None
        else "their labels can't show whether it is right about them."
    )
    if len(rows) > _MANY_UNFAMILIAR * len(fitted.images.codes):
        raise InvalidData(f"{problem} Calibrating can't mend that. Use `conceptlens adapt`.")
    kept = np.flatnonzero(fitted.images.familiar)
    dataset = fitted.dataset.select(kept).noting(f"{problem} They are left out.")
    about_use = [fitted.about_use[e] for e in kept.tolist()]
    return EncodedDataset(dataset, fitted.images.select(kept), about_use)


def _fit(model: Model, fitted: EncodedDataset, points: OperatingPoints) -> Bundle:
    targets = fitted.dataset.targets
    groups = fitted.dataset.group_numbers()
    _need_enough(fitted.dataset)
    if model.manifest.task == "exclusive" and (targets.sum(0) > 0).sum() < 2:
        raise InvalidData("Calibration needs images of at least two classes.")
    logits = model.classifier.logits(fitted.images.codes)
    tests = LinearTests.none(fitted.images.features.shape[1])
    if alterations := model.manifest.alterations:
        some = fitted.dataset.files[:: 1 + len(targets) // MOST_IMAGES]
        pixels = np.stack([model.read(file).pixels for file in some])
        tests = fit_tests(model, fitted.images.features, pixels, alterations)
    tests = tests.with_counterexamples_of(model.bundle, fitted.images.features)
    bundle = fit_familiarity(model, fitted.images.features, groups, None, tests)
    familiar, weights = (
        familiar_to(bundle, fitted.images.features),
        sampling_weights(fitted.dataset),
    )
    return calibrated(bundle, logits, targets, groups, familiar, points, sampling=weights)


def _notes(model: Model, fitted: EncodedDataset) -> list[str]:
    notes = list(fitted.dataset.notes)
    if doubt := only_flagged_images(model, fitted):
        notes.append(doubt)
    name = model.id.name
    lacking = unfittable(fitted.dataset.targets, model.manifest.task)
    if kept := list(compress(model.classifier.labels, lacking)):
        notes.append(
            f"The data lacks positives or negatives for {', '.join(kept)}. These keep"
            f" {name}'s probabilities and thresholds, and are marked unreliable."
        )
    unfamiliar = 1 - np.mean(fitted.images.familiar)
    if unfamiliar > _MANY_UNFAMILIAR:
        notes.append(
            f"{unfamiliar:.0%} of these images were unfamiliar to {name}; it ranks them well,"
            " so the new bundle takes them as familiar."
        )
    return notes
