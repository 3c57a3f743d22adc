"""A card's section about the concepts: one table each for parts, numbers and choices."""

from collections.abc import Sequence

from ..bundle.manifest import Manifest
from ..concepts import Concepts
from ..concepts.names import Annotations
from ..concepts.results import ConceptInfo
from ..runtime.describing import describe_concepts
from ..util.text import Table, label_text

Blocks = list[Table | str]
"""Tables, and paragraphs in Markdown."""

_PARTS_LEGEND = (
    "*Speaks for* gives the weights, in logits for one unit of activation. *Found in* is the share"
    " of the training images that have the concept. *Covered* is the share of its activation that"
    " goes when its own cells are painted over, and when as many other cells are. One with"
    " *no visible sign* marks only a place, or hardly needs its own cells. No reason names it."
)
_SUPERVISED_LEGEND = (
    "These are people's own words, learned from the images that they described. The numbers are"
    " contributions in logits. An *unreliable* concept agreed with people no better than chance,"
    " and counts only once a person sets it."
)
_PAINTED_LEGEND = (
    "*Painted* is what the model finds in its own pictures, saved as JPEG: of a concept that was"
    " removed, and of one that was added."
)
_NUMBERS_LEGEND = (
    "Weights are logits for one standard deviation. *Visible* is the difference between the two"
    " ends of a traversal, in grey levels of 255, over the most changed tenth of the pixels."
    " *Followed* is the share of that sweep which the encoder finds again in the pictures."
    " *Correlation* is the largest with another concept, within labels."
)


class ConceptTables:
    def __init__(self, manifest: Manifest, names: Annotations) -> None:
        self._manifest, self._names = manifest, names
        self._concepts = Concepts(manifest.concepts)
        self._labels = {e.name: label_text(e.name, not e.unreliable) for e in manifest.labels}
        described = describe_concepts(manifest, names)
        self._choices = [each for each in described if each.slots]
        can_be_absent = (domain.can_be_absent for domain in self._concepts.domains)
        self._parts = [e for e, is_part in zip(described, can_be_absent, strict=True) if is_part]
        self._supervised = [each for each in described if each.reliable is not None]
        others = self._choices + self._parts + self._supervised
        self._numbers = [each for each in described if each not in others]

    def blocks(self) -> Blocks:
        return [
            *(self._about_supervised(self._supervised) if self._supervised else ()),
            *(self._about_parts(self._parts) if self._parts else ()),
            *(self._about_numbers(self._numbers) if self._numbers else ()),
            *(self._about_choices(self._choices) if self._choices else ()),
        ]

    def limits(self) -> list[str]:
        limits = []
        if self._parts:
            limits.append(
                "A concept's patch also sees its surroundings, and may tell apart textures that a"
                " person can't. Check a name against `conceptlens examples` on your own images."
            )
        if self._manifest.kind == "clap" and len(self._labels) <= 3:
            limits.append(
                "Three labels or fewer separate concepts poorly: one concept may mix several"
                " things."
            )
        return limits

    def _first_cells(self, concept: ConceptInfo) -> list[str]:
        return [concept.id, self._concepts.get(concept.id).marked_name(self._names) or "-"]

    def _about_supervised(self, concepts: Sequence[ConceptInfo]) -> Blocks:
        rows = [["Concept", "Value", "In training", "Most for", "Most against"]]
        for concept in concepts:
            name = self._concepts.get(concept.id).title(self._names)
            name += "" if concept.reliable else " (unreliable)"
            values = [
                (each.name, f"{each.share:.0%}", each.weights) for each in concept.values or ()
            ]
            if concept.range:
                values = [
                    ("one unit more", "{:g} to {:g}".format(*concept.range), concept.weights or {})
                ]
            for value, share, weights in values:
                rows.append(
                    [name, value, share, *(self._strongest_label(weights, e) for e in (1, -1))]
                )
                name = ""
        return [rows, _SUPERVISED_LEGEND]

    def _about_parts(self, parts: Sequence[ConceptInfo]) -> Blocks:
        metrics = self._manifest.metrics
        qualities = {quality.id: quality for quality in metrics.parts}
        paintings = {painting.id: (painting.left, painting.added) for painting in metrics.paintings}
        rows = [["Concept", "Name", "Speaks for", "Found in", "Covered: own, others"]]
        rows[0] += ["Painted: left, added"] if paintings else []
        for concept in parts:
            weights = sorted((concept.weights or {}).items(), key=lambda item: -item[1])
            supported = [f"{self._labels[label]} {each:.1f}" for label, each in weights if each > 0]
            covered = "-"
            if quality := qualities.get(concept.id):
                covered = f"{quality.lost_with_own:z.0%}, {quality.lost_with_others:z.0%}"
            if not self._concepts.get(concept.id).is_a_sign():
                covered += " (no visible sign)"
            found_in = f"{self._concepts.get(concept.id).drift_bins()['present']:.0%}"
            rows.append(
                [*self._first_cells(concept), "; ".join(supported) or "-", found_in, covered]
            )
            if paintings:
                figures = paintings.get(concept.id, (None, None))
                rows[-1].append(", ".join("-" if e is None else f"{e:.0%}" for e in figures))
        blocks: Blocks = [
            rows,
            f"{_PARTS_LEGEND} {_PAINTED_LEGEND}" if paintings else _PARTS_LEGEND,
        ]
        if samples := metrics.samples:
            blocks.append(
                f"{len(samples)} of the {len(self._labels)} labels have a synthetic sample, made up"
                " from noise. The one nearest to a training image is"
                f" {min(each.novelty for each in samples):.2f} times as far from it as a validation"
                " image typically is from its own nearest."
            )
        return blocks

    def _about_numbers(self, numbers: Sequence[ConceptInfo]) -> Blocks:
        qualities = {quality.id: quality for quality in self._manifest.metrics.concepts}
        rows = [
            ["Concept", "Name", "Most for", "Most against", "Visible", "Followed", "Correlation"]
        ]
        errors = []
        for concept in numbers:
            figures = ["-", "-", "-"]
            if quality := qualities.get(concept.id):
                figures = [f"{quality.visible_change:.0f}", f"{quality.followed:.2f}"]
                figures.append(f"{quality.correlation:.2f}")
            if quality and quality.error is not None:
                errors.append(
                    f"{concept.id} estimates a measured column. Its mean absolute error is"
                    f" {quality.error:.3g}."
                )
            strongest = [self._strongest_label(concept.weights or {}, sign) for sign in (1, -1)]
            rows.append([*self._first_cells(concept), *strongest, *figures])
        return [rows, _NUMBERS_LEGEND, *errors]

    def _strongest_label(self, weights: dict[str, float], sign: int) -> str:
        """Name the label that a concept speaks most for (1) or against (-1), with the weight."""
        label = max(weights, key=lambda label: sign * weights[label], default=None)
        if label is None or sign * weights[label] <= 0:
            return "-"
        return f"{self._labels[label]} {weights[label]:+.2f}"

    def _about_choices(self, choices: Sequence[ConceptInfo]) -> Blocks:
        metrics = self._manifest.metrics
        qualities = {quality.id: quality for quality in metrics.slots}
        rows = [
            ["Concept", "Name", "Used slots (share of training images)", "Spare", "Pairs right"]
        ]
        for concept in choices:
            in_use = self._concepts.domains[self._concepts.index(concept.id)].sweep(0)
            used, spare = [], []
            for slot in concept.slots or ():
                if slot.slot in in_use:
                    name = self._names.of(concept.id, slot.slot).marked()
                    used.append(f"{slot.slot} {name} ({slot.share:.1%})")
                elif not slot.forbidden:
                    spare.append(str(slot.slot))
            quality = qualities.get(concept.id)
            right = f"{quality.right:.1%} of {quality.pairs:,}" if quality else "-"
            rows.append([*self._first_cells(concept), "; ".join(used), ", ".join(spare), right])
        legend = (
            f"*Pairs right* is the share of the {metrics.split} pairs whose two images get the same"
            " slot exactly if they share the concept."
        )
        return [rows, legend]
