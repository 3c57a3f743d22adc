"""A concept that covers some of the image, or is absent from it. The parts model finds these."""

from typing import Literal

from pydantic import Field

from .base import Concept, Fields
from .domains import Interval
from .names import Annotations


class PartConcept(Concept):
    type: Literal["parts"] = "parts"
    high: float = Field(gt=0)
    """The 99th percentile of the activation over the training images that have the concept."""
    found_in: float = Field(ge=0, le=1)
    """The share of the training images that have it."""
    mean: float
    spread: float = Field(gt=0)
    """The activation's standard deviation over all training images, for drift."""
    share_offset: float = Field(gt=0)
    """The bundle's graphs compute the activation as sqrt(share + this) - sqrt(this)."""
    visible: bool = True
    """False if it marks a place, or hardly needs its own cells. A reason then doesn't name it."""

    def is_a_sign(self) -> bool:
        return self.visible

    def domain(self) -> Interval:
        return Interval(0, self.high, can_be_absent=True, mean=self.mean, spread=self.spread)

    def identity(self) -> list[object]:
        return [self.id, self.high] + [False] * (not self.visible)

    def share(self, activation: float) -> float:
        """Return the share of the image that the part covers at that activation."""
        return activation * (activation + 2 * self.share_offset**0.5)

    def result_fields(self, value: float, scores: list[float], names: Annotations) -> Fields:
        return {"activation": value, "share": self.share(value)}

    def info_fields(self) -> Fields:
        return {"share_offset": self.share_offset}

    def _percent(self, activation: float) -> str:
        share = self.share(activation)
        return "under 1%" if share < 0.005 else f"{share:.0%}"

    def value_text(self, value: float, names: Annotations, marked: bool) -> str:
        return f"{value:.2f} ({self._percent(value)})" if value > 0 else "absent"

    def phrase(self, value: float, names: Annotations, is_first: bool) -> str:
        return f"{self.name(names)} ({self._percent(value)}{' of the image' if is_first else ''})"

    def drift_bins(self) -> dict[str, float]:
        return {"absent": 1 - self.found_in, "present": self.found_in}

    def drift_bin(self, value: float) -> int:
        return int(value > 0)
