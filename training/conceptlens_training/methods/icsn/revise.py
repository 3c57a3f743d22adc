"""Revises an iCSN: slots are merged, forbidden or taught, and concepts are added."""

import copy

import torch
from torch import Tensor

from conceptlens.bundle.manifest import Manifest
from conceptlens.concepts.names import Annotation, key
from conceptlens.concepts.slots import SlotConcept
from conceptlens.util.progress import Reporter

from ...core.feedback import Feedback, NewConcept, NewValue, Rule
from ...core.feedback_files import FeedbackFiles
from ...core.heads import Comparison, compare_heads, fit_head
from ...core.loop import train_stage
from ...core.method import Revision
from ...core.run import Run, load_weights
from ...data.cache import Cache, TrainingData
from .config import IcsnTraining
from .feedback_data import taught_slots, with_new_concepts, with_taught_images
from .model import new_model, one_hot
from .pairs import pair_agreement, pairs_of
from .plan import Plan, SlotRule
from .revision_stage import RevisionStage
from .stage import winning_slots


class IcsnRevision(Revision[IcsnTraining]):
    def __init__(self, feedback: Feedback, manifest: Manifest) -> None:
        concepts = [each for each in manifest.concepts if isinstance(each, SlotConcept)]
        self.plan = Plan(concepts, feedback.rules)
        super().__init__(feedback, manifest)

    def add(self, rule: Rule) -> str:
        if isinstance(rule, NewConcept):
            return self.plan.add_concept(rule)
        if isinstance(rule, SlotRule):
            return self.plan.add_slot_rule(rule, self.index_of(rule.concept))
        raise self.refusal()

    def prepare(
        self, data: TrainingData, config: IcsnTraining, files: FeedbackFiles
    ) -> tuple[TrainingData, IcsnTraining]:
        data = with_taught_images(data, self.plan, files, self.manifest.preprocessing)
        data = with_new_concepts(data, self.plan, files)
        slots = {concept.source: len(concept.slots) for concept in self.plan.concepts}
        slots |= {rule.name: rule.slots for rule in self.plan.new_concepts}
        icsn = config.icsn.model_copy(update={"slots": slots})
        return data, config.model_copy(update={"icsn": icsn})

    def new_names(self, run: Run[IcsnTraining]) -> dict[str, Annotation]:
        plan = self.plan
        names = {
            key(plan.concepts[place.concept].id, place.slot): Annotation(name=rule.name or None)
            for place, rule in plan.taught
            if isinstance(rule, NewValue)
        }
        added = range(len(plan.concepts), len(plan.concepts) + len(plan.new_concepts))
        return names | {f"c{index}": Annotation() for index in added}

    def carry_out(
        self, run: Run[IcsnTraining], cache: Cache, device: torch.device, reporter: Reporter
    ) -> Comparison:
        plan = self.plan
        known = len(plan.concepts)
        model = new_model(run)
        untrained = model.state_dict(prefix="icsn.")  # for the new concepts
        load_weights(model, untrained | run.inherited(), prefix="icsn.")
        before = winning_slots(copy.deepcopy(model).eval(), cache, cache.all_rows())[:, :known]

        for place in plan.removed:
            model.codebook(place.concept).allowed[place.slot] = 0
        if plan.new_concepts:
            for index in set(range(known)) - plan.changed_concepts():
                model.codebook(index).requires_grad_(False)
        train_stage(RevisionStage(run, model, cache, plan, before, device), run, reporter)
        after = winning_slots(model, cache, cache.all_rows())
        figures = _compare_concepts(run.record.concepts, cache, before, after)
        if run.record.labels:
            figures += _compare_labels(run, cache, model.slots, before, after)
        return figures


def _figures(cache: Cache, index: int, slots: Tensor) -> dict[str, float]:
    """For one concept, given each image's slot."""
    figures: dict[str, float] = {"slots used": len(slots[cache.rows("train")].unique())}
    pairs = pairs_of(cache, "val")
    shared = torch.tensor(pairs.shared[:, index])
    if not shared.isnan().all():
        figures["validation pairs right"] = pair_agreement(slots[pairs.rows()], shared).item()
    rows, taught = taught_slots(cache, index)
    if len(rows):
        obeyed = slots[rows] == torch.tensor(taught)
        figures["feedback images in their slot"] = obeyed.float().mean().item()
    return figures


def _compare_concepts(
    names: tuple[str, ...], cache: Cache, before: Tensor, after: Tensor
) -> Comparison:
    """From each image's slots, as (images, concepts). New concepts have none before."""
    val = cache.rows("val")
    comparison: Comparison = []
    for index, name in enumerate(names):
        old: dict[str, float] = {}
        new = _figures(cache, index, after[:, index])
        if index < before.shape[1]:
            old = _figures(cache, index, before[:, index])
            stayed = after[val, index] == before[val, index]
            new["validation images in their old slot"] = stayed.float().mean().item()
        for figure, value in new.items():
            comparison.append((f"c{index} {name}: {figure}", old.get(figure), value))
    return comparison


def _compare_labels(
    run: Run[IcsnTraining], cache: Cache, slot_counts: list[int], before: Tensor, after: Tensor
) -> Comparison:
    train = cache.rows("train")
    val = cache.labelled("val")
    logits = []
    for slots in (before, after):
        codes = torch.cat(one_hot(slots, slot_counts[: slots.shape[1]]), 1).numpy()
        weights, biases = fit_head(codes[train], cache.targets[train], run.record.task)
        logits.append(codes[val] @ weights.T + biases)
    return compare_heads(logits[0], logits[1], cache.targets[val], run.record.task)
