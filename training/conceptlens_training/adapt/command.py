"""The steps of `adapt`, in order."""

from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch.optim.swa_utils import AveragedModel

from conceptlens.bundle.measures import Adaptation, Measures, Scores
from conceptlens.errors import Unsupported
from conceptlens.evaluation.agreement import concept_agreement
from conceptlens.evaluation.encoding import Encoded, encode_all
from conceptlens.evaluation.scores import score, wilson
from conceptlens.labels import Columns
from conceptlens.labels.descriptions import fair_descriptions
from conceptlens.labels.summary import describe
from conceptlens.reports.publish import publish
from conceptlens.runtime.model import Model
from conceptlens.runtime.reference import with_reference
from conceptlens.util.arrays import Floats
from conceptlens.util.files import check_new_folder
from conceptlens.util.progress import Reporter

from . import checks
from .bundle import at_the_local_prevalence, local_labels, tempered, with_network
from .fitting import Fitting
from .images import LocalImages, read_local_data
from .matching import matched
from .network import Network

_OTHER_KINDS = {
    "clap": "`train clap DATA --from MODEL` with a few hundred images, or `calibrate`",
    "icsn": "`revise` with examples of each slot",
}
# The folds share most of their images, and the laboratory's mix of labels is unknown. So each image
# counts for a half, unless that makes the interval too much wider than usual to be of use.
_DESIGN_EFFECT, _MOST_WIDENING = 2, 1.5


def _interval(share: float, groups: int) -> tuple[float, float]:
    ends = np.array(wilson(share, groups / _DESIGN_EFFECT))
    kept = min(1, _MOST_WIDENING * np.ptp(wilson(share, groups)) / np.ptp(ends))
    low, high = share + kept * (ends - share)
    return float(low), float(high)


def _scores(model: Model, encoded: Encoded, images: LocalImages) -> Scores:
    """Return the figures on the labelled images, whose encodings those are."""
    rows, manifest = images.labelled, model.manifest
    outcomes = encoded.outcomes(model, images.targets[rows], images.dataset.group_numbers()[rows])
    scores = score(outcomes, manifest.labels, manifest.task)
    if manifest.task != "exclusive":
        return scores
    shares = {name: getattr(scores, name) for name in ("accuracy", "accuracy_if_always_answered")}
    intervals = {
        f"{n}_interval": _interval(e, scores.groups) for n, e in shares.items() if e is not None
    }
    return scores.model_copy(update=intervals)


def _without(model: Model, unreadable: list[str]) -> Model:
    concepts = [
        each.model_copy(update={"reliable": False}) if each.id in unreadable else each
        for each in model.manifest.concepts
    ]
    return Model(model.bundle.changed(concepts=concepts), model.id.name)


def _cross_validated(
    fitting: Fitting, start: Network, reporter: Reporter
) -> tuple[Network, Floats]:
    """Fit once without each fold, and return the fits' mean and the images' held-out codes.

    The mean of their weights does better than one fit to all images.
    """
    images, concepts = fitting.images, fitting.model.concepts
    folds, rows = images.folds(), images.labelled
    codes, numbers = np.zeros((len(folds), concepts.width), np.float32), np.unique(folds[rows])
    advance, mean = reporter.task("Learning from the labels"), AveragedModel(start)
    for done, fold in enumerate(numbers, 1):
        network = fitting.with_labels(start, np.flatnonzero(folds != fold))
        held_out = rows[folds[rows] == fold]
        codes[held_out] = network.codes(concepts, images.pixels[held_out])
        mean.update_parameters(network)
        advance(done, len(numbers))
    return cast(Network, mean.module), codes[rows]


def adapt(
    parent: Model,
    data: Path,
    out: Path,
    unlabelled: Path | None,
    columns: Columns,
    reporter: Reporter,
) -> None:
    """Write to `out` a bundle for the laboratory whose images those are, or raise."""
    if instead := _OTHER_KINDS.get(parent.manifest.kind):
        raise Unsupported(
            f"Only a parts model can be adapted. For {parent.id.name}, use {instead}."
        )
    check_new_folder(out, but_for="annotations.*.json")
    dataset = read_local_data(parent, data, unlabelled, columns)
    checks.check_labels(parent, dataset)
    images = LocalImages.read(parent, dataset, reporter)
    for line in describe(images.dataset):
        reporter.note(line)
    checks.check_labels(parent, images.dataset)
    rows = images.labelled
    targets, unadapted = images.targets[rows], encode_all(parent, [images.pixels[rows]])
    before = _scores(parent, unadapted, images)

    reporter.task("Matching scale and colour")
    match = matched(parent, images)
    codes = parent.concepts.vocabulary.as_served(match.reading.code.numpy())
    checks.check_labels_fit(parent, parent.classifier.logits(codes), targets, match.distance())
    images, preprocessing = match.images, match.preprocessing
    network, held_out = _cross_validated(Fitting(parent, images), match.network, reporter)

    at_home = network.home.expected_code(torch.tensor(targets)).numpy()
    unreadable = checks.unreadable_concepts(parent.concepts, held_out, at_home)
    model = _without(parent, unreadable)
    found = ~parent.concepts.vocabulary.found_nothing(held_out)
    held_out = model.concepts.vocabulary.as_served(held_out, found)
    head = tempered(model, model.classifier.logits(held_out), targets)
    model = Model(model.bundle.with_head(head), model.id.name)
    after = _scores(model, Encoded(held_out, unadapted.features, np.ones(len(rows), bool)), images)
    checks.check_that_it_helps(parent, before, after)

    reporter.task("Writing the bundle")
    others = images.pixels[images.unlabelled]
    codes = network.codes(model.concepts, others) if len(others) else held_out[:0]
    head, prevalence = at_the_local_prevalence(model, head, codes)
    groups = images.dataset.group_numbers()[rows]
    described = fair_descriptions(images.dataset, model.concepts)[0][rows]
    adaptation = Adaptation(
        before=before,
        unlabelled=len(others),
        differences=unadapted.differences(parent),
        unreadable=tuple(unreadable),
    )
    metrics = Measures(
        split="laboratory's held-out",
        scores=after,
        adaptation=adaptation,
        concept_agreement=concept_agreement(model.concepts, held_out, described, targets, groups)
        if np.isfinite(described).any()
        else (),
    )
    bundle = with_network(parent, network, preprocessing, images).with_head(head)
    labels = local_labels(parent, targets, prevalence)
    bundle = bundle.changed(labels=labels, concepts=model.manifest.concepts, metrics=metrics)
    publish(with_reference(bundle), out, parent.names.read())
