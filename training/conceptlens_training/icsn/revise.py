"""Teaches an iCSN from feedback, while it rehearses what it knew."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from conceptlens.feedback import Assign, Plan
from conceptlens.progress import Reporter

from ..cache import Cache, Rows
from ..heads import Comparison, compare_heads, fit_head
from ..loop import train_stage
from ..run import Run
from . import loss
from .model import Icsn, one_hot
from .stage import PairStage, new_model, pair_agreement, winning_slots

_TAUGHT_PER_STEP = 12
_FEEDBACK, _REHEARSAL, _HABIT = 0.1, 0.05, 0.002  # weights, on the scale of the pair terms


class RevisionStage(PairStage):
    """For each image and concept, three sets of slots are wanted, with falling weight:

    the one that feedback gives; those that it may be in now; and the one that it was in.
    """

    def __init__(
        self, run: Run, model: Icsn, cache: Cache, plan: Plan, old: Tensor, device: torch.device
    ) -> None:
        super().__init__(
            run.record, model, _overruled(cache, plan, old.numpy()), old.shape[1], device
        )
        self._wanted = [
            _wanted(index, model.slots[index], old[:, index], cache, plan).to(device)
            for index in range(old.shape[1])
        ]
        # A few pairs for a new concept mustn't drown among the old ones.
        new = np.isfinite(cache.shared[self._pairs, old.shape[1] :]).any(1)
        if 0 < new.sum() < (~new).sum():
            self._pairs = np.append(self._pairs[~new], np.resize(self._pairs[new], (~new).sum()))
            self.examples = len(self._pairs)

    def _further_rows(self) -> Rows:
        taught = self._cache.taught[:, 0]
        return (
            taught[torch.randint(len(taught), (_TAUGHT_PER_STEP,)).numpy()]
            if len(taught)
            else taught
        )

    def _further_terms(self, rows: Rows, similarities: list[Tensor]) -> dict[str, Tensor]:
        weights = {"feedback": _FEEDBACK, "rehearsal": _REHEARSAL, "habit": _HABIT}
        old_concepts = list(zip(similarities, self._wanted, strict=False))
        return {
            name: weight
            * torch.stack([loss.belonging(s, w[k, rows]) for s, w in old_concepts]).sum()
            for k, (name, weight) in enumerate(weights.items())
        }


def _overruled(cache: Cache, plan: Plan, old: Rows) -> Cache:
    """Feedback wins over the pairs: what they say against it counts as unknown."""
    shared = cache.shared.copy()
    for index in range(old.shape[1]):
        slots, column = old[cache.pairs, index], shared[:, index]
        heirs = {s: heir for (at, s), heir in plan.gone.items() if at == index and heir is not None}
        merged = np.vectorize(lambda slot, heirs=heirs: heirs.get(slot, slot))(slots)
        column[(column == 0) & (merged[:, 0] == merged[:, 1]) & (slots[:, 0] != slots[:, 1])] = (
            np.nan
        )
        rows, _, targets = cache.taught[cache.taught[:, 1] == index].T
        moved = (old[rows, index] != targets) & np.isin(targets, _assigned(plan, index))
        column[(column == 1) & np.isin(slots, old[rows[moved], index]).any(1)] = np.nan
    return replace(cache, shared=shared)


def _assigned(plan: Plan, index: int) -> list[int]:
    return [slot for (at, slot), rule in plan.taught if at == index and isinstance(rule, Assign)]


def _wanted(index: int, slots: int, old: Tensor, cache: Cache, plan: Plan) -> Tensor:
    """(feedback, rehearsal, habit) x images x slots, for one concept."""
    rows, _, targets = torch.tensor(cache.taught[cache.taught[:, 1] == index]).T
    feedback = torch.zeros(len(old), slots)
    feedback[rows, targets] = 1

    heirs = torch.eye(slots)  # from each old slot to where its images go
    for (concept, slot), heir in plan.gone.items():
        if concept == index:
            heirs[slot] = torch.arange(slots) == (-1 if heir is None else heir)
    # Images like the assigned ones may follow them; nobody has said which those are.
    may_be = heirs.clone()
    assigned = _assigned(plan, index)
    for source, target in zip(old[rows].tolist(), targets.tolist(), strict=True):
        if target in assigned and heirs[source].any():
            may_be[source, target] = 1
    # What the old model made of images that it never saw is only a guess.
    rehearsal, habit = may_be[old] * torch.tensor(~cache.added)[:, None], heirs[old]
    rehearsal[rows] = habit[rows] = 0
    # Where feedback shows what stays as well as what leaves, habit would only blur that line.
    for slot in assigned:
        if may_be[slot].sum() > 1:
            habit[old == slot] = 0
    return torch.stack([feedback, rehearsal, habit])


def revise_icsn(
    run: Run, cache: Cache, plan: Plan, device: torch.device, reporter: Reporter
) -> Comparison:
    model, count = new_model(run.record), len(run.record.concepts) - len(plan.new_concepts)
    model.load_state_dict(model.state_dict() | run.inherited("icsn."))
    everything = np.arange(len(cache.splits))
    old = winning_slots(copy.deepcopy(model).eval(), cache, everything)[:, :count]

    for index, slot in plan.gone:
        model.concept(index).allowed[slot] = 0
    corrected = {index for index, _ in (*plan.gone, *(place for place, _ in plan.taught))}
    for index in set(range(count)) - corrected if plan.new_concepts else ():
        model.concept(index).requires_grad_(False)
    train_stage(RevisionStage(run, model, cache, plan, old, device), run, reporter)
    return _compare(run, cache, model.slots, old, winning_slots(model, cache, everything))


def _figures(cache: Cache, index: int, found: Tensor) -> dict[str, float]:
    """For one concept, given each image's slot."""
    pairs = cache.pairs_of("val")
    shared = torch.tensor(cache.shared[pairs, index])
    taught, _, targets = torch.tensor(cache.taught[cache.taught[:, 1] == index]).T
    figures: dict[str, float] = {"slots used": len(found[cache.rows("train")].unique())}
    if not shared.isnan().all():
        paired = found[cache.paired(pairs)]
        figures["validation pairs right"] = pair_agreement(paired, shared).item()
    if len(taught):
        figures["feedback images in their slot"] = (found[taught] == targets).float().mean().item()
    return figures


def _compare(run: Run, cache: Cache, slots: list[int], old: Tensor, new: Tensor) -> Comparison:
    val, train = cache.rows("val"), cache.rows("train")
    figures: Comparison = []
    for index, name in enumerate(run.record.concepts):
        before, after = {}, _figures(cache, index, new[:, index])
        if index < old.shape[1]:
            before = _figures(cache, index, old[:, index])
            stayed = new[val, index] == old[val, index]
            after["validation images in their old slot"] = stayed.float().mean().item()
        figures += [(f"c{index} {name}: {key}", before.get(key), x) for key, x in after.items()]
    if run.record.labels:
        known, logits = cache.labelled("val"), []
        for found in (old, new):
            codes = torch.cat(one_hot(found, slots[: found.shape[1]]), 1).numpy()
            weights, biases = fit_head(codes[train], cache.targets[train], run.record.task)
            logits.append(codes[known] @ weights.T + biases)
        figures += compare_heads(logits[0], logits[1], cache.targets[known], run.record.task)
    return figures
