"""Trains a parts model on feedback, while the concepts that stay keep their maps."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from ...core.run import Run
from ...data.cache import Cache, Rows
from . import loss
from .config import PartsTraining
from .model import Match, Parts, with_neighbours
from .stage import Examples, PartsStage

_REHEARSAL_WEIGHT = 4.0
_BOX_WEIGHT = 0.5
_RARITY = 4.0


@dataclass(frozen=True)
class BoxAnnotations:
    """Where one new concept lies in a few images."""

    rows: Rows
    inside: Tensor
    """(images, rows, columns): 1 for the cells in a box."""


class RevisionStage(PartsStage):
    _removes_twins = False  # which concepts are the same is now for the person to say

    def __init__(
        self,
        run: Run[PartsTraining],
        model: Parts,
        cache: Cache,
        examples: Examples,
        kept_links: Tensor,
        annotations: Mapping[int, BoxAnnotations],
        device: torch.device,
    ) -> None:
        """`model` has the rules applied. `kept_links` are the parent's that feedback leaves."""
        super().__init__(run, model, cache, examples, device)
        self._before = copy.deepcopy(model.codebook).requires_grad_(False)
        self._protected = kept_links.to(device)
        self._kept = self._protected.amax(0).nonzero()[:, 0]
        self._annotations = annotations

    def _floor_share(self, progress: float) -> float:
        return 1

    def _further_terms(self, patches: Tensor, match: Match) -> dict[str, Tensor]:
        before = self._before(patches)
        # A retired concept keeps its patches too, or they would move into another.
        now = torch.cat([match.presence[..., self._kept], match.retired[..., None]], -1)
        then = torch.cat([before.presence[..., self._kept], before.retired[..., None]], -1)
        terms = {"rehearsal": _REHEARSAL_WEIGHT * loss.rehearsal(now, then)}
        for concept, annotation in self._annotations.items():
            # Most patches of other images aren't it, and those that are resemble the boxes.
            elsewhere = loss.absent(match.assignment[..., concept]).mean()
            in_boxes = self._box_term(concept, annotation)
            terms[f"boxes of c{concept}"] = _BOX_WEIGHT * (in_boxes + _RARITY * elsewhere)
        return terms

    def _box_term(self, concept: int, annotation: BoxAnnotations) -> Tensor:
        assignment = self.model.codebook(self._two_views(annotation.rows)).assignment[..., concept]
        inside = annotation.inside.repeat(2, 1, 1).to(self._device)
        return loss.in_boxes(assignment, inside, outside=1 - with_neighbours(inside))

    def _prune(self, done: int) -> None:
        """A concept that a person kept or taught stays in the model, if need be without weight."""
        super()._prune(done)
        head = self.model.head
        for concept in [*self._kept.tolist(), *self._annotations]:
            if not head.allowed[:, concept].any():
                room = self._config.parts.per_label - head.allowed.sum(1)
                label = (head.lift[:, concept] + (room > 0)).argmax()
                head.allowed[label, concept] = 1
