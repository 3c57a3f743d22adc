"""The values that a concept can take.

Sliders, sweeps, examples, counterfactuals, table columns and the card all follow from a concept's
domain, so a new type of concept gets them without any code of its own.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..errors import InvalidRequest, NotFound
from ..util.arrays import Floats

NO_VALUE = -1
"""The value of a choice in an image where the model found nothing to describe."""


@dataclass(frozen=True)
class Interval:
    """One number of the code, which is the concept's value."""

    low: float
    high: float
    """The range that training supports."""
    can_be_absent: bool = False
    """If so, 0 means that it isn't in the image, and it never speaks against a label."""
    mean: float = 0
    spread: float = 1
    """The mean and the standard deviation over the training images."""
    step: float = 1
    """A counterfactual counts a move of this size as one change."""

    width: ClassVar[int] = 1

    def read(self, own: list[float]) -> float:
        return own[0]

    def write(self, value: float, id: str) -> Floats:
        """Return the concept's part of a code, as near to the value as training supports."""
        return np.array([min(max(value, self.low), self.high)])

    def sweep(self, steps: int) -> list[float]:
        return np.linspace(self.low, self.high, steps, dtype=np.float32).tolist()

    def is_present(self, value: float) -> bool:
        return value > 0 or not self.can_be_absent


@dataclass(frozen=True)
class Choices:
    """A one-hot vector in the code, or probabilities. The value is the position of the largest."""

    used: tuple[bool, ...]
    """Whether each choice means anything."""
    unlearned: frozenset[int] = frozenset()
    """The choices that no labelled training image had, so that their weights mean nothing."""
    names: tuple[str, ...] = ()
    """The choices' own words, by which a user sets them. Slots have only numbers."""

    can_be_absent: ClassVar[bool] = False

    @property
    def width(self) -> int:
        return len(self.used)

    def read(self, own: list[float]) -> int:
        return own.index(largest) if (largest := max(own)) else NO_VALUE

    def write(self, value: float, id: str) -> Floats:
        if value not in range(self.width):
            raise NotFound(f"{id} has the slots 0 to {self.width - 1}, not {value:g}.")
        if not self.used[int(value)]:
            raise InvalidRequest(f"Slot {value:g} of {id} isn't used, so it means nothing.")
        return np.eye(self.width)[int(value)]

    def sweep(self, steps: int = 0) -> list[float]:
        """Return each choice that is used, whatever the number of steps."""
        return [choice for choice, is_used in enumerate(self.used) if is_used]

    def is_present(self, value: float) -> bool:
        return value != NO_VALUE


Domain = Interval | Choices
