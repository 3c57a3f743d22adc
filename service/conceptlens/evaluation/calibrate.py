"""`calibrate`: a new bundle whose probabilities, thresholds and familiarity suit one site."""

import os
from collections.abc import Callable
from itertools import compress
from pathlib import Path

import numpy as np

from ..bundle.lineage import OperatingPoints
from ..bundle.store import Bundle
from ..errors import InvalidData
from ..labels import Columns, Dataset
from ..labels.measurements import sampling_weights
from ..runtime.model import Model
from ..runtime.reference import with_reference
from ..util.files import check_new_folder
from ..util.progress import Progress
from .calibration import calibrated, unfittable
from .encoding import EncodedDataset, choose_split, encode_dataset, read_for, with_known_splits
from .familiarity import familiar_to, fit_familiarity
from .orientation import MOST_IMAGES, fit_tests
from .scores import score
from .selection import only_flagged_images, selective_labels
from .thresholds import suited_to

LEAST_IMAGES = 50
_MANY_UNFAMILIAR = 0.2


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
    whole = with_known_splits([model], whole, split, "val")
    dataset, split = choose_split(whole, split, usual="val")
    fitted = encode_dataset(model, dataset, progress, only_suited=True)
    if not dataset.weight_column and (selective := selective_labels(model, fitted)):
        raise InvalidData(selective)
    bundle = _fit(model, fitted, points)

    new = Model(bundle, out.name)
    test_rows = whole.rows_of("test")
    held_out = len(test_rows) > 0 and split not in ("test", "all")
    measured = whole.select(test_rows) if held_out else fitted.dataset
    outcomes = encode_dataset(new, measured, progress).outcomes(new)
    update = {
        "split": "site's test" if held_out else "site's calibration",
        "scores": score(outcomes, bundle.manifest.labels, task),
        "calibrated_from": model.id.version,
    }
    bundle = bundle.changed(metrics=bundle.manifest.metrics.model_copy(update=update))
    return with_reference(bundle), _notes(model, fitted)


def _fit(model: Model, fitted: EncodedDataset, points: OperatingPoints) -> Bundle:
    targets = fitted.dataset.targets
    groups = fitted.dataset.group_numbers()
    if len(targets) < LEAST_IMAGES:
        raise InvalidData(f"Calibration needs {LEAST_IMAGES} images, and there are {len(targets)}.")
    if model.manifest.task == "exclusive" and (targets.sum(0) > 0).sum() < 2:
        raise InvalidData("Calibration needs images of at least two classes.")
    logits = model.classifier.logits(fitted.images.codes)
    tests = None
    if alterations := model.manifest.alterations:
        some = fitted.dataset.files[:: 1 + len(targets) // MOST_IMAGES]
        tests = fit_tests(model, np.stack([model.read(file).pixels for file in some]), alterations)
    bundle = fit_familiarity(model, fitted.images.features, groups, None, tests)
    familiar, weights = (
        familiar_to(bundle, fitted.images.features),
        sampling_weights(fitted.dataset),
    )
    return calibrated(bundle, logits, targets, groups, familiar, points, sampling=weights)


def _notes(model: Model, fitted: EncodedDataset) -> list[str]:
    notes = list(fitted.dataset.notes)
    if not fitted.dataset.weight_column and (doubt := only_flagged_images(model, fitted)):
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
            f"{unfamiliar:.0%} of these images were unfamiliar to {name}; the new bundle takes"
            " them as familiar. Check on its card that it works on them."
        )
    return notes
