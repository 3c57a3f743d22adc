"""Notices labels that are known mainly where the model fired. Figures from those are wrong.

Nobody looked for what the model missed, so it seems to miss nothing. Thresholds that are fitted to
such labels rise, and the true sensitivity falls.
"""

import numpy as np

from ..errors import InvalidData
from ..labels import Dataset
from ..runtime.model import Model
from .encoding import EncodedDataset, encode_dataset

_MOST_UNLABELLED = 500  # images that are scored, to see how often the model fires on such
_TIMES_LIKELIER = 2
_CHANCE = 1e-3  # for all labels together
_NEARLY_ALL = 0.98
_LEAST_IMAGES = 30


def _fired_on_unlabelled(model: Model, dataset: Dataset) -> tuple[np.ndarray, float]:
    """The decisions for some of the rows that have no label, and how many each stands for."""
    files = dataset.without_labels
    some = list(files[:: 1 + len(files) // _MOST_UNLABELLED])
    if not some:
        return np.zeros((0, len(dataset.labels)), bool), 0
    try:
        encoded = encode_dataset(model, Dataset.unlabelled(some, *[[""] * len(some)] * 2), None)
    except InvalidData:  # none of them is readable
        return np.zeros((0, len(dataset.labels)), bool), 0
    return encoded.outcomes(model).decisions, len(files) / len(some)


def refuse_selective_labels(model: Model, encoded: EncodedDataset) -> None:
    """Refuse data without weights in which the model's answer decides whether a label is known."""
    if encoded.dataset.weight_column:
        return
    from scipy.stats import fisher_exact  # slow to import

    outcomes = encoded.outcomes(model)
    known, fired = np.isfinite(outcomes.targets), outcomes.decisions
    unlabelled, stands_for = _fired_on_unlabelled(model, encoded.dataset)
    selective = []
    for index, label in enumerate(model.classifier.labels):
        with_label, without = fired[known[:, index], index], fired[~known[:, index], index]
        others = unlabelled[:, index]
        seen = [with_label.sum(), (~with_label).sum()]
        unseen = [without.sum() + others.sum(), (~without).sum() + (~others).sum()]
        totals = [
            (fired[:, index] == said).sum() + stands_for * (others == said).sum()
            for said in (True, False)
        ]
        where_fired, elsewhere = np.divide(seen, np.maximum(totals, 1))
        if where_fired > _TIMES_LIKELIER * elsewhere and (
            fisher_exact([seen, unseen], alternative="greater").pvalue * known.shape[1] < _CHANCE
        ):
            selective.append(f"{label} ({where_fired:.0%} against {elsewhere:.0%})")
    if selective:
        raise InvalidData(
            "These labels are known far more often where the model fired than where it didn't:"
            f" {', '.join(selective)}. So what it misses goes unseen, and figures would be wrong."
            " Label a random share of the rest too, and give sampling weights with"
            " --weight-column. If a blank means absent, give --blank absent."
        )


def only_flagged_images(model: Model, encoded: EncodedDataset) -> str | None:
    """A warning, if the data may be only what the model flagged. Nothing can prove it."""
    decisions = encoded.outcomes(model).decisions
    usual = model.manifest.metrics.scores
    if encoded.dataset.weight_column:
        return None
    if model.manifest.task != "multilabel" or len(decisions) < _LEAST_IMAGES:
        return None
    flags_nearly_all = usual is not None and (usual.normals_flagged or 0) > 0.75
    if flags_nearly_all or decisions.any(1).mean() < _NEARLY_ALL:
        return None
    return (
        "The model fires on nearly every one of these images. If they were chosen because it did,"
        " the figures are wrong: add a random share of the others, with --weight-column."
    )
