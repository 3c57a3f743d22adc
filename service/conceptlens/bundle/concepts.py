"""How a manifest describes a concept. Each type of concept has a schema, told by its `type`."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ..util.arrays import Floats
from ..util.schema import Strict


class BaseConcept(Strict):
    id: str = Field(pattern=r"^c\d+$")
    source: str | None = None
    """What the training data calls it, which is its name until it gets another."""

    @property
    def inputs(self) -> int:
        """How many numbers of the code, the head's input, are this concept's."""
        return 1

    def identity(self) -> list[object]:
        """What a bundle's version hashes of it. Released versions depend on this form."""
        raise NotImplementedError


class ContinuousConcept(BaseConcept):
    type: Literal["continuous"] = "continuous"
    low: float
    """The 1st percentile of the activation over the training images."""
    high: float
    """The 99th percentile."""
    scale: tuple[float, float] | None = None
    """For a measured concept, a and b of its value in the table's units: a + b * activation."""

    def measured(self, activation: float) -> float | None:
        """The value in the table's units, if the concept is a measured one."""
        if self.scale is None:
            return None
        offset, slope = self.scale
        return offset + slope * activation

    def identity(self) -> list[object]:
        return [self.id, self.low, self.high, []]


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


class SlotConcept(BaseConcept):
    type: Literal["slots"] = "slots"
    slots: tuple[Slot, ...] = Field(min_length=1)

    @property
    def inputs(self) -> int:
        return len(self.slots)

    def identity(self) -> list[object]:
        unlearned = [number for number, slot in enumerate(self.slots) if slot.unlearned]
        return [self.id, 0.0, 0.0, [slot.used for slot in self.slots], *unlearned]


SHARE_OFFSET = 0.005
"""A part's activation is sqrt(share + this) - sqrt(this).

The root lets a small lesion count. The offset, about one cell, keeps it from magnifying noise.
"""


def share_of(activation: float) -> float:
    """The share of the image that a part with this activation covers."""
    return activation * (activation + 2 * SHARE_OFFSET**0.5)


class PartConcept(BaseConcept):
    type: Literal["parts"] = "parts"
    high: float = Field(gt=0)
    """The 99th percentile of the activation over the training images that have the concept."""
    found_in: float = Field(ge=0, le=1)
    """The share of the training images that have it."""
    mean: float
    spread: float = Field(gt=0)
    """The activation's standard deviation over all training images, for drift."""

    def identity(self) -> list[object]:
        return [self.id, self.high]


Concept = Annotated[ContinuousConcept | SlotConcept | PartConcept, Field(discriminator="type")]


def membership_of(concepts: Sequence[BaseConcept]) -> Floats:
    """(inputs, concepts): 1 where one of the head's inputs belongs to a concept."""
    inputs = [concept.inputs for concept in concepts]
    return np.repeat(np.eye(len(inputs)), inputs, axis=0)
