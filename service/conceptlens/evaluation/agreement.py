"""Whether a reason is true: how supervised concepts agree with people, and what correcting does."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..bundle.graphs import Head
from ..bundle.manifest import Task
from ..bundle.measures import ConceptAgreement, Corrections, ValueAgreement
from ..concepts import Concepts
from ..concepts.supervised import CategoricalConcept, SupervisedConcept
from ..runtime.classifier import to_probabilities
from ..runtime.model import Model
from ..util.arrays import Flags, Floats, Indexes
from .scores import LEAST_TO_JUDGE, RESAMPLES, interval_of, point_of, weighted_auroc

CORRECTED = (0, 1, 2, 3, None)
"""How many concepts a person corrects. None is all."""
_RANDOM_ORDERS = 10
_MOST_DRAWN = 20_000_000  # resamples x images


def _draws(groups: Indexes) -> Floats:
    """Return how often each image counts: once in the first row, then in resamples of groups."""
    count = len(np.unique(groups))
    resamples = RESAMPLES if count > 1 and RESAMPLES * len(groups) <= _MOST_DRAWN else 0
    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), resamples)
    return np.vstack([np.ones(count), drawn])[:, np.unique(groups, return_inverse=True)[1]]


def macro_f1(truth: Floats, chances: Floats, draws: Floats) -> Floats:
    """Average over the values that occur. There is a figure for each row of `draws`."""
    said = chances.argmax(1)[:, None] == np.arange(truth.shape[1])
    hits, occurring = draws @ (truth * said), draws @ truth
    each = 2 * hits / np.maximum(occurring + draws @ said, 1e-9)
    return each.sum(1) / np.maximum((occurring > 0).sum(1), 1)


def _judgeable(truth: Floats) -> Flags:
    return np.minimum(truth.sum(0), (1 - truth).sum(0)) >= LEAST_TO_JUDGE


def _aurocs(truth: Floats, chances: Floats, draws: Floats) -> Floats:
    """Return (values that aren't too rare to judge, draws), each against all other values."""
    columns = np.flatnonzero(_judgeable(truth))
    each = [weighted_auroc(truth[:, value], chances[:, value], draws) for value in columns]
    return np.reshape(each, (len(columns), len(draws)))


def _mean(figures: Floats) -> Floats:
    return figures.mean(0) if len(figures) else np.full(figures.shape[1], np.nan)


def _agreement(
    concept: SupervisedConcept, truth: Floats, read: Floats, labels: Indexes, groups: Indexes
) -> ConceptAgreement:
    """`labels` has a number for each combination of true labels."""
    draws, once = _draws(groups), np.ones((1, len(truth)))
    members = [labels == each for each in np.unique(labels)]
    from_the_label = np.empty_like(truth)
    for own in members:
        from_the_label[own] = truth[own].mean(0)
    fields: dict[str, object] = {"id": concept.id, "reliable": concept.reliable}

    def add(name: str, figures: Floats, widen: bool = True) -> None:
        interval = interval_of(figures, len(np.unique(groups)), widen)
        fields.update({name: point_of(figures), f"{name}_interval": interval})

    if not isinstance(concept, CategoricalConcept):
        add("mean_absolute_error", draws @ np.abs(truth - read)[:, 0] / draws.sum(1), widen=False)
        fields["mean_absolute_error_from_label"] = float(np.abs(truth - from_the_label).mean())
        return ConceptAgreement.model_validate(fields | {"images": len(truth)})
    add("macro_f1", macro_f1(truth, read, draws))
    add("auroc", _mean(_aurocs(truth, read, draws)))
    within = np.vstack([_aurocs(truth[own], read[own], draws[:, own]) for own in members])
    add("auroc_within_label", _mean(within))
    values = [
        ValueAgreement(value=name, images=int(y.sum()), auroc=point_of(weighted_auroc(y, s, once)))
        for name, y, s in zip(concept.values, truth.T, read.T, strict=True)
    ]
    fields |= {
        "images": len(truth),
        "accuracy": float(np.mean(truth.argmax(1) == read.argmax(1))),
        "macro_f1_from_label": point_of(macro_f1(truth, from_the_label, once)),
        "auroc_from_label": point_of(_mean(_aurocs(truth, from_the_label, once))),
        "values": values,
    }
    return ConceptAgreement.model_validate(fields)


def concept_agreement(
    concepts: Concepts, codes: Floats, descriptions: Floats, targets: Floats, groups: Indexes
) -> tuple[ConceptAgreement, ...]:
    """Return an entry for each supervised concept that some of the images are described for."""
    vocabulary = concepts.vocabulary
    codes = vocabulary.for_the_head(codes)
    labels = np.unique(np.nan_to_num(targets, nan=-1), axis=0, return_inverse=True)[1].ravel()
    entries = []
    for concept, own in zip(vocabulary.concepts, vocabulary.columns, strict=True):
        if (rows := np.isfinite(descriptions[:, own.start])).any():
            truth, read = descriptions[rows, own], codes[rows, own]
            entries.append(_agreement(concept, truth, read, labels[rows], groups[rows]))
    return tuple(entries)


def right_after_corrections(
    concepts: Concepts,
    head: Head,
    task: Task,
    decide: Callable[[Floats], Flags],
    coupling: Floats | None,
    codes: Floats,
    descriptions: Floats,
    targets: Floats,
) -> Floats:
    """Return (described images, ways, `CORRECTED`): the share of an image's labels that are right.

    The ways are `check_first`'s order, a random order, and the first with propagation. A concept
    that nobody has described in an image is passed over.
    """
    vocabulary = concepts.vocabulary
    is_known: Flags = np.isfinite(descriptions) @ vocabulary.members.T
    rows = is_known.any(1) & np.isfinite(targets).any(1)
    codes, descriptions = codes[rows], descriptions[rows]
    targets, is_known = targets[rows], is_known[rows]
    to_chances = partial(to_probabilities, task=task)

    def logits(some: Floats) -> Floats:
        return head.logits(vocabulary.for_the_head(some))

    def curve(order: Indexes, coupling: Floats | None = None) -> Floats:
        turn = np.empty(order.shape, int)
        np.put_along_axis(turn, order, np.take_along_axis(is_known, order, 1).cumsum(1), 1)
        figures = []
        for count in CORRECTED:
            fixed = is_known & (turn <= (len(vocabulary.ids) if count is None else count))
            after = np.where(fixed @ vocabulary.members, descriptions, codes)
            if coupling is not None:
                after = vocabulary.propagated(codes, after, fixed, coupling)
            said = decide(to_chances(logits(vocabulary.consistent(after))))
            right = (said == targets).sum(1) / np.isfinite(targets).sum(1)
            figures.append(right == 1 if task == "exclusive" else right)
        return np.column_stack(figures)

    random = np.random.default_rng(0)
    shuffled = (random.random(is_known.shape).argsort(1) for _ in range(_RANDOM_ORDERS))
    advised = vocabulary.check_order(codes, head.weights, logits(codes), to_chances)
    ways = curve(advised), np.mean(list(map(curve, shuffled)), 0), curve(advised, coupling)
    return np.stack(ways, 1)


def corrections_from(right: Floats) -> Corrections | None:
    """Average what `right_after_corrections` gave."""
    if not len(right):
        return None
    advised, at_random, propagated = right.mean(0).tolist()
    return Corrections(
        images=len(right), check_first=advised, at_random=at_random, propagated=propagated
    )


def how_true(
    model: Model, codes: Floats, descriptions: Floats, targets: Floats, groups: Indexes
) -> tuple[tuple[ConceptAgreement, ...], Corrections | None]:
    """Return all the figures for a model's own codes. Without descriptions there are none."""
    if not np.isfinite(descriptions).any():
        return (), None
    manifest, classifier = model.manifest, model.classifier
    coupling = np.array(manifest.coupling) if manifest.coupling else None
    deciding = (model.concepts, classifier.head, manifest.task, classifier.decide, coupling)
    right = right_after_corrections(*deciding, codes, descriptions, targets)
    entries = concept_agreement(model.concepts, codes, descriptions, targets, groups)
    return entries, corrections_from(right)
