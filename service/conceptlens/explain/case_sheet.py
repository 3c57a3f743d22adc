"""One image's explanation on one sheet: the image, its evidence map and the contributions.

Nothing on it comes from the decoder or the editor, so it isn't SYNTHETIC and may go to a PACS.
"""

from functools import cached_property

from PIL import Image

from ..concepts.results import value_of
from ..drawing.canvas import Canvas
from ..drawing.layout import Line, Strip, Tile, bar_chart, lay_out, to_png, with_heading, with_notes
from ..images import OpenedImage
from ..runtime.maps import label_cells, maps_show_parts
from ..runtime.model import Model
from ..runtime.results import LabelResult
from .evidence import overlay

RESEARCH_USE = "RESEARCH USE ONLY. Not a medical device; not for diagnosis."
MARK = f"A ConceptLens case sheet. {RESEARCH_USE}"
"""In the metadata of a sheet's PNG file."""

_SIDE = 384
_CHART_WIDTH = 560  # room for a concept's whole name
_MOST_LABELS = 3


class CaseSheet:
    def __init__(self, model: Model, image: OpenedImage) -> None:
        self.model = model
        self.dataset = image.dataset
        self.canvas = Canvas(model, image, _SIDE)
        self.prediction = self.canvas.prediction

    @cached_property
    def concepts(self) -> dict[str, tuple[str, str]]:
        """By id, for those in this image: the title and the value."""
        names = self.model.names
        texts = {}
        for concept, domain in zip(
            self.prediction.concepts, self.model.concepts.domains, strict=True
        ):
            if domain.is_present(value := value_of(concept)):
                text = names.value_text(concept.id, value)
                texts[concept.id] = (names.title(concept.id), f" = {text}")
        return texts

    def _shown_labels(self) -> list[LabelResult]:
        """The findings; or for a multi-label model without any, the reliable label nearest one."""
        assessment = self.prediction.assessment
        findings = [each for each in self.prediction.labels if each.name in assessment.findings]
        if findings or not assessment.assessed or self.model.manifest.task == "exclusive":
            return findings[:_MOST_LABELS]
        return [each for each in self.prediction.labels if each.reliable and each.reported][:1]

    def _label_strip(self, label: LabelResult) -> Strip:
        tiles = [Tile(self.canvas.plain, [Line("the image, unaltered")])]
        if self.model.can("locate"):
            cells = label_cells(self.model, self.canvas.encoding, label.name)
            mapped, _ = overlay(self.model, self.canvas, cells)
            signed = not maps_show_parts(self.model)
            key = "evidence: orange for, blue against" if signed else "evidence: orange for"
            tiles.append(Tile(mapped, [Line(key)]))
        bars = [("baseline", "", label.baseline)]
        bars += [(*self.concepts[id], value) for id, value in label.contributions.items() if value]
        legend = Line(f"contributions; their sum is the logit, {label.logit:+.2f}")
        tiles.append(Tile(bar_chart(bars, _CHART_WIDTH), [legend]))
        title = f"{label.name}: probability {label.probability:.2f}"
        if label.threshold is not None:
            side = "at or above" if label.name in self.prediction.predicted else "below"
            title += f", {side} its threshold of {label.threshold:.2f}"
        return Strip(title, tiles)

    @property
    def notes(self) -> list[str]:
        assessment, model = self.prediction.assessment, self.prediction.model
        notes = [self.prediction.reason] if assessment.assessed else []
        if undrawn := assessment.findings[_MOST_LABELS:]:
            notes.append(f"At or above their thresholds, but not drawn: {', '.join(undrawn)}.")
        if assessment.findings and assessment.uncertain:
            notes.append(f"Uncertain: {', '.join(assessment.uncertain)}.")
        if assessment.assessed and assessment.not_assessed:
            notes.append(f"Not assessed: {', '.join(assessment.not_assessed)}.")
        notes.append(f"{RESEARCH_USE} ConceptLens model {model.name}, version {model.version}.")
        return notes

    @cached_property
    def picture(self) -> Image.Image:
        assessment = self.prediction.assessment
        strips = [self._label_strip(label) for label in self._shown_labels()]
        if not strips:
            lines = [Line(title + value) for title, value in self.concepts.values()]
            tile = Tile(self.canvas.plain, lines if assessment.assessed else [])
            strips = [Strip("The image, unaltered", [tile])]
        body = lay_out(strips, self.notes, caption=False)
        return with_heading(body, assessment.headline, assessment.why_not or "")

    def png(self, file: str) -> bytes:
        """With the name of the image's file, which a PACS has no use for."""
        return to_png(with_notes(self.picture, [f"File: {file}"]), MARK)
