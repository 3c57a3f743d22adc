"""Training images that stand in for missing validation images, when the data is short.

Each is predicted by a codebook that was trained without it. Calibration and the labels'
reliability then rest on those out-of-fold predictions as well.
"""

from typing import Any

import numpy as np

from conceptlens.evaluation.calibration import LEAST_POSITIVES
from conceptlens.util.arrays import Floats

from ...core.run import Run
from ...data.cache import Cache, Rows

_FOLDS = 5
_WANTED_POSITIVES = 30
_MOST_RESERVED = 1 / 3  # of a label's training images


def _positives(cache: Cache, rows: Rows) -> Rows:
    return (cache.targets[rows] == 1).sum(0)


def dealt_into_folds(groups: Rows, targets: Floats, count: int) -> Rows:
    """Whole groups are dealt out in turn, label by label, so that each fold has some of each."""
    _, first, member_of = np.unique(groups, True, True)
    label = np.nan_to_num(targets[first]).argmax(1)
    shuffled = np.random.default_rng(0).permutation(len(first))
    folds = np.empty(len(first), np.intp)
    folds[np.lexsort((shuffled, label))] = np.arange(len(first)) % count
    return folds[member_of]


def fold_numbers(cache: Cache, rows: Rows, count: int) -> Rows:
    return dealt_into_folds(cache.groups[rows], cache.targets[rows], count)


def _reserve(cache: Cache, train: Rows, positives: Rows) -> Rows:
    """A few whole groups of each label that lacks positives."""
    reserved = np.zeros(len(train), bool)
    groups = cache.groups[train]
    for label in np.flatnonzero(positives < LEAST_POSITIVES):
        having = cache.targets[train, label] == 1
        for group in np.random.default_rng(0).permutation(np.unique(groups[having])):
            if positives[label] + (reserved & having).sum() >= _WANTED_POSITIVES:
                break
            more = reserved | (groups == group)
            if (more & having).sum() <= _MOST_RESERVED * having.sum():
                reserved = more
    return train[reserved]


def held_out_folds(run: Run[Any], cache: Cache, tuned: bool) -> list[Rows]:
    """None if every label has enough validation images; otherwise as few folds as will do.

    Tuning a backbone for each fold would take too long. So with `tuned` there is one small fold,
    which the tuning leaves out. A fold starts from the parent, so it holds no image that trained
    the parent. A revision has no folds: they wouldn't have gone through its feedback.
    """
    positives = _positives(cache, cache.labelled("val"))
    everything = cache.labelled("train")
    train = cache.new_to_the_ancestors(everything)
    if positives.min() >= LEAST_POSITIVES or run.record.lineage.mode == "revise" or not len(train):
        return []
    if tuned:
        folds = [_reserve(cache, train, positives)]
    else:
        folds = []
        numbers = fold_numbers(cache, train, _FOLDS)
        while len(folds) < _FOLDS and positives.min() < LEAST_POSITIVES:
            folds.append(train[numbers == len(folds)])
            positives = positives + _positives(cache, folds[-1])
    return [fold for fold in folds if 0 < len(fold) < len(everything)]
