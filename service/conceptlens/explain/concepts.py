"""The interface behind which the kinds of model differ."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..bundle.graphs import Floats
from ..bundle.manifest import Manifest
from ..choices import Span, View
from ..errors import NotFound
from ..images import Pixels
from .sessions import Arrays, Graph


@dataclass(frozen=True)
class Sweep:
    """Variations of one image's decoder input."""

    id: str
    current: float
    values: list[float]
    codes: Floats
    styles: Floats


class ConceptSpace(ABC):
    """An *encoding* has at least `code` (the head's input), `style` (what else the decoder takes)
    and `features` (for familiarity). `encode` gives a batch; the other methods take one row.
    """

    usual_view: View
    unit: str
    """A sentence for a sheet."""
    features_are_errors = False
    """If so, only large ones are unfamiliar."""

    def __init__(self, manifest: Manifest, graphs: Mapping[str, Graph]) -> None:
        self.concepts = manifest.concepts
        self.graphs: dict[str, Callable[..., Arrays]] = dict(graphs)
        self.ids = [concept.id for concept in manifest.concepts]

    def index(self, concept: str) -> int:
        if concept not in self.ids:
            raise NotFound(f"There is no concept {concept!r}. The model has {', '.join(self.ids)}.")
        return self.ids.index(concept)

    def decode(self, codes: Floats, styles: Floats) -> Floats:
        """(pictures, height, width, channels) in 0..1."""
        return self.graphs["decoder"](code=codes, style=styles)["picture"]

    def change(self, pixels: Pixels, encoding: Arrays, codes: Floats, styles: Floats) -> Floats:
        """What to add to the image, in 0..1, so that it shows each of the codes and styles."""
        drawn = self.decode(
            np.vstack([encoding["code"], codes]), np.vstack([encoding["style"], styles])
        )
        return drawn[1:] - drawn[0]

    def used_slots(self, concept: str) -> list[int]:
        slots = self.concepts[self.index(concept)].slots
        return [number for number, slot in enumerate(slots) if slot.used]

    @abstractmethod
    def encode(self, pixels: Pixels) -> Arrays: ...

    @abstractmethod
    def describe(self, encoding: Arrays) -> list[dict[str, Any]]:
        """For each concept, its own fields of a prediction."""

    @abstractmethod
    def values(self, code: Floats) -> list[float]:
        """For each concept, the number by which it is set."""

    @abstractmethod
    def sweep(self, encoding: Arrays, concept: str, steps: int, span: Span) -> Sweep: ...

    @abstractmethod
    def with_value(self, code: Floats, index: int, value: float) -> Floats:
        """The code with one concept set, as near to the value as training supports."""

    @abstractmethod
    def nearest(self, code: Floats, directions: Floats, needed: Floats) -> Floats | None:
        """The closest code with `directions @ (new - code) >= needed`, if there is one."""
