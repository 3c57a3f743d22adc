"""Fits a new bundle's test for images that are unlike its own."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from conceptlens.bundle.manifest import Transform
from conceptlens.bundle.store import Bundle
from conceptlens.evaluation.encoding import Encoded, encode_all
from conceptlens.evaluation.familiarity import fit_familiarity
from conceptlens.evaluation.orientation import MOST_IMAGES, LinearTests, fit_tests
from conceptlens.images import Pixels, Preprocessing
from conceptlens.labels.discover import read_images_or_dataset
from conceptlens.labels.loading import ImageStream, sample_of
from conceptlens.runtime.model import Model
from conceptlens.util.arrays import Floats
from conceptlens.util.progress import Reporter

from ..core.run import Run
from ..data.cache import Cache, Rows, to_pixels
from ..data.labs import as_at_other_labs, random_scales, zoomed
from ..data.marks import with_marks

_MOST_FOR_FAMILIARITY = 10_000
_MOST_VARIED = 1000
_LEAST_FOR_A_LIMIT = 100  # validation images; with fewer, familiarity is cross-validated


def read_counterexamples(data: Path, preprocessing: Preprocessing) -> Pixels:
    """Of data with splits, only the training images are read, so the others can check the test."""
    dataset = read_images_or_dataset(data)
    if len(train := dataset.rows_of("train")):
        dataset = dataset.select(train)
    return np.concatenate(list(ImageStream(sample_of(dataset, MOST_IMAGES), preprocessing)))


def _foreign_alterations(run: Run[Any]) -> list[Transform]:
    """Those that the training didn't teach the model to take. Colour images get none."""
    if run.record.preprocessing.channels != 1:
        return []
    flips = run.config.augment.flips
    alterations: list[Transform] = ["negative"]
    if flips != "all":
        alterations += ["upside down", "turned left", "turned right", "flipped"]
    if flips not in ("all", "horizontal"):
        alterations.append("mirrored")
    return alterations


def _features_as_trained(
    model: Model, run: Run[Any], cache: Cache, rows: Rows, plain: Floats
) -> tuple[Floats, Rows]:
    """Add to the features of those images some of their copies as other laboratories would give.

    A model that has learned from such copies is familiar with them. Return each one's image too.
    """
    strength = run.config.augment.labs
    if not (strength and len(rows)):
        return plain, rows
    torch.manual_seed(0)
    some = rows[:: max(2, len(rows) // _MOST_VARIED)]
    batches = cache.batches(some, size=16)
    zoom = strength * bool(run.config.augment.zoom)
    scaled = (zoomed(images, random_scales(images, zoom)) for images in batches)
    marked = (with_marks(each, run.config.augment.marks) for each in scaled)
    varied = encode_all(model, (to_pixels(as_at_other_labs(each, strength)) for each in marked))
    return np.vstack([plain, varied.features]), np.append(rows, some)


def _linear_tests(
    model: Model,
    run: Run[Any],
    cache: Cache,
    own: Floats,
    counterexamples: Pixels | None,
    reporter: Reporter,
) -> LinearTests:
    """`own` are the training images' features."""
    tests, alterations = LinearTests.none(own.shape[1]), _foreign_alterations(run)
    if alterations and not model.encoder.features_are_errors:
        some = cache.pixels[cache.rows("train", most=MOST_IMAGES)]
        tests = fit_tests(model, own, some, alterations)
        if dropped := [name for name in alterations if name not in tests.names]:
            reporter.note(
                f"The model can't tell its own images from those that are: {', '.join(dropped)}."
                " It will assess such images. More training images may help."
            )
    if counterexamples is not None:
        return tests.with_counterexamples(own, encode_all(model, [counterexamples]).features)
    if run.has_inherited_bundle() and (parent := run.inherited_bundle()).manifest.counterexamples:
        rows = cache.rows("train", most=_MOST_FOR_FAMILIARITY)
        before = encode_all(Model(parent, "parent"), cache.chunks(rows)).features
        return tests.with_counterexamples_of(parent, own, before)
    return tests


def with_familiarity(
    model: Model,
    run: Run[Any],
    cache: Cache,
    has_folds: bool,
    counterexamples: Pixels | None,
    reporter: Reporter,
) -> tuple[Bundle, Encoded]:
    """Return the model's bundle with familiarity fitted, and the encoded validation images."""
    train_rows, val_rows = cache.rows("train", most=_MOST_FOR_FAMILIARITY), cache.rows("val")
    train = encode_all(model, cache.chunks(train_rows))
    val = encode_all(model, cache.chunks(val_rows)) if len(val_rows) else train.select(val_rows)
    features, sources = _features_as_trained(model, run, cache, train_rows, train.features)
    held_out, held_sources = _features_as_trained(model, run, cache, val_rows, val.features)
    tests = _linear_tests(model, run, cache, train.features, counterexamples, reporter)
    is_derived = run.record.kind == "parts" and run.record.lineage.parent
    if (has_folds or is_derived) and len(val_rows) < _LEAST_FOR_A_LIMIT:
        groups = cache.groups[np.append(sources, held_sources)]
        return fit_familiarity(model, np.vstack([features, held_out]), groups, None, tests), val
    return fit_familiarity(model, features, cache.groups[sources], held_out, tests), val
