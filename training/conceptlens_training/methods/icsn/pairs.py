"""Pairs of cached images, with the concepts that each pair shares."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from conceptlens.util.arrays import Indexes

from ...data.cache import Cache, MethodArrays, Rows


@dataclass(frozen=True)
class Pairs:
    images: Rows
    """(pairs, 2)"""
    shared: NDArray[np.float32]
    """(pairs, concepts): 1 if the pair shares the concept, 0 if not, and NaN for unknown."""

    @classmethod
    def from_arrays(cls, arrays: MethodArrays) -> "Pairs":
        return cls(arrays["pairs"], arrays["shared"])

    def arrays(self) -> MethodArrays:
        return {"pairs": self.images, "shared": self.shared}

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, chosen: Indexes | NDArray[np.bool_] | slice) -> "Pairs":
        return Pairs(self.images[chosen], self.shared[chosen])

    def rows(self) -> Rows:
        """The rows of the pairs' first images, then those of their second ones."""
        return self.images.T.reshape(-1)


def pairs_of(cache: Cache, split: str) -> Pairs:
    """A pair is in the more held-out of its images' splits."""
    pairs = Pairs.from_arrays(cache.arrays)
    rank = (cache.splits == "val") + 2 * (cache.splits == "test")
    return pairs[rank[pairs.images].max(1) == ("train", "val", "test").index(split)]


def pair_agreement(slots: Tensor, shared: Tensor) -> Tensor:
    """For each concept, the share of the pairs whose slots match exactly when they should.

    `slots` has a row for each of `Pairs.rows`.
    """
    first, second = slots.chunk(2)
    return ((first == second) == shared).sum(0) / (~shared.isnan()).sum(0).clamp(min=1)
