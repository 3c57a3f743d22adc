"""`calibrate`: a new bundle whose probabilities, thresholds and familiarity suit one site."""

import os
from itertools import compress
from pathlib import Path

import numpy as np

from ..bundle.publish import publish
from ..datasets import Columns
from ..errors import InvalidData, InvalidRequest, Unsupported
from ..explain.model import Model, as_model, load
from ..explain.predictor import Predictor
from ..explain.reference import with_reference
from ..files import check_new_folder
from ..progress import Progress
from .calibration import calibrated, unfittable
from .encoding import choose_split, encode, read_for
from .familiarity import fit_familiarity
from .scores import score

LEAST_IMAGES = 50


def run_calibration(
    model: Model,
    data: str | os.PathLike[str],
    out: Path,
    split: str | None = None,
    sensitivity: float | None = None,
    columns: Columns | None = None,
    progress: Progress | None = None,
) -> list[str]:
    """Writes the bundle, and returns what the user should be told."""
    predictor = model._predictor
    manifest = predictor.manifest
    if sensitivity is not None and manifest.task == "exclusive":
        raise Unsupported("A model of exclusive classes has no thresholds to set by sensitivity.")
    if sensitivity is not None and not 0 < sensitivity <= 1:
        raise InvalidRequest("The sensitivity must be above 0 and at most 1, such as 0.9.")
    check_new_folder(out)
    whole = read_for(predictor, data, columns)
    dataset, split = choose_split(whole, split, usual="val")
    fitted = encode(predictor, dataset, progress)
    dataset, groups = fitted.dataset, fitted.dataset.group_numbers()
    if len(groups) < LEAST_IMAGES:
        raise InvalidData(f"Calibration needs {LEAST_IMAGES} images, and there are {len(groups)}.")
    if manifest.task == "exclusive" and (dataset.targets.sum(0) > 0).sum() < 2:
        raise InvalidData("Calibration needs images of at least two classes.")

    bundle = calibrated(
        predictor.bundle, fitted.batch["code"], dataset.targets, groups, sensitivity
    )
    familiarity = fit_familiarity(predictor, fitted.batch["features"], groups)
    bundle = bundle.changed({"familiarity.onnx": familiarity})

    new, test = Predictor(bundle, out.name), whole.rows_of("test")
    held_out = len(test) > 0 and split not in ("test", "all")
    measured = encode(new, whole.select(test) if held_out else dataset, progress)
    update = {
        "split": "site's test" if held_out else "site's calibration",
        "scores": score(measured.outcomes(new), bundle.manifest.labels, manifest.task),
        "calibrated_from": model.version,
    }
    bundle = bundle.changed(metrics=bundle.manifest.metrics.model_copy(update=update))
    publish(with_reference(bundle), out, predictor.names())

    notes = list(dataset.notes)
    if kept := list(compress(predictor.labels, unfittable(dataset.targets, manifest.task))):
        notes.append(
            f"The data lacks positives or negatives for {', '.join(kept)}. These keep"
            f" {model.name}'s probabilities and thresholds, and are marked unreliable."
        )
    if (flagged := 1 - np.mean(fitted.batch["familiar"])) > 0.2:
        notes.append(
            f"{flagged:.0%} of these images were unfamiliar to {model.name}; the new bundle takes"
            " them as familiar. Check on its card that it works on them."
        )
    return notes


def calibrate(
    model: Model | str | os.PathLike[str],
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    split: str | None = None,
    sensitivity: float | None = None,
) -> Model:
    """Fits to the data's validation split, or to all of it if it has no splits."""
    run_calibration(as_model(model), data, Path(out), split, sensitivity)
    return load(Path(out))
