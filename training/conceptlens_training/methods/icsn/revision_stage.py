"""Trains an iCSN on feedback, while it rehearses what it knew."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...core.run import Run
from ...data.cache import Cache, Rows
from . import loss
from .config import IcsnTraining
from .feedback_data import taught_slots
from .model import Icsn
from .pairs import Pairs
from .plan import Plan
from .stage import PairStage

_TAUGHT_PER_STEP = 12


class _Targets(NamedTuple):
    """One concept's wanted slots, each as (images, slots). A row of zeros wants nothing."""

    feedback: Tensor
    """The slot that feedback gives."""
    allowed: Tensor
    """The slots that the image may be in now."""
    previous: Tensor
    """The slot that it was in, or that slot's successor."""


# Each term's name in the log, and its weight, on the scale of the pair terms.
_TERMS = {
    "feedback": ("feedback", 0.1),
    "allowed": ("rehearsal", 0.05),
    "previous": ("habit", 0.002),
}


class RevisionStage(PairStage):
    def __init__(
        self,
        run: Run[IcsnTraining],
        model: Icsn,
        cache: Cache,
        plan: Plan,
        old_slots: Tensor,
        device: torch.device,
    ) -> None:
        """`old_slots` is (images, the parent's concepts): each image's slots before."""
        known = old_slots.shape[1]
        overruled = _overruled(cache, plan, old_slots.numpy())
        cache = replace(cache, arrays={**cache.arrays, **overruled.arrays()})
        super().__init__(run, model, cache, known, device)
        self._targets = []
        for index in range(known):
            targets = _targets(index, model.slots[index], old_slots[:, index], cache, plan)
            self._targets.append(_Targets(*(each.to(device) for each in targets)))
        self._pairs = _balanced(self._pairs, known)
        self.examples = len(self._pairs)

    def _further_rows(self) -> Rows:
        taught = self._cache.arrays["taught"][:, 0]
        if not len(taught):
            return taught
        return taught[torch.randint(len(taught), (_TAUGHT_PER_STEP,)).numpy()]

    def _further_terms(self, rows: Rows, similarities: list[Tensor]) -> dict[str, Tensor]:
        terms = {}
        for target, (name, weight) in _TERMS.items():
            by_concept = [
                loss.belonging(similarities[index], getattr(targets, target)[rows])
                for index, targets in enumerate(self._targets)
            ]
            terms[name] = weight * torch.stack(by_concept).sum()
        return terms


def _balanced(pairs: Pairs, known: int) -> Pairs:
    """Repeats the pairs of new concepts, so that a few don't drown among the old ones."""
    is_new = np.isfinite(pairs.shared[:, known:]).any(1)
    new = np.flatnonzero(is_new)
    old = np.flatnonzero(~is_new)
    if not 0 < len(new) < len(old):
        return pairs
    return pairs[np.append(old, np.resize(new, len(old)))]


def _overruled(cache: Cache, plan: Plan, old_slots: Rows) -> Pairs:
    """The cache's pairs. Feedback wins over them: what they say against it counts as unknown."""
    pairs = Pairs.from_arrays(cache.arrays)
    shared = pairs.shared.copy()
    for index in range(old_slots.shape[1]):
        column = shared[:, index]
        slots = old_slots[pairs.images, index]  # (pairs, 2)
        merged = slots.copy()
        for slot, successor in plan.successors(index).items():
            if successor is not None:
                merged[slots == slot] = successor
        now_together = (merged[:, 0] == merged[:, 1]) & (slots[:, 0] != slots[:, 1])
        column[(column == 0) & now_together] = np.nan

        rows, targets = taught_slots(cache, index)
        moved = (old_slots[rows, index] != targets) & np.isin(targets, plan.assigned_slots(index))
        in_a_split_slot = np.isin(slots, old_slots[rows[moved], index]).any(1)
        column[(column == 1) & in_a_split_slot] = np.nan
    return Pairs(pairs.images, shared)


def _targets(index: int, slots: int, old: Tensor, cache: Cache, plan: Plan) -> _Targets:
    """For the concept at that position. `old` is each image's slot before."""
    rows, taught = map(torch.tensor, taught_slots(cache, index))
    feedback = torch.zeros(len(old), slots)
    feedback[rows, taught] = 1

    goes_to = torch.eye(slots)  # from each old slot to where its images go
    for slot, successor in plan.successors(index).items():
        goes_to[slot] = 0
        if successor is not None:
            goes_to[slot, successor] = 1
    # Images like the assigned ones may follow them; nobody has said which those are.
    may_go_to = goes_to.clone()
    assigned = plan.assigned_slots(index)
    for source, target in zip(old[rows].tolist(), taught.tolist(), strict=True):
        if target in assigned and goes_to[source].any():
            may_go_to[source, target] = 1

    allowed = may_go_to[old]
    # What the old model made of images that it never saw is only a guess.
    allowed[torch.tensor(cache.added)] = 0
    allowed[rows] = 0
    previous = goes_to[old]
    previous[rows] = 0
    # Where feedback shows what stays as well as what leaves, the old slot would blur that line.
    for slot in assigned:
        if may_go_to[slot].sum() > 1:
            previous[old == slot] = 0
    return _Targets(feedback, allowed, previous)
