"""What every type of concept has.

A *code* is the head's input for one image, and each concept owns some of its columns. A concept's
*value* is the number by which a user reads and sets it: an activation, or a slot's number.
"""

from abc import abstractmethod
from typing import Any

from pydantic import Field

from ..util.schema import Strict
from .domains import Domain
from .names import Annotations

Fields = dict[str, Any]


class Concept(Strict):
    """One concept, as a manifest stores it. A subclass adds a `type`, and its own fields."""

    id: str = Field(pattern=r"^c\d+$")
    source: str | None = None
    """What the training data calls it, which is its name until it gets another."""

    @abstractmethod
    def domain(self) -> Domain:
        """Return the values that it can take."""

    @abstractmethod
    def identity(self) -> list[object]:
        """Return what a bundle's version hashes of it. Stored cases name versions, so keep it."""

    @abstractmethod
    def result_fields(self, value: float, scores: list[float], names: Annotations) -> Fields:
        """Return its own fields of a `ConceptResult`. `scores` has a number for each column."""

    def is_a_sign(self) -> bool:
        """Return whether a reason may name it, as something that a reader can see in the image."""
        return True

    def info_fields(self) -> Fields:
        """Return the fields of a `ConceptInfo` that don't follow from its domain."""
        return {}

    @abstractmethod
    def value_text(self, value: float, names: Annotations, marked: bool) -> str:
        """Write a value for readers. With `marked`, a name that a model gave says so."""

    @abstractmethod
    def phrase(self, value: float, names: Annotations, is_first: bool) -> str:
        """Write the concept and its value as a part of a sentence."""

    @abstractmethod
    def drift_bins(self) -> dict[str, float]:
        """Return named ranges of its value, each with its share of the training images."""

    @abstractmethod
    def drift_bin(self, value: float) -> int:
        """Return the position among `drift_bins` of the one that a value falls in."""

    def name(self, names: Annotations) -> str:
        return names.of(self.id).name or self.source or self.id

    def marked_name(self, names: Annotations) -> str | None:
        """Return its name, marked if a model gave it, or else what the training data calls it."""
        return names.of(self.id).marked() or self.source

    def title(self, names: Annotations) -> str:
        name = self.marked_name(names)
        return f"{self.id}: {name}" if name else self.id
