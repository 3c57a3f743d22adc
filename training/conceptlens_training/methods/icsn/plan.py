"""Checks feedback on slots against a model, and works out what becomes of each slot."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from conceptlens.concepts.slots import SlotConcept
from conceptlens.errors import InvalidData
from conceptlens.labels.dataset import fold

from ...core.feedback import Assign, Forbid, Merge, NewConcept, NewValue, Rule

SlotRule = Forbid | Merge | Assign | NewValue


class Place(NamedTuple):
    concept: int
    """Its position in the model."""
    slot: int


def _slots_in(rule: SlotRule) -> tuple[int, ...]:
    if isinstance(rule, Merge):
        return rule.slots
    return () if rule.slot is None else (rule.slot,)


@dataclass
class Plan:
    concepts: Sequence[SlotConcept]
    rules: Sequence[Rule]
    """All of the feedback's, so that no new value takes a slot that a later rule names."""
    removed: dict[Place, int | None] = field(default_factory=dict)
    """Slots that won't be used any more, each with the slot that takes its images, if one does."""
    taught: list[tuple[Place, Assign | NewValue]] = field(default_factory=list)
    new_concepts: list[NewConcept] = field(default_factory=list)

    def successors(self, concept: int) -> dict[int, int | None]:
        """One concept's part of `removed`, by slot."""
        return {place.slot: to for place, to in self.removed.items() if place.concept == concept}

    def assigned_slots(self, concept: int) -> list[int]:
        return [
            place.slot
            for place, rule in self.taught
            if place.concept == concept and isinstance(rule, Assign)
        ]

    def changed_concepts(self) -> set[int]:
        places = [*self.removed, *(place for place, _ in self.taught)]
        return {place.concept for place in places}

    def add_concept(self, rule: NewConcept) -> str:
        """Takes on the rule, and gives it in words."""
        names = [each.source or each.id for each in self.concepts]
        names += [each.name for each in self.new_concepts]
        if fold(rule.name) in map(fold, names):
            raise InvalidData(f"there already is a concept named {rule.name!r}.")
        self.new_concepts.append(rule)
        return f"learn the concept {rule.name}"

    def add_slot_rule(self, rule: SlotRule, index: int) -> str:
        """Takes on a rule about the concept at that position, and gives it in words."""
        concept = self.concepts[index]
        for slot in _slots_in(rule):
            if slot not in range(len(concept.slots)):
                last = len(concept.slots) - 1
                raise InvalidData(f"{concept.id} has the slots 0 to {last}, not {slot}.")
        if isinstance(rule, Forbid):
            self._remove(index, [rule.slot], successor=None)
            words = f"never use {concept.id} slot {rule.slot}"
        elif isinstance(rule, Merge):
            kept, *merged = rule.slots
            self._remove(index, merged, successor=kept)
            words = f"merge into slot {kept}: {concept.id} slot {', '.join(map(str, merged))}"
        else:
            slot = self._spare_slot(rule, index) if isinstance(rule, NewValue) else rule.slot
            self.taught.append((Place(index, slot), rule))
            words = f"{len(rule.images)} images belong in {concept.id} slot {slot}"
        self._check_consistent(index)
        return words

    def _remove(self, index: int, slots: Sequence[int], successor: int | None) -> None:
        for slot in slots:
            planned = self.removed.setdefault(Place(index, slot), successor)
            if planned != successor or slot == successor:
                id = self.concepts[index].id
                raise InvalidData(f"slot {slot} of {id} is given two different merges.")

    def _spare_slot(self, rule: NewValue, index: int) -> int:
        concept = self.concepts[index]
        taken = {place.slot for place, _ in self.taught if place.concept == index}
        if rule.slot is not None:
            asked = concept.slots[rule.slot]  # a forbidden one gets its own message later
            if not (asked.is_free or asked.forbidden) or rule.slot in taken:
                raise InvalidData(
                    f"slot {rule.slot} of {concept.id} isn't spare. Use the rule assign."
                )
            return rule.slot
        for other in self.rules:
            if isinstance(other, SlotRule) and other.concept == concept.id:
                taken.update(_slots_in(other))
        for number, slot in sorted(enumerate(concept.slots), key=lambda each: each[1].share):
            if slot.is_free and number not in taken:
                return number
        raise InvalidData(f"{concept.id} has no spare slot. Train a model with more slots.")

    def _check_consistent(self, index: int) -> None:
        concept = self.concepts[index]
        successors = self.successors(index)
        unusable = {number for number, slot in enumerate(concept.slots) if slot.forbidden}
        unusable |= successors.keys()
        receiving = [place.slot for place, _ in self.taught if place.concept == index]
        receiving += [slot for slot in successors.values() if slot is not None]
        for slot in receiving:
            if slot in unusable:
                raise InvalidData(
                    f"slot {slot} of {concept.id} is to take images, but it is forbidden or merged"
                    " away."
                )
        if len(unusable) == len(concept.slots):
            raise InvalidData(f"{concept.id} would have no slot left.")
