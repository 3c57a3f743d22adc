"""A concept whose value is one of a codebook's slots. iCSN learns these."""

from typing import Literal

from pydantic import Field

from ..util.schema import Strict
from .base import Concept, Fields
from .domains import Choices
from .names import Annotations

_NEARLY_FREE = 0.005


class Slot(Strict):
    share: float = Field(ge=0, le=1)
    """Of the training images."""
    forbidden: bool = False
    """Feedback ruled it out, so it never wins."""
    taught: bool = False
    """Feedback put images into it."""
    unlearned: bool = False
    """It is used, but by no training image with a label. So its weights mean nothing."""

    @property
    def used(self) -> bool:
        return self.share > 0 or self.taught

    @property
    def is_free(self) -> bool:
        """Whether it can take a new value. A few stray training images don't count."""
        return self.share <= _NEARLY_FREE and not (self.forbidden or self.taught)


class SlotConcept(Concept):
    type: Literal["slots"] = "slots"
    slots: tuple[Slot, ...] = Field(min_length=1)

    def domain(self) -> Choices:
        unlearned = (number for number, slot in enumerate(self.slots) if slot.unlearned)
        return Choices(tuple(slot.used for slot in self.slots), frozenset(unlearned))

    def identity(self) -> list[object]:
        domain = self.domain()
        return [self.id, 0.0, 0.0, list(domain.used), *sorted(domain.unlearned)]

    def result_fields(self, value: float, scores: list[float], names: Annotations) -> Fields:
        annotation = names.of(self.id, slot := int(value))
        return {
            "activation": scores[slot],
            "slot": slot,
            "slot_name": annotation.name,
            "slot_model_labelled": annotation.model_labelled,
            "similarities": scores,
        }

    def info_fields(self) -> Fields:
        about = [
            {"share": e.share, "forbidden": e.forbidden, "free": e.is_free} for e in self.slots
        ]
        return {"slots": about}

    def value_text(self, value: float, names: Annotations, marked: bool) -> str:
        annotation = names.of(self.id, int(value))
        name = annotation.marked() if marked else annotation.name
        return f"slot {value:g} {name}" if name else f"slot {value:g}"

    def phrase(self, value: float, names: Annotations, is_first: bool) -> str:
        return f"{self.name(names)} is {names.of(self.id, int(value)).name or f'slot {value:g}'}"

    def drift_bins(self) -> dict[str, float]:
        return {f"slot {number}": slot.share for number, slot in enumerate(self.slots)}

    def drift_bin(self, value: float) -> int:
        return int(value)
