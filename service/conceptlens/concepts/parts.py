"""The parts model's concepts: things that cover some of the image, or are absent from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..bundle.concepts import PartConcept, share_of
from ..bundle.names import Annotations
from ..bundle.store import prototype_file, sample_file
from ..choices import Span
from ..errors import NotFound, Unsupported
from ..images import Pixels, open_image
from ..util.arrays import Floats
from ..util.text import Table, label_text
from .base import ConceptSet, Encoding, ExampleRanking, Sweep, TableColumn
from .ranges import nearest_in_ranges
from .results import ConceptInfo, ConceptResult

_CARD_LEGEND = (
    "*Speaks for* gives the weights, in logits for one unit of activation. *Found in* is the share"
    " of the training images that have the concept. *Covered* is the share of its activation that"
    " goes when its own cells are painted over, and when as many other cells are."
)
_PAINTED_LEGEND = (
    "*Painted* is what the model finds in its own pictures, saved as JPEG: of a concept that was"
    " removed, and of one that was added."
)


def _percent(share: float) -> str:
    return "under 1%" if share < 0.005 else f"{share:.0%}"


@dataclass(frozen=True, kw_only=True)
class PartEncoding(Encoding):
    patches: Floats
    """(images, rows, columns, embedding): what the codebook reads, and the painter too."""


class PartConcepts(ConceptSet[PartConcept, PartEncoding]):
    signed_weights = False
    baseline_words = "the value with no concept present"
    least_full_colour = 0.005
    example_side = 0.25
    prototype_side = 0.4
    repaints_regions = True

    def encode(self, pixels: Pixels) -> PartEncoding:
        encoded = self.graphs["encoder"](pixels=pixels)
        matched = self.graphs["codebooks"](patches=encoded["patches"])
        return PartEncoding(**encoded, **matched)

    def fits(self, encoding: PartEncoding) -> bool:
        return "traverse" not in self.manifest.capabilities or "painter" in self.graphs

    def results(self, encoding: PartEncoding, names: Annotations) -> list[ConceptResult]:
        return [
            ConceptResult(
                id=concept.id,
                name=self.name(concept, names),
                model_labelled=names.of(concept.id).model_labelled,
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

    def sweep(
        self, encoding: PartEncoding, concept: str, steps: int, span: Span
    ) -> Sweep[PartEncoding]:
        if span != "population":
            raise Unsupported("This model's concepts are parts, so they have no posterior range.")
        index = self.index(concept)
        codes = np.tile(encoding.code, (steps, 1))
        codes[:, index] = np.linspace(0, self.concepts[index].high, steps)
        values = codes[:, index].tolist()
        return Sweep(float(encoding.code[index]), values, encoding.with_codes(codes))

    def sweep_legend(self, ids: Sequence[str]) -> str:
        return (
            "Values are activations, with the share of the image in brackets. In the pictures,"
            " something else takes a removed part's place, and an added one covers what was there."
        )

    def change(self, pixels: Pixels, encoding: PartEncoding, variants: PartEncoding) -> Floats:
        copies = np.repeat(pixels[None], len(variants.code), axis=0)
        painter = self.drawing_graphs["painter"]
        return painter(pixels=copies, patches=variants.patches, code=variants.code)["change"]

    def reconstruct(self, variants: PartEncoding) -> Floats:
        raise Unsupported("This model repaints parts of the image. It has no reconstruction.")

    def _picture(self, file: str) -> Floats:
        recipe = self.manifest.preprocessing.model_copy(update={"margins": "kept"})
        return open_image(self.files[file]).pixels(recipe) / 255

    def sampled_labels(self) -> list[int]:
        return [label for label in super().sampled_labels() if sample_file(label) in self.files]

    def sample(self, label: int | None) -> Floats:
        """Without a label, the first sample that there is."""
        labels = self.sampled_labels()
        if label is None and labels:
            label = labels[0]
        if label is None or label not in labels:
            names = ", ".join(self.manifest.labels[each].name for each in labels)
            raise NotFound(f"The model has no sample of that label. It has: {names or 'none'}.")
        return self._picture(sample_file(label))

    def sample_to_sweep(self, concept: str) -> Floats:
        if prototype_file(self.get(concept).id) in self.files:
            return self._with_much_of(concept)
        return self.sample(None)

    def _with_much_of(self, concept: str) -> Floats:
        file = prototype_file(self.get(concept).id)
        if file not in self.files:
            raise NotFound(f"The model has no picture of {concept}. Use `conceptlens examples`.")
        return self._picture(file)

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
        if not self.manifest.metrics.paintings:
            return [rows, _CARD_LEGEND]
        rows[0].append("Painted: left, added")
        for row, painting in zip(rows[1:], self.manifest.metrics.paintings, strict=True):
            figures = (painting.left, painting.added)
            row.append(", ".join("-" if each is None else f"{each:.0%}" for each in figures))
        return [rows, f"{_CARD_LEGEND} {_PAINTED_LEGEND}", *self._about_samples()]

    def _about_samples(self) -> list[str]:
        samples = self.manifest.metrics.samples
        if not samples:
            return []
        return [
            f"{len(samples)} of the {len(self.manifest.labels)} labels have a synthetic sample,"
            " made up from noise. The one nearest to a training image is"
            f" {min(each.novelty for each in samples):.2f} times as far from it as a validation"
            " image typically is from its own nearest."
        ]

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
