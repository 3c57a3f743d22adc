"""Makes the splits that the data lacks, keeping each group whole."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from conceptlens.bundle.splits import SPLITS
from conceptlens.errors import InvalidData
from conceptlens.labels import Dataset
from conceptlens.util.arrays import Flags, Indexes
from conceptlens.util.schema import Strict
from conceptlens.util.text import counted

ADDED = "+"
"""Before a split's name, marks an image that feedback adds. It has no say in the others' splits."""
_RANK = {split: rank for rank, split in enumerate((*SPLITS, ""))}


class SplitConfig(Strict):
    val: float = Field(default=0.12, gt=0, le=0.4)
    """The share of the images for validation, where the data has no such split."""
    test: float = Field(default=0.12, ge=0, le=0.4)
    """The share of the images for testing, where the data has no splits."""


def as_added(dataset: Dataset) -> Dataset:
    """The images, marked as ones that feedback adds."""
    return replace(dataset, splits=[ADDED + split for split in dataset.splits])


def with_splits(
    dataset: Dataset, config: SplitConfig, taught: Sequence[Path] = (), known: Sequence[str] = ()
) -> Dataset:
    """The same for every training seed, so that runs can be compared.

    Images that feedback has `taught` with are never held out, and neither are their groups.
    `known` has the split that each image had for the model's ancestors, if it had one.
    """
    dataset = _with_groups_together(dataset)
    given = {split for split in dataset.splits if not split.startswith(ADDED)}
    if not any(dataset.groups):
        dataset = dataset.noting(
            "No groups are known. If a patient or specimen has several images, they may land in"
            " different splits and flatter the figures: give a label table with a group column."
        )
    dataset, inherited = _with_inherited(dataset, known)
    if "val" not in given:
        shares = {"val": config.val, "test": 0 if any(given) else config.test}
        dataset = replace(dataset, splits=stratified_group_split(dataset, shares, inherited))
    dataset = replace(dataset, splits=[each.lstrip(ADDED) or "train" for each in dataset.splits])
    dataset = _with_in_training(dataset, taught)
    for split in ("train", "val"):
        if split not in dataset.splits:
            raise InvalidData(
                f"No images are left for the {split} split: the data has {len(dataset.files)}"
                f" images in {dataset.group_numbers().max() + 1} groups. Add more, or give splits."
            )
    return dataset


def _least_in_group(ranks: Indexes, groups: Indexes) -> Indexes:
    """Return for each image the lowest rank in its group."""
    least = np.full(groups.max() + 1, len(SPLITS))
    np.minimum.at(least, groups, ranks)
    return least[groups]


def _with_groups_together(dataset: Dataset) -> Dataset:
    """Move each group, with the copies of its pictures, to the first of its splits.

    A patient who is in training and in test would flatter the figures.
    """
    groups = dataset.group_numbers()
    ranks = np.array([_RANK.get(split, len(SPLITS)) for split in dataset.splits])
    first = _least_in_group(ranks, groups)
    splits = [
        SPLITS[rank] if split in SPLITS else split
        for split, rank in zip(dataset.splits, first, strict=True)
    ]
    moved = sum(new != old for new, old in zip(splits, dataset.splits, strict=True))
    if not moved:
        return dataset
    note = f"Moved to the split of their group or their copies: {counted(moved, 'image')}."
    if "test" in dataset.splits and "test" not in splits and "val" not in splits:
        splits = [each if each.startswith(ADDED) else "" for each in splits]
        note += " That leaves none held out, so the splits are made anew."
    return replace(dataset, splits=splits).noting(note)


def _with_inherited(dataset: Dataset, known: Sequence[str]) -> tuple[Dataset, Flags]:
    """Give whole groups the splits that their images had before, and return which rows those are.

    A table may move an image towards training, from test to val to train, but never back.
    """
    if not any(known):
        return dataset, np.zeros(len(dataset.files), bool)
    before = _least_in_group(np.array([_RANK[split] for split in known]), dataset.group_numbers())
    splits, moved = list(dataset.splits), 0
    for row, earlier in enumerate(before.tolist()):
        if earlier < _RANK.get(splits[row], -1):
            moved += bool(splits[row])
            splits[row] = SPLITS[earlier]
    dataset = replace(dataset, splits=splits)
    if moved:
        dataset = dataset.noting(
            f"{moved} images have another split than the data gives them, because they or their"
            " groups trained or validated an earlier model."
        )
    return dataset, before < len(SPLITS)


def _with_in_training(dataset: Dataset, files: Sequence[Path]) -> Dataset:
    if not files:
        return dataset
    wanted = set(map(os.path.abspath, files))
    groups = dataset.group_numbers()
    named = [os.path.abspath(file) in wanted for file in dataset.files]
    splits = np.array(dataset.splits)
    moved = np.isin(groups, groups[named]) & (splits != "train")
    if not moved.any():
        return dataset
    return replace(dataset, splits=np.where(moved, "train", splits).tolist()).noting(
        f"{moved.sum()} held-out images are now training images, because the feedback teaches with"
        " them or with others of their groups."
    )


def stratified_group_split(dataset: Dataset, shares: dict[str, float], settled: Flags) -> list[str]:
    """Put each group in turn into the split that most lacks its rarest label.

    The rows that are `settled` keep their splits.
    """
    shares = {"train": 1 - sum(shares.values()), **shares}
    positive = np.nan_to_num(dataset.targets)
    positive = np.column_stack([positive, positive.sum(1) == 0])
    members = defaultdict(list)
    for row, group in enumerate(dataset.group_numbers()):
        if dataset.splits[row] in ("", "train") and not settled[row]:
            members[group].append(row)
    groups = list(members.values())
    np.random.default_rng(0).shuffle(groups)
    totals = positive[[row for rows in groups for row in rows]].sum(0)
    wanted = np.outer(list(shares.values()), totals)
    held = np.zeros_like(wanted)
    splits = list(dataset.splits)
    for rows in groups:
        counts = positive[rows].sum(0)
        rarest = np.where(counts > 0, totals, np.inf).argmin()
        with np.errstate(divide="ignore"):
            place = ((held[:, rarest] + 1e-9 + counts[rarest] / 8) / wanted[:, rarest]).argmin()
        held[place] += counts
        for row in rows:
            splits[row] = list(shares)[place]
    return splits
