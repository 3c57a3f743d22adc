"""Everything in which the types of concept differ once a model is trained, behind `ConceptSet`."""

from collections.abc import Mapping
from typing import Any

from ..bundle.store import Bundle
from .base import ConceptSet, Encoding, RunGraph
from .continuous import ContinuousConcepts
from .parts import PartConcepts
from .slots import SlotConcepts

Concepts = ConceptSet[Any, Any]
"""A model's concepts, of whatever type."""

_BY_TYPE: dict[str, type[Concepts]] = {
    "continuous": ContinuousConcepts,
    "slots": SlotConcepts,
    "parts": PartConcepts,
}


def concepts_of(bundle: Bundle, graphs: Mapping[str, RunGraph]) -> Concepts:
    """`graphs` are the bundle's, by the stems of their files. Wording alone needs none."""
    return _BY_TYPE[bundle.manifest.concepts[0].type](bundle, graphs)


__all__ = ["Concepts", "Encoding", "concepts_of"]
