"""The feedback file, format 1, and its checks against a model. See docs/revising.md."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, StrictInt, ValidationError

from .bundle.annotations import Name
from .bundle.manifest import Concept, Manifest
from .datasets.dataset import fold
from .errors import InvalidData, NotFound
from .files import read_text
from .schema import Strict, describe

_NEARLY_FREE = 0.005  # the share of the training images that a slot for a new value may have

Images = Annotated[tuple[str, ...], Field(min_length=1)]
"""Paths, or SHA-256 digests of the files."""


class Forbid(Strict):
    """Never use this slot."""

    rule: Literal["forbid"]
    concept: str
    slot: StrictInt


class Merge(Strict):
    """These slots are one. The first stays."""

    rule: Literal["merge"]
    concept: str
    slots: tuple[StrictInt, ...] = Field(min_length=2)


class Assign(Strict):
    """These images belong in that slot."""

    rule: Literal["assign"]
    concept: str
    slot: StrictInt
    images: Images


class NewValue(Strict):
    """These images show a value that the concept doesn't have yet."""

    rule: Literal["new_value"]
    concept: str
    images: Images
    slot: StrictInt | None = None
    """A spare slot. Default: the first."""
    name: Name | None = None


class NewConcept(Strict):
    """Learn the concept that this table of pairs calls `name`."""

    rule: Literal["new_concept"]
    name: Name
    pairs: str
    slots: int = Field(default=6, ge=2, le=64)


class Retire(Strict):
    """Decide without this concept."""

    rule: Literal["retire"]
    concept: str


Rule = Forbid | Merge | Assign | NewValue | NewConcept | Retire


class Feedback(Strict):
    format: Literal[1]
    model: str
    """The version of the model that the rules are about."""
    rules: tuple[Annotated[Rule, Field(discriminator="rule")], ...] = Field(min_length=1)


def read_feedback(path: Path) -> Feedback:
    if not path.is_file():
        raise NotFound(f"There is no feedback file {path}.")
    try:
        return Feedback.model_validate_json(read_text(path))
    except ValidationError as error:
        raise InvalidData(f"{path} isn't valid feedback: {describe(error)}") from error


Place = tuple[int, int]
"""A concept's position in the model, and one of its slots."""


@dataclass
class Plan:
    """Rules that are possible for a model, and agree with each other."""

    gone: dict[Place, int | None] = field(default_factory=dict)
    """Slots that won't be used any more, each with the slot that takes its images, if one does."""
    taught: list[tuple[Place, Assign | NewValue]] = field(default_factory=list)
    new_concepts: list[NewConcept] = field(default_factory=list)
    retired: list[str] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    """The rules in words, without the names of files."""


def plan(feedback: Feedback, manifest: Manifest) -> Plan:
    if feedback.model != manifest.version():
        raise InvalidData(
            f"The feedback is about version {feedback.model}, and this model is"
            f" {manifest.version()}. Slots and concepts may differ between them."
        )
    result = Plan()
    for number, rule in enumerate(feedback.rules, 1):
        try:
            result.summary.append(_add(rule, result, feedback, manifest))
            for problem in _contradictions(result, manifest):
                raise InvalidData(problem)
        except InvalidData as error:
            raise InvalidData(f"Rule {number} ({rule.rule}): {error}") from None
    return result


def _add(rule: Rule, plan: Plan, feedback: Feedback, manifest: Manifest) -> str:
    if isinstance(rule, Retire) == manifest.has_slots:
        raise InvalidData(f"a model of the kind {manifest.kind} doesn't take this rule.")
    if isinstance(rule, NewConcept):
        plan.new_concepts.append(rule)
        return f"learn the concept {rule.name}"
    ids = [concept.id for concept in manifest.concepts]
    if rule.concept not in ids:
        raise InvalidData(f"there is no concept {rule.concept!r}. The model has {', '.join(ids)}.")
    if isinstance(rule, Retire):
        plan.retired.append(rule.concept)
        return f"retire {rule.concept}"

    index = ids.index(rule.concept)
    concept = manifest.concepts[index]
    for slot in _slots_in(rule):
        if slot not in range(len(concept.slots)):
            raise InvalidData(
                f"{concept.id} has the slots 0 to {len(concept.slots) - 1}, not {slot}."
            )
    if isinstance(rule, Forbid | Merge):
        heir, *leaving = rule.slots if isinstance(rule, Merge) else (None, rule.slot)
        for slot in leaving:
            if plan.gone.setdefault((index, slot), heir) != heir or slot == heir:
                raise InvalidData(f"slot {slot} of {concept.id} is given two different fates.")
        fate = "never use" if heir is None else f"merge into slot {heir}:"
        return f"{fate} {concept.id} slot {', '.join(map(str, leaving))}"
    slot = (
        _spare_slot(rule, concept, index, plan, feedback)
        if isinstance(rule, NewValue)
        else rule.slot
    )
    plan.taught.append(((index, slot), rule))
    return f"{len(rule.images)} images belong in {concept.id} slot {slot}"


def _slots_in(rule: Forbid | Merge | Assign | NewValue) -> tuple[int, ...]:
    if isinstance(rule, Merge):
        return rule.slots
    return () if rule.slot is None else (rule.slot,)


def _spare_slot(
    rule: NewValue, concept: Concept, index: int, plan: Plan, feedback: Feedback
) -> int:
    taken = {slot for (at, slot), _ in plan.taught if at == index}
    if rule.slot is not None:
        if concept.slots[rule.slot].share > _NEARLY_FREE or rule.slot in taken:
            raise InvalidData(f"slot {rule.slot} of {concept.id} isn't spare. Use the rule assign.")
        return rule.slot
    for other in feedback.rules:
        if not isinstance(other, NewConcept | Retire) and other.concept == concept.id:
            taken.update(_slots_in(other))
    for number, slot in sorted(enumerate(concept.slots), key=lambda each: each[1].share):
        if slot.share <= _NEARLY_FREE and not slot.forbidden and number not in taken:
            return number
    raise InvalidData(f"{concept.id} has no spare slot. Train a model with more slots.")


def _contradictions(plan: Plan, manifest: Manifest) -> Iterator[str]:
    def is_out(index: int, slot: int) -> bool:
        return (index, slot) in plan.gone or manifest.concepts[index].slots[slot].forbidden

    wanted = [place for place, _ in plan.taught]
    wanted += [(index, heir) for (index, _), heir in plan.gone.items() if heir is not None]
    for index, slot in wanted:
        if is_out(index, slot):
            id = manifest.concepts[index].id
            yield f"slot {slot} of {id} is to take images, but it is forbidden or merged away."
    for index, concept in enumerate(manifest.concepts):
        if concept.slots and all(is_out(index, slot) for slot in range(len(concept.slots))):
            yield f"{concept.id} would have no slot left."
    names = [fold(each.source or each.id) for each in manifest.concepts]
    names += [fold(each.name) for each in plan.new_concepts]
    if len(set(names)) < len(names):
        yield f"there already is a concept named {plan.new_concepts[-1].name!r}."
    if len(set(plan.retired)) == len(manifest.concepts):
        yield "no concept would be left."
