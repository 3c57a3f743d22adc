"""Takes the head's links away step by step, until few concepts are left, and few for each label."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core import processes
from .config import PartsConfig
from .model import Parts, SparseHead

_AVERAGING = 0.03
_FIRST_PER_LABEL = 20


@torch.no_grad()
def update_lift(head: SparseHead, activations: Tensor, labels: Tensor) -> None:
    """Moves `head.lift` towards this batch's, for each label that some have and some lack."""
    having, lacking = (labels == 1).float(), (labels == 0).float()
    with_label = having.T @ activations / having.sum(0).clamp(min=1)[:, None]
    without = lacking.T @ activations / lacking.sum(0).clamp(min=1)[:, None]
    shown = (having.any(0) & lacking.any(0))[:, None]
    change = _AVERAGING * shown * (with_label - without - head.lift)
    head.lift += processes.averaged(change)


def _on_the_way(first: int, last: int, progress: float) -> int:
    """A count that falls by the same factor at each step."""
    return min(first, round(first * (last / first) ** progress))


@torch.no_grad()
def prune(
    head: SparseHead, config: PartsConfig, progress: float, protected: Tensor, one_each: bool
) -> None:
    """At a progress of 1, the config's limits hold.

    A link's importance is what it adds to its label's logit in images with the label, beyond what
    it adds in others. `protected` is (labels, prototypes): links that go last. With `one_each`,
    every label keeps its best link.
    """
    prototypes = head.allowed.shape[1]
    importance = (head.weights() * head.lift).clamp(min=0)
    share = importance / importance.sum(1, keepdim=True).clamp(min=1e-9)
    rank = (share + protected + 1e-6) * head.allowed
    best = torch.zeros_like(rank).scatter(1, rank.argmax(1, keepdim=True), 1) * head.allowed
    best *= one_each

    per_label = _on_the_way(min(_FIRST_PER_LABEL, prototypes), config.per_label, progress)
    kept = torch.zeros_like(rank).scatter(1, rank.topk(per_label, dim=1).indices, 1)
    kept *= rank > progress * config.least_share + 1e-6

    concepts = _on_the_way(prototypes, config.concepts, progress)
    worth = (rank * kept + len(rank) * best).sum(0)
    kept *= torch.zeros_like(worth).scatter(0, worth.topk(concepts).indices, 1)
    head.allowed *= torch.maximum(kept, best)


@torch.no_grad()
def remove_twins(model: Parts, highest_cosine: float) -> None:
    """A label gains from having one thing twice, but a person can't name the two apart.

    The weaker twin's prototype is removed, so its patches fall to the stronger.
    """
    codebook, head = model.codebook, model.head
    importance, label = (head.weights() * head.lift).max(0)
    cosines = codebook.cosines(F.normalize(codebook.prototypes, dim=1))
    kept: list[int] = []
    for concept in sorted(model.concepts(), key=lambda each: -float(importance[each])):
        twins = (cosines[concept, kept] > highest_cosine) & (label[kept] == label[concept])
        is_a_last_link = (head.allowed[:, concept] == head.allowed.sum(1)).any()
        if twins.any() and not is_a_last_link and codebook.membership[:, concept].sum() == 1:
            codebook.membership[concept] = 0
            head.allowed[:, concept] = 0
        else:
            kept.append(concept)
