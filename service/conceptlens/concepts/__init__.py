"""The types of concept. Each is one class, in one module, and is listed in `AnyConcept`."""

from typing import Annotated

from pydantic import Field

from .base import Concept
from .collection import Concepts
from .continuous import ContinuousConcept
from .parts import PartConcept
from .slots import SlotConcept
from .supervised import CategoricalConcept, NumericConcept

AnyConcept = Annotated[
    ContinuousConcept | SlotConcept | PartConcept | CategoricalConcept | NumericConcept,
    Field(discriminator="type"),
]

__all__ = ["AnyConcept", "Concept", "Concepts"]
