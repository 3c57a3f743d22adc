"""The parts model above its backbone.

Each patch falls to a prototype, as in iCSN. A concept is one prototype, or several that were
merged, and has the first one's number. A sparse, non-negative linear head reads the concepts.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...core.run import load_weights

SHARPNESS = 20.0
"""A patch is shared among the prototypes by a softmax of this times their cosines."""
FLOOR = 0.1
"""A concept is absent where its part of a patch is below this, and whole above 1 less this."""

# One learning rate serves all parameters, so these are kept in units that suit it.
_ADAPTER_UNIT = 0.2
_HEAD_UNIT = 15.0

SHARE_OFFSET = 0.005
"""A part's activation is sqrt(share + this) - sqrt(this). Each bundle records it.

The root lets a small lesion count. The offset, about one cell, keeps it from magnifying noise.
"""


class Projection(nn.Module):
    """From a backbone's patch features to unit vectors. It is fitted, never trained."""

    centre: Tensor
    matrix: Tensor

    def __init__(self, channels: int, embedding: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("matrix", torch.zeros(channels, embedding))

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize((features - self.centre) @ self.matrix, dim=-1)


def to_activation(share: Tensor) -> Tensor:
    """sqrt(share + offset) - sqrt(offset), in a form that is exactly 0 for a share of 0."""
    return share * activation_per_share(share)


def activation_per_share(share: Tensor) -> Tensor:
    return 1 / ((share + SHARE_OFFSET).sqrt() + SHARE_OFFSET**0.5)


def with_neighbours(cells: Tensor) -> Tensor:
    """(images, rows, columns): each cell's largest value among itself and its eight neighbours."""
    return F.max_pool2d(cells[:, None], 3, stride=1, padding=1)[:, 0]


@dataclass(frozen=True)
class Match:
    """How the patches of a batch fall to the prototypes: (images, rows, columns, prototypes)."""

    assignment: Tensor
    """Sums to 1 for each patch."""
    presence: Tensor
    """Of each concept, from 0 to 1. It is 0 on and beside the patches of a retired concept."""
    retired: Tensor
    """(images, rows, columns): the presence of retired concepts."""

    def activations(self) -> Tensor:
        """(images, prototypes)"""
        return to_activation(self.presence.mean((1, 2)))


class Codebook(nn.Module):
    membership: Tensor
    """(prototypes, prototypes): 1 from each prototype to its concept. One with none is removed."""
    retired: Tensor
    """1 for each concept that feedback has retired. Its prototypes still claim their patches."""

    def __init__(self, prototypes: int, embedding: int) -> None:
        super().__init__()
        self.adapter = nn.Parameter(torch.zeros(embedding, embedding))
        self.prototypes = nn.Parameter(torch.zeros(prototypes, embedding))
        self.register_buffer("membership", torch.eye(prototypes))
        self.register_buffer("retired", torch.zeros(prototypes))

    def adapt(self, patches: Tensor) -> Tensor:
        """A learned change of the embedding, which sharpens what tells the labels apart."""
        return F.normalize(patches + _ADAPTER_UNIT * patches @ self.adapter, dim=-1)

    def cosines(self, patches: Tensor) -> Tensor:
        return patches @ F.normalize(self.prototypes, dim=1).T

    def forward(self, patches: Tensor, floor: float = FLOOR) -> Match:
        """`patches` is (images, rows, columns, embedding)."""
        removed = 1 - self.membership.sum(1)
        assignment = (SHARPNESS * (self.cosines(self.adapt(patches)) - 3 * removed)).softmax(-1)
        presence = ((assignment @ self.membership - floor) / (1 - 2 * floor)).clamp(0, 1)
        retired = (presence * self.retired).sum(-1).clamp(max=1)
        # A patch sees its neighbours, so those of a retired patch stay out as well.
        usable = 1 - with_neighbours(retired)
        return Match(assignment, presence * usable[..., None], retired)


class SparseHead(nn.Module):
    allowed: Tensor
    """(labels, prototypes): 1 for each link that pruning has left."""
    lift: Tensor
    """The same shape: a running mean of an activation with the label, less that without it."""

    def __init__(self, labels: int, prototypes: int) -> None:
        super().__init__()
        self.links = nn.Parameter(torch.full((labels, prototypes), 0.02))
        self.baseline = nn.Parameter(torch.zeros(labels))
        self.register_buffer("allowed", torch.ones(labels, prototypes))
        self.register_buffer("lift", torch.zeros(labels, prototypes))

    def weights(self) -> Tensor:
        """(labels, prototypes), never negative."""
        return _HEAD_UNIT * self.links * self.allowed

    def baselines(self) -> Tensor:
        """The logits with no concept present."""
        return _HEAD_UNIT * self.baseline

    @torch.no_grad()
    def start_at(self, prevalence: Tensor) -> None:
        self.baseline[:] = prevalence.logit(eps=1e-4) / _HEAD_UNIT

    @torch.no_grad()
    def keep_non_negative(self) -> None:
        self.links.clamp_(min=0)

    def forward(self, activations: Tensor) -> Tensor:
        return activations @ self.weights().T + self.baselines()


class Parts(nn.Module):
    def __init__(self, channels: int, embedding: int, prototypes: int, labels: int) -> None:
        super().__init__()
        self.projection = Projection(channels, embedding)
        self.codebook = Codebook(prototypes, embedding)
        self.head = SparseHead(labels, prototypes)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Tensor]) -> Self:
        """In the shape of the stored weights, for feedback may have added prototypes."""
        channels, embedding = stored["projection.matrix"].shape
        labels, prototypes = stored["head.links"].shape
        model = cls(channels, embedding, prototypes, labels)
        load_weights(model, stored)
        return model

    def concepts(self) -> list[int]:
        """The numbers of the concepts that some label may use."""
        return self.head.allowed.amax(0).nonzero()[:, 0].tolist()

    @torch.no_grad()
    def renumber(self, swap: Sequence[tuple[int, int]] = ()) -> None:
        """Puts the concepts first, by their label and then by their importance for it."""
        head, codebook = self.head, self.codebook
        importance, label = (head.weights() * head.lift.clamp(min=1e-6)).max(0)
        unused = head.allowed.amax(0) == 0
        keys = list(zip(unused.tolist(), label.tolist(), (-importance).tolist(), strict=True))
        order = sorted(range(len(keys)), key=keys.__getitem__)
        for one, other in swap:
            order[one], order[other] = order[other], order[one]
        for by_prototype in (codebook.prototypes, codebook.retired):
            by_prototype[:] = by_prototype[order]
        codebook.membership[:] = codebook.membership[order][:, order]
        for by_label in (head.links, head.allowed, head.lift):
            by_label[:] = by_label[:, order]
