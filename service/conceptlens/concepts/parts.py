"""The parts model's concepts: things that cover some of the image, or are absent from it."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats
from ..bundle.concepts import PartConcept, share_of
from ..bundle.names import Annotations
from ..images import Pixels
from ..text import Table, label_text
from .base import ConceptSet, Encoding, ExampleRanking, TableColumn
from .ranges import nearest_in_ranges
from .results import ConceptInfo, ConceptResult

_CARD_LEGEND = (
    "*Speaks for* gives the weights, in logits for one unit of activation. *Found in* is the share"
    " of the training images that have the concept. *Covered* is the share of its activation that"
    " goes when its own cells are painted over, and when as many other cells are."
)


def _percent(share: float) -> str:
    return "under 1%" if share < 0.005 else f"{share:.0%}"


class PartConcepts(ConceptSet[PartConcept, Encoding]):
    signed_weights = False
    baseline_words = "the value with no concept present"
    least_full_colour = 0.005
    example_side = 0.25

    def encode(self, pixels: Pixels) -> Encoding:
        encoded = self.graphs["encoder"](pixels=pixels)
        matched = self.graphs["codebooks"](patches=encoded["patches"])
        return Encoding(code=matched["code"], cells=matched["cells"], features=encoded["features"])

    def results(self, encoding: Encoding, names: Annotations) -> list[ConceptResult]:
        return [
            ConceptResult(
                id=concept.id,
                name=self.name(concept, names),
                activation=activation,
                share=share_of(activation),
            )
            for concept, activation in zip(self.concepts, encoding.code.tolist(), strict=True)
        ]

    def is_present(self, value: float) -> bool:
        return value > 0

    def with_value(self, code: Floats, index: int, value: float) -> Floats:
        changed = code.copy()
        changed[index] = min(max(value, 0), self.concepts[index].high)
        return changed

    def nearest(self, code: Floats, directions: Floats, needed: Floats) -> Floats | None:
        high = np.array([concept.high for concept in self.concepts])
        return nearest_in_ranges(code, np.zeros_like(high), high, directions, needed)

    def example_rankings(self, codes: Floats, index: int) -> list[ExampleRanking]:
        activations = codes[:, index]
        return [ExampleRanking("", np.where(activations > 0, activations, np.nan))]

    def value_text(self, concept: str, value: float, names: Annotations, marked: bool) -> str:
        return f"{value:.2f} ({_percent(share_of(value))})" if value > 0 else "absent"

    def phrases(
        self, indexes: Sequence[int], values: Sequence[float], names: Annotations
    ) -> list[str]:
        phrases: list[str] = []
        for index in indexes:
            share = _percent(share_of(values[index]))
            if not phrases:
                share += " of the image"
            phrases.append(f"{self.name(self.concepts[index], names)} ({share})")
        return phrases

    def info(self, index: int, names: Annotations) -> ConceptInfo:
        return ConceptInfo(
            **self._shared_info(index, names),
            range=(0, self.concepts[index].high),
            weights=self._weights_by_label(index),
        )

    def card_section(self, names: Annotations) -> list[Table | str]:
        qualities = {quality.id: quality for quality in self.manifest.metrics.parts}
        rows = [["Concept", "Name", "Speaks for", "Found in", "Covered: own, others"]]
        for index, concept in enumerate(self.concepts):
            weights = self._weights_by_label(index)
            labels = sorted(self.manifest.labels, key=lambda label: -weights[label.name])
            supported = [
                f"{label_text(label.name, not label.unreliable)} {weights[label.name]:.1f}"
                for label in labels
                if weights[label.name] > 0
            ]
            covered = "-"
            if quality := qualities.get(concept.id):
                covered = f"{quality.lost_with_own:z.0%}, {quality.lost_with_others:z.0%}"
            name = self.marked_name(concept, names) or "-"
            found_in = f"{concept.found_in:.0%}"
            rows.append([concept.id, name, "; ".join(supported) or "-", found_in, covered])
        return [rows, _CARD_LEGEND]

    def card_limits(self) -> list[str]:
        return [
            "A concept's patch also sees its surroundings, and may tell apart textures that a"
            " person can't. Check a name against `conceptlens examples` on your own images."
        ]

    def table_columns(self, names: Annotations) -> list[TableColumn]:
        return [
            TableColumn(f"share.{concept}", float, index, _rounded_share)
            for index, concept in enumerate(self.ids)
        ]

    def drift_bins(self, concept: PartConcept) -> dict[str, float]:
        return {"absent": 1 - concept.found_in, "present": concept.found_in}

    def drift_bin(self, concept: PartConcept, result: ConceptResult) -> int:
        return int(result.activation > 0)

    def deviation(self, concept: PartConcept, result: ConceptResult) -> float:
        return (result.activation - concept.mean) / concept.spread


def _rounded_share(activation: float) -> float:
    return round(share_of(activation), 6)
