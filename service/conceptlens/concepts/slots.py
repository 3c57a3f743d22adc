"""iCSN's concepts: each is one of a codebook's slots. A code is their one-hot vectors in a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ..bundle.concepts import SlotConcept, membership_of
from ..bundle.names import Annotations
from ..choices import Span
from ..errors import InvalidRequest, NotFound, Unsupported
from ..images import Pixels
from ..util.arrays import Floats
from ..util.text import Table
from .base import ExampleRanking, Sweep, TableColumn
from .decoded import DecodedConcepts, StyledEncoding
from .results import ConceptInfo, ConceptResult, SlotInfo

_PATCHES = 16  # along each side, for the error of the worst patch


@dataclass(frozen=True, kw_only=True)
class SlotEncoding(StyledEncoding):
    similarities: Floats
    """Shaped like the code. Each concept's sum to 1."""


def _reconstruction_errors(pictures: Floats, pixels: Pixels) -> Floats:
    """(images, 2): the mean error of each picture, and that of its worst patch."""
    error = np.abs(pictures - pixels / np.float32(255))
    patch_side = pixels.shape[1] // _PATCHES
    bands = error.reshape(len(pixels), _PATCHES, patch_side, -1).mean(2)
    patches = bands.reshape(len(pixels), _PATCHES**2, -1).mean(2)
    return np.column_stack([patches.mean(1), patches.max(1)])


class SlotConcepts(DecodedConcepts[SlotConcept, SlotEncoding]):
    # Adding the decoder's change to the image would leave a ghost of the old shape.
    usual_view = "reconstruction"
    features_are_errors = True
    has_deviations = False
    value_column = ("slot", int)

    @cached_property
    def spans(self) -> list[slice]:
        """Where each concept's slots lie in a code."""
        spans = []
        start = 0
        for concept in self.concepts:
            spans.append(slice(start, start + concept.inputs))
            start += concept.inputs
        return spans

    def encode(self, pixels: Pixels) -> SlotEncoding:
        encoded = self.graphs["encoder"](pixels=pixels)
        matched = self.graphs["codebooks"](encodings=encoded["encodings"])
        # Not through `drawing_graphs`: a prediction mustn't queue behind pictures.
        decoded = self.graphs["decoder"](code=matched["code"], style=encoded["style"])
        return SlotEncoding(
            code=matched["code"],
            similarities=matched["similarities"],
            style=encoded["style"],
            features=_reconstruction_errors(decoded["picture"], pixels),
        )

    def results(self, encoding: SlotEncoding, names: Annotations) -> list[ConceptResult]:
        results = []
        for concept, span in zip(self.concepts, self.spans, strict=True):
            slot = int(encoding.code[span].argmax())
            similarities = encoding.similarities[span].tolist()
            results.append(
                ConceptResult(
                    id=concept.id,
                    name=self.name(concept, names),
                    model_labelled=names.of(concept.id).model_labelled,
                    activation=similarities[slot],
                    slot=slot,
                    slot_name=names.of(concept.id, slot).name,
                    slot_model_labelled=names.of(concept.id, slot).model_labelled,
                    similarities=similarities,
                )
            )
        return results

    def values(self, code: Floats) -> list[float]:
        return [int(code[span].argmax()) for span in self.spans]

    def value_of(self, result: ConceptResult) -> int:
        assert result.slot is not None
        return result.slot

    def unlearned(self, values: Sequence[float], names: Annotations) -> list[str]:
        pairs = enumerate(zip(self.concepts, values, strict=True))
        indexes = [index for index, (each, slot) in pairs if each.slots[int(slot)].unlearned]
        return self.phrases(indexes, values, names)

    def slot_numbers(self, concept: str, used_only: bool = False) -> list[int]:
        slots = self.get(concept).slots
        return [number for number, slot in enumerate(slots) if slot.used or not used_only]

    def example_rankings(self, codes: Floats, index: int) -> list[ExampleRanking]:
        """Any images of each used slot."""
        winners = codes[:, self.spans[index]].argmax(1)
        return [
            ExampleRanking(f"slot {slot}", np.where(winners == slot, 1, np.nan))
            for slot in self.slot_numbers(self.ids[index], used_only=True)
        ]

    def with_value(self, code: Floats, index: int, value: float) -> Floats:
        concept = self.concepts[index]
        count = len(concept.slots)
        if value not in range(count):
            raise NotFound(f"{concept.id} has the slots 0 to {count - 1}, not {value:g}.")
        if not concept.slots[int(value)].used:
            raise InvalidRequest(f"Slot {value:g} of {concept.id} isn't used, so it means nothing.")
        changed = code.copy()
        changed[self.spans[index]] = np.arange(count) == value
        return changed

    def nearest(self, code: Floats, directions: Floats, needed: Floats) -> Floats | None:
        """The fewest slots changed, each to a used one."""
        from scipy.optimize import Bounds, LinearConstraint, milp  # slow to import

        used = np.array([slot.used for concept in self.concepts for slot in concept.slots])
        one_slot_each = LinearConstraint(membership_of(self.concepts).T, 1, 1)
        gains_enough = LinearConstraint(directions, needed + directions @ code)
        solution = milp(
            1 - code,
            constraints=[one_slot_each, gains_enough],
            integrality=np.ones(len(code)),
            bounds=Bounds(0, np.maximum(used, code)),
        )
        return solution.x.round() if solution.success else None

    def sweep_length(self, concept: str, steps: int) -> int:
        return len(self.slot_numbers(concept, used_only=True))

    def sweep(
        self, encoding: SlotEncoding, concept: str, steps: int, span: Span
    ) -> Sweep[SlotEncoding]:
        """Each used slot, whatever the number of steps."""
        if span != "population":
            raise Unsupported("This model's concepts are slots, so they have no posterior range.")
        index = self.index(concept)
        used = self.slot_numbers(concept, used_only=True)
        codes = np.stack([self.with_value(encoding.code, index, number) for number in used])
        return Sweep(self.values(encoding.code)[index], used, encoding.with_codes(codes))

    def followed(self, index: int, asked: Floats, found: Floats) -> float:
        """The share of the pictures that get the slot that they were drawn with."""
        pairs = zip(map(self.values, asked), map(self.values, found), strict=True)
        return float(np.mean([wanted[index] == got[index] for wanted, got in pairs]))

    def sweep_legend(self, ids: Sequence[str]) -> str:
        return "Each used slot is swapped in."

    def sweep_title(self, concept: str, values: Sequence[float], names: Annotations) -> str:
        title = self.title(concept, names)
        if any(names.of(concept, int(slot)).model_labelled for slot in values):
            title += ", with model-labelled slot names"
        return title

    def prototype(self, concept: str, slot: int | None) -> Floats:
        if slot is None:
            raise InvalidRequest("This model has a prototype for each slot. Say which slot.")
        code, style = self.typical()
        code = self.with_value(code, self.index(concept), slot)
        return self.decode(code[None], style[None])[0]

    def value_text(self, concept: str, value: float, names: Annotations, marked: bool) -> str:
        annotation = names.of(concept, int(value))
        name = annotation.marked() if marked else annotation.name
        return f"slot {value:g} {name}" if name else f"slot {value:g}"

    def phrases(
        self, indexes: Sequence[int], values: Sequence[float], names: Annotations
    ) -> list[str]:
        phrases = []
        for index in indexes:
            concept, slot = self.concepts[index], int(values[index])
            slot_name = names.of(concept.id, slot).name or f"slot {slot}"
            phrases.append(f"{self.name(concept, names)} is {slot_name}")
        return phrases

    def info(self, index: int, names: Annotations) -> ConceptInfo:
        concept = self.concepts[index]
        slots = []
        for number, slot in enumerate(concept.slots):
            annotation = names.of(concept.id, number)
            slots.append(
                SlotInfo(
                    **dict(annotation),
                    etag=annotation.etag(),
                    slot=number,
                    share=slot.share,
                    forbidden=slot.forbidden,
                    free=slot.is_free and not annotation.name,
                    weights=self._contributions_of(index, number),
                )
            )
        return ConceptInfo(**self._shared_info(index, names), slots=slots)

    def _contributions_of(self, index: int, slot: int) -> dict[str, float]:
        """By label, a concept's contribution when that slot wins."""
        if self.manifest.head is None:
            return {}
        head = self.manifest.head.as_arrays()
        span = self.spans[index]
        one_hot = np.arange(self.concepts[index].inputs) == slot
        contributions = head.weights[:, span] @ (one_hot - head.centre[span])
        labels = [label.name for label in self.manifest.labels]
        return dict(zip(labels, contributions.tolist(), strict=True))

    def card_section(self, names: Annotations) -> list[Table | str]:
        metrics = self.manifest.metrics
        qualities = {quality.id: quality for quality in metrics.slots}
        rows = [
            ["Concept", "Name", "Used slots (share of training images)", "Spare", "Pairs right"]
        ]
        for concept in self.concepts:
            used, spare = [], []
            for number, slot in enumerate(concept.slots):
                if slot.used:
                    name = names.of(concept.id, number).marked()
                    used.append(f"{number} {name} ({slot.share:.1%})")
                elif not slot.forbidden:
                    spare.append(str(number))
            quality = qualities.get(concept.id)
            right = f"{quality.right:.1%} of {quality.pairs:,}" if quality else "-"
            name = self.marked_name(concept, names) or "-"
            rows.append([concept.id, name, "; ".join(used), ", ".join(spare), right])
        legend = (
            f"*Pairs right* is the share of the {metrics.split} pairs whose two images get the same"
            " slot exactly if they share the concept."
        )
        return [rows, legend]

    def table_columns(self, names: Annotations) -> list[TableColumn]:
        def cell(concept: str, slot: float) -> str | None:
            return names.of(concept, int(slot)).marked() or None

        return [
            TableColumn(f"slot_name.{concept}", str, index, partial(cell, concept))
            for index, concept in enumerate(self.ids)
        ]

    def drift_bins(self, concept: SlotConcept) -> dict[str, float]:
        return {f"slot {number}": slot.share for number, slot in enumerate(concept.slots)}

    def drift_bin(self, concept: SlotConcept, result: ConceptResult) -> int:
        return self.value_of(result)
