"""iCSN's concepts: each is one of a codebook's slots. A code is their one-hot vectors in a row."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..bundle.graphs import Floats
from ..bundle.manifest import Manifest
from ..choices import Span
from ..errors import InvalidRequest, NotFound, Unsupported
from ..images import Pixels
from .concepts import ConceptSpace, Sweep
from .sessions import Arrays, Graph

_PATCHES = 16  # along each side, for the error of the worst patch


class IcsnConcepts(ConceptSpace):
    # Adding the decoder's change to the image would leave a ghost of the old shape.
    usual_view = "reconstruction"
    unit = "Each used slot is swapped in."
    features_are_errors = True

    def __init__(self, manifest: Manifest, graphs: Mapping[str, Graph]) -> None:
        super().__init__(manifest, graphs)
        self._own_decoder = graphs["decoder"]  # a prediction mustn't queue behind pictures
        ends = np.cumsum([len(concept.slots) for concept in self.concepts]).tolist()
        self.spans = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    def encode(self, pixels: Pixels) -> Arrays:
        """Its `features` are the reconstruction's mean error, and that of its worst patch."""
        batch = self.graphs["encoder"](pixels=pixels)
        batch |= self.graphs["codebooks"](encodings=batch.pop("encodings"))
        drawn = self._own_decoder(code=batch["code"], style=batch["style"])["picture"]
        error = np.abs(drawn - pixels / np.float32(255))
        side = pixels.shape[1] // _PATCHES
        rows = error.reshape(len(pixels), _PATCHES, side, -1).mean(2)
        patches = rows.reshape(len(pixels), _PATCHES**2, -1).mean(2)
        return batch | {"features": np.column_stack([patches.mean(1), patches.max(1)])}

    def describe(self, encoding: Arrays) -> list[dict[str, Any]]:
        return [
            {"slot": slot, "activation": similarities[int(slot)], "similarities": similarities}
            for slot, span in zip(self.values(encoding["code"]), self.spans, strict=True)
            for similarities in [encoding["similarities"][span].tolist()]
        ]

    def values(self, code: Floats) -> list[float]:
        return [int(code[span].argmax()) for span in self.spans]

    def sweep(self, encoding: Arrays, concept: str, steps: int, span: Span) -> Sweep:
        """Each used slot, whatever the number of steps."""
        if span != "population":
            raise Unsupported("This model's concepts are slots, so they have no posterior range.")
        index, code = self.index(concept), encoding["code"]
        used = self.used_slots(concept)
        codes = np.stack([self.with_value(code, index, number) for number in used])
        styles = np.tile(encoding["style"], (len(used), 1))
        return Sweep(concept, self.values(code)[index], [*used], codes, styles)

    def with_value(self, code: Floats, index: int, value: float) -> Floats:
        concept, code = self.concepts[index], code.copy()
        if value not in range(len(concept.slots)):
            raise NotFound(
                f"{concept.id} has the slots 0 to {len(concept.slots) - 1}, not {value:g}."
            )
        if not concept.slots[int(value)].used:
            raise InvalidRequest(f"Slot {value:g} of {concept.id} isn't used, so it means nothing.")
        code[self.spans[index]] = np.arange(len(concept.slots)) == value
        return code

    def nearest(self, code: Floats, directions: Floats, needed: Floats) -> Floats | None:
        """The fewest slots changed, each to a used one."""
        from scipy.optimize import Bounds, LinearConstraint, milp

        used = np.array([slot.used for concept in self.concepts for slot in concept.slots])
        one_each = np.zeros((len(self.spans), len(code)))
        for row, span in zip(one_each, self.spans, strict=True):
            row[span] = 1
        solution = milp(
            1 - code,
            constraints=[
                LinearConstraint(one_each, 1, 1),
                LinearConstraint(directions, needed + directions @ code),
            ],
            integrality=np.ones(len(code)),
            bounds=Bounds(0, np.maximum(used, code)),
        )
        return solution.x.round() if solution.success else None
