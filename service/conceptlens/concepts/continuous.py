"""CLAP's concepts: continuous activations, in standard deviations from the training mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..bundle.concepts import ContinuousConcept
from ..bundle.names import Annotations
from ..choices import Span
from ..images import Pixels
from ..util.arrays import Floats
from ..util.text import Table, label_text
from .base import ExampleRanking, Sweep, TableColumn
from .decoded import DecodedConcepts, StyledEncoding
from .ranges import nearest_in_ranges
from .results import ConceptInfo, ConceptResult

_POSTERIOR_DEVIATIONS = 3  # the paper's sweep
_STYLE_RANGE = 2.33  # the 1st to 99th percentile of the standard normal prior
_CARD_LEGEND = (
    "Weights are logits for one standard deviation. *Visible* is the difference between the two"
    " ends of a traversal, in grey levels of 255, over the most changed tenth of the pixels."
    " *Followed* is the share of that sweep which the encoder finds again in the pictures."
    " *Correlation* is the largest with another concept, within labels."
)


@dataclass(frozen=True, kw_only=True)
class ContinuousEncoding(StyledEncoding):
    deviation: Floats
    """The posterior's standard deviation of each activation."""
    style_deviation: Floats


class ContinuousConcepts(DecodedConcepts[ContinuousConcept, ContinuousEncoding]):
    def encode(self, pixels: Pixels) -> ContinuousEncoding:
        return ContinuousEncoding(**self.graphs["encoder"](pixels=pixels))

    def results(self, encoding: ContinuousEncoding, names: Annotations) -> list[ConceptResult]:
        return [
            ConceptResult(
                id=concept.id,
                name=self.name(concept, names),
                model_labelled=names.of(concept.id).model_labelled,
                activation=activation,
                value=concept.measured(activation),
            )
            for concept, activation in zip(self.concepts, encoding.code.tolist(), strict=True)
        ]

    def example_rankings(self, codes: Floats, index: int) -> list[ExampleRanking]:
        activations = codes[:, index]
        return [ExampleRanking("high", activations), ExampleRanking("low", -activations, sign=-1)]

    def with_value(self, code: Floats, index: int, value: float) -> Floats:
        concept = self.concepts[index]
        changed = code.copy()
        changed[index] = min(max(value, concept.low), concept.high)
        return changed

    def nearest(self, code: Floats, directions: Floats, needed: Floats) -> Floats | None:
        low = np.array([concept.low for concept in self.concepts])
        high = np.array([concept.high for concept in self.concepts])
        return nearest_in_ranges(code, low, high, directions, needed)

    def _style_ids(self) -> list[str]:
        _, style = self.typical()
        return [f"s{index}" for index in range(len(style))]

    def sweep_ids(self, wanted: str | None) -> list[str]:
        """A style latent (s0, s1...) can be swept too, and `style` stands for all of those."""
        return self._style_ids() if wanted == "style" else super().sweep_ids(wanted)

    def sweep(
        self, encoding: ContinuousEncoding, concept: str, steps: int, span: Span
    ) -> Sweep[ContinuousEncoding]:
        variants = encoding.with_codes(np.tile(encoding.code, (steps, 1)))
        if concept in self._style_ids():
            index = self._style_ids().index(concept)
            swept = variants.style[:, index]
            deviation = encoding.style_deviation[index]
            low, high = -_STYLE_RANGE, _STYLE_RANGE
        else:
            index = self.index(concept)
            swept = variants.code[:, index]
            deviation = encoding.deviation[index]
            low, high = self.concepts[index].low, self.concepts[index].high
        current = float(swept[0])
        if span == "posterior":
            low = current - _POSTERIOR_DEVIATIONS * deviation
            high = current + _POSTERIOR_DEVIATIONS * deviation
        swept[:] = np.linspace(low, high, steps)
        return Sweep(current, swept.tolist(), variants)

    def sweep_legend(self, ids: Sequence[str]) -> str:
        legend = "Values are in standard deviations from the training mean."
        if any(self.get(concept).scale for concept in ids):
            legend += " A measured concept has those in brackets, after its own units."
        return legend

    def sweep_title(self, concept: str, values: Sequence[float], names: Annotations) -> str:
        return self.title(concept, names) if concept in self.ids else f"{concept}: a style latent"

    def change(
        self, pixels: Pixels, encoding: ContinuousEncoding, variants: ContinuousEncoding
    ) -> Floats:
        """The editor sees the image, and so draws better than the decoder. It knows no style."""
        if "editor" not in self.drawing_graphs or (variants.style != encoding.style).any():
            return super().change(pixels, encoding, variants)
        count = len(variants.code)
        return self.drawing_graphs["editor"](
            pixels=np.repeat(pixels[None], count, axis=0),
            old=np.tile(encoding.code, (count, 1)),
            new=variants.code,
        )["change"]

    def _with_much_of(self, concept: str) -> Floats:
        code, style = self.typical()
        code = self.with_value(code, self.index(concept), self.get(concept).high)
        return self.decode(code[None], style[None])[0]

    def value_text(self, concept: str, value: float, names: Annotations, marked: bool) -> str:
        """A measured concept's value in its own units comes first."""
        measured = self.get(concept).measured(value) if concept in self.ids else None
        if measured is None:
            return f"{value:+.2f}"
        return f"{_significant(measured, 4):g} ({value:+.2f})"

    def phrases(
        self, indexes: Sequence[int], values: Sequence[float], names: Annotations
    ) -> list[str]:
        """With the direction: a concept can speak for a label by being low."""
        return [
            f"{'low' if values[index] < 0 else 'high'} on {self.name(self.concepts[index], names)}"
            for index in indexes
        ]

    def info(self, index: int, names: Annotations) -> ConceptInfo:
        concept = self.concepts[index]
        return ConceptInfo(
            **self._shared_info(index, names),
            range=(concept.low, concept.high),
            scale=concept.scale,
            weights=self._weights_by_label(index),
        )

    def card_section(self, names: Annotations) -> list[Table | str]:
        qualities = {quality.id: quality for quality in self.manifest.metrics.concepts}
        rows = [
            ["Concept", "Name", "Most for", "Most against", "Visible", "Followed", "Correlation"]
        ]
        errors = []
        for index, concept in enumerate(self.concepts):
            figures = ["-", "-", "-"]
            if quality := qualities.get(concept.id):
                figures = [
                    f"{quality.visible_change:.0f}",
                    f"{quality.followed:.2f}",
                    f"{quality.correlation:.2f}",
                ]
            if quality and quality.error is not None:
                errors.append(
                    f"{concept.id} estimates a measured column. Its mean absolute error is"
                    f" {quality.error:.3g}."
                )
            name = self.marked_name(concept, names) or "-"
            strongest = [self._strongest_label(index, sign) for sign in (1, -1)]
            rows.append([concept.id, name, *strongest, *figures])
        return [rows, _CARD_LEGEND, *errors]

    def _strongest_label(self, index: int, sign: int) -> str:
        """The label that a concept speaks most for (1) or against (-1), with the weight."""
        weights = self._weights_by_label(index)
        label = max(self.manifest.labels, key=lambda label: sign * weights[label.name])
        if sign * weights[label.name] <= 0:
            return "-"
        return f"{label_text(label.name, not label.unreliable)} {weights[label.name]:+.2f}"

    def card_limits(self) -> list[str]:
        if len(self.manifest.labels) > 3:
            return []
        return [
            "Three labels or fewer separate concepts poorly: one concept may mix several things."
        ]

    def table_columns(self, names: Annotations) -> list[TableColumn]:
        def cell(concept: ContinuousConcept, activation: float) -> float:
            return _significant(concept.measured(activation) or 0, 6)

        return [
            TableColumn(f"value.{concept.id}", float, index, partial(cell, concept))
            for index, concept in enumerate(self.concepts)
            if concept.scale
        ]

    def measured_columns(self) -> dict[str, str]:
        return {each.id: each.source for each in self.concepts if each.scale and each.source}

    def estimates(self, concept: str, codes: Floats) -> Floats:
        activations = codes[:, self.index(concept)].tolist()
        return np.array([self.get(concept).measured(each) for each in activations])

    def drift_bins(self, concept: ContinuousConcept) -> dict[str, float]:
        return {"low": 0.01, "usual": 0.98, "high": 0.01}

    def drift_bin(self, concept: ContinuousConcept, result: ConceptResult) -> int:
        if result.activation < concept.low:
            return 0
        return 2 if result.activation > concept.high else 1


def _significant(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}")
