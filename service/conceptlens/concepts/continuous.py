"""A concept that is a number, in standard deviations from the training mean. CLAP learns these."""

from typing import Literal

from ..util.text import significant
from .base import Concept, Fields
from .domains import Interval
from .names import Annotations


class ContinuousConcept(Concept):
    type: Literal["continuous"] = "continuous"
    low: float
    """The 1st percentile of the activation over the training images."""
    high: float
    """The 99th percentile."""
    scale: tuple[float, float] | None = None
    """For a measured concept, a and b of its value in the table's units: a + b * activation."""

    def domain(self) -> Interval:
        return Interval(self.low, self.high)

    def identity(self) -> list[object]:
        return [self.id, self.low, self.high, []]

    def measured(self, activation: float) -> float | None:
        """Return the value in the table's units, if the concept is a measured one."""
        if self.scale is None:
            return None
        offset, slope = self.scale
        return offset + slope * activation

    def result_fields(self, value: float, scores: list[float], names: Annotations) -> Fields:
        return {"activation": value, "value": self.measured(value)}

    def info_fields(self) -> Fields:
        return {"scale": self.scale}

    def value_text(self, value: float, names: Annotations, marked: bool) -> str:
        """A measured concept's value in its own units comes first."""
        measured = self.measured(value)
        if measured is None:
            return f"{value:+.2f}"
        return f"{significant(measured, 4):g} ({value:+.2f})"

    def phrase(self, value: float, names: Annotations, is_first: bool) -> str:
        """The phrase has the direction, for a concept can speak for a label by being low."""
        return f"{'low' if value < 0 else 'high'} on {self.name(names)}"

    def drift_bins(self) -> dict[str, float]:
        return {"low": 0.01, "usual": 0.98, "high": 0.01}

    def drift_bin(self, value: float) -> int:
        return 0 if value < self.low else 2 if value > self.high else 1
