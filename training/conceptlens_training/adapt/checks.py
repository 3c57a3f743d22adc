"""Why `adapt` may write no bundle, and which concepts it can't read at a laboratory."""

import numpy as np

from conceptlens.bundle.measures import Scores
from conceptlens.concepts import Concepts
from conceptlens.errors import InvalidData
from conceptlens.evaluation.scores import weighted_auroc
from conceptlens.labels import Dataset
from conceptlens.runtime.model import Model
from conceptlens.util.arrays import Floats

_FAR = 3.5  # times the usual distance of the model's own images
_SIGNIFICANCE = 2.3  # standard errors above chance
_ENOUGH_AUROC = 0.7  # where there are too few images for that
_MOST_LOST = 0.1  # of the accuracy, in exchange for images that are familiar
_LEAST_SLOPE = 0.25
_LEAST_TO_JUDGE = 10  # images


def check_labels(model: Model, dataset: Dataset) -> None:
    """Refuse labels that say too little, before anything is fitted."""
    has, lacks = (dataset.targets == 1).any(0), (dataset.targets == 0).any(0)
    groups = dataset.group_numbers()[np.isfinite(dataset.targets).any(1)]
    if not (has & lacks).any():
        wanted = (
            "of two classes" if model.manifest.task == "exclusive" else "with and without a label"
        )
        raise InvalidData(f"Adapting needs labelled images {wanted}. Give about five of each.")
    if len(np.unique(groups)) < 4:
        raise InvalidData(
            "Adapting needs at least four different labelled images or patients, or it can't check"
            " itself. Give about five of each label."
        )


def check_labels_fit(model: Model, logits: Floats, targets: Floats, distance: float) -> None:
    """`logits` come from a fit that knew no image's label, and must tell the labels apart.

    Images that stay at a great `distance` from the model's own must show that more clearly.
    """
    if model.manifest.task == "exclusive":
        logits = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    positives, negatives = (targets == 1).sum(0), (targets == 0).sum(0)
    usable = np.flatnonzero(positives * negatives)
    everyone = np.ones((1, len(targets)))
    each = [weighted_auroc(targets[:, n], logits[:, n], everyone)[0] for n in usable]
    precisions = (12 * positives * negatives / (positives + negatives + 1))[usable]
    error = precisions.sum() ** -0.5 * (2**0.5 if len(usable) == 2 else 1)
    auroc = np.average(each, weights=precisions)
    card = model.manifest.metrics.scores
    if distance > _FAR and auroc < 0.25 + ((card and card.mean_auroc) or 1) / 2:
        raise InvalidData(
            f"These images seem to show something other than what {model.id.name} was trained on."
            " No change of colour or scale makes them like its own, and it can't tell their labels"
            " apart. If you gave under five a label, give more. Otherwise, train a new model."
        )
    if auroc < min(_ENOUGH_AUROC, 0.5 + _SIGNIFICANCE * error):
        raise InvalidData(
            f"The labels don't go with what {model.id.name} sees in the images: their AUROC is"
            f" {auroc:.2f}, where chance is 0.5. Check that each label belongs to its file, and"
            " that the images are of the right kind. If they are, give more of them."
        )


def check_that_it_helps(model: Model, before: Scores, after: Scores) -> None:
    """An image that was declined as unfamiliar had no right answer, so a tie may be a gain."""
    measure, old, new = "accuracy", before.accuracy_if_always_answered, after.accuracy
    served = before.accuracy
    if model.manifest.task == "multilabel":
        measure, old, new = "mean AUROC", before.mean_auroc, after.mean_auroc
        served = old and 0.5 + (old - 0.5) * (1 - before.unfamiliar)
    if old is None or new is None or served is None:
        raise InvalidData("There are too few labelled images to tell whether adapting helps.")
    if new <= served + 0.02 or new < old - _MOST_LOST:
        raise InvalidData(
            f"Adapting doesn't help: the {measure} is {old:.2f} before and {new:.2f} after, and"
            f" {1 - before.unfamiliar:.0%} of the images were familiar already. Go on using"
            f" {model.id.name}, or give more images."
        )


def unreadable_concepts(concepts: Concepts, codes: Floats, at_home: Floats) -> list[str]:
    """Return the supervised concepts that clearly don't go with the labels as they did at home.

    `codes` come from fits that didn't know those images' labels, and `at_home` are the usual codes
    for the same labels. A colour is such a concept where the stain doesn't show it.
    """
    unreadable = []
    vocabulary = concepts.vocabulary
    for concept, own in zip(vocabulary.concepts, vocabulary.columns, strict=True):
        read, usual = (each[:, own] - each[:, own].mean(0) for each in (codes, at_home))
        if len(codes) < _LEAST_TO_JUDGE or not usual.any():
            continue
        slope = (read * usual).sum() / np.square(usual).sum()
        error = np.linalg.norm(((read - slope * usual) * usual).sum(1)) / np.square(usual).sum()
        if concept.reliable and slope + 2 * error < _LEAST_SLOPE:
            unreadable.append(concept.id)
    return unreadable
