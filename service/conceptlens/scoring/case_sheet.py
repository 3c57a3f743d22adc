"""One image's explanation on one sheet: the image, its evidence map and the contributions.

Nothing on it comes from the decoder or the editor, so it isn't SYNTHETIC and may go to a PACS.
"""

from functools import cached_property

from PIL import Image

from ..explain.canvas import Canvas
from ..explain.evidence import can_locate, label_cells, overlay
from ..explain.predictor import DONT_RELY, Predictor
from ..explain.results import LabelResult, about_the_image
from ..explain.sheets import Line, Row, Tile, bar_chart, lay_out, to_png, with_heading, with_notes
from ..images import OpenedImage

RESEARCH_USE = "RESEARCH USE ONLY. Not a medical device; not for diagnosis."
MARK = f"A ConceptLens case sheet. {RESEARCH_USE}"
"""In the metadata of a sheet's PNG file."""

_SIDE, _MOST_LABELS = 384, 3


class CaseSheet:
    def __init__(self, predictor: Predictor, image: OpenedImage) -> None:
        self.predictor, self.canvas = predictor, Canvas(predictor, image, _SIDE)
        self.dataset = image.dataset
        self.prediction = prediction = self.canvas.prediction
        obstacles = about_the_image(prediction.warnings)
        self.withheld = " ".join(each.message.removesuffix(DONT_RELY) for each in obstacles)
        """Why the image isn't assessed, if it isn't."""
        self.assessed = [each for each in prediction.labels if each.reliable and not obstacles]
        self.findings = [each for each in self.assessed if each.name in prediction.predicted]
        self.unreliable = sorted(each.name for each in prediction.labels if not each.reliable)

    @property
    def heading(self) -> str:
        if self.withheld:
            return "Not assessed"
        if self.findings:
            return ", ".join(each.name for each in self.findings)
        if not self.prediction.labels:
            return "Concepts only"
        if self.predictor.manifest.task == "exclusive" or not self.assessed:
            return "No reliable finding"
        return "No finding among the labels assessed" if self.unreliable else "No finding"

    @cached_property
    def concepts(self) -> dict[str, tuple[str, str]]:
        """By id: its title, and its value in this image."""
        predictor, space = self.predictor, self.predictor.space
        return {
            id: (predictor.concept_title(id), f" = {predictor.value_text(id, value)}")
            for id, value in zip(space.ids, space.values(self.canvas.encoding["code"]), strict=True)
        }

    def _label_row(self, label: LabelResult) -> Row:
        predictor, canvas = self.predictor, self.canvas
        tiles = [Tile(canvas.plain, [Line("the image, unaltered")])]
        if can_locate(predictor):
            mapped, _ = overlay(canvas, label_cells(predictor, canvas, label.name))
            tiles.append(Tile(mapped, [Line("evidence: orange for, blue against")]))
        bars = [("baseline", "", label.baseline)]
        bars += [(*self.concepts[id], value) for id, value in label.contributions.items()]
        chart = bar_chart(bars, _SIDE)
        tiles.append(
            Tile(chart, [Line(f"contributions; their sum is the logit, {label.logit:+.2f}")])
        )
        title = f"{label.name}: probability {label.probability:.2f}"
        if label.threshold is not None:
            side = "at or above" if label in self.findings else "below"
            title += f", {side} its threshold of {label.threshold:.2f}"
        return Row(title, tiles)

    @property
    def notes(self) -> list[str]:
        model, more = self.prediction.model, [each.name for each in self.findings[_MOST_LABELS:]]
        return [
            f"At or above their thresholds, but not drawn: {', '.join(more)}." * bool(more),
            f"Not assessed, being unreliable: {', '.join(self.unreliable)}."
            * bool(self.unreliable and not self.withheld),
            f"{RESEARCH_USE} ConceptLens model {model.name}, version {model.version}.",
        ]

    @cached_property
    def picture(self) -> Image.Image:
        exclusive = self.predictor.manifest.task == "exclusive"
        shown = (self.findings or self.assessed[: not exclusive])[:_MOST_LABELS]
        rows = [self._label_row(label) for label in shown]
        if not rows:
            lines = [Line(title + value) for title, value in self.concepts.values()]
            tile = Tile(self.canvas.plain, [] if self.withheld else lines)
            rows = [Row("The image, unaltered", [tile])]
        return with_heading(lay_out(rows, self.notes, caption=False), self.heading, self.withheld)

    def png(self, file: str) -> bytes:
        """With the name of the image's file, which a PACS has no use for."""
        return to_png(with_notes(self.picture, [f"File: {file}"]), MARK)
