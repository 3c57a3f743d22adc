"""One image's explanation on one sheet: the image, its evidence map and the contributions.

Nothing on it comes from the decoder or the editor, so it may go to a PACS.
"""

from functools import cached_property

from PIL import Image

from ..explain.canvas import Canvas
from ..explain.evidence import can_locate, label_cells, overlay
from ..explain.predictor import Predictor
from ..explain.results import LabelResult, about_the_image
from ..explain.sheets import Line, Row, Tile, bar_chart, lay_out
from ..images import OpenedImage

RESEARCH_USE = "RESEARCH USE ONLY. Not a medical device; not for diagnosis."

_SIDE, _MOST_LABELS = 384, 3


class CaseSheet:
    def __init__(self, predictor: Predictor, image: OpenedImage) -> None:
        self.predictor, self.canvas = predictor, Canvas(predictor, image, _SIDE)
        self.dataset = image.dataset
        self.prediction = prediction = self.canvas.prediction
        obstacles = about_the_image(prediction.warnings)
        self.withheld = " ".join(each.message for each in obstacles)
        """Why the image isn't assessed, if it isn't."""
        self.assessed = [each for each in prediction.labels if each.reliable and not obstacles]
        self.findings = [each for each in self.assessed if each.name in prediction.predicted]

    def _label_row(self, label: LabelResult) -> Row:
        predictor, canvas = self.predictor, self.canvas
        tiles = [Tile(canvas.plain, [Line("the image, unaltered")])]
        if can_locate(predictor):
            mapped, _ = overlay(canvas, label_cells(predictor, canvas, label.name))
            tiles.append(Tile(mapped, [Line("evidence: orange for, blue against")]))
        bars = [("baseline", label.baseline)]
        bars += [(predictor.concept_title(id), value) for id, value in label.contributions.items()]
        chart = bar_chart(bars, _SIDE)
        tiles.append(
            Tile(chart, [Line(f"contributions; their sum is the logit, {label.logit:+.2f}")])
        )
        title = f"{label.name}: probability {label.probability:.2f}"
        if label.threshold is not None:
            side = "at or above" if label in self.findings else "below"
            title += f", {side} its threshold of {label.threshold:.2f}"
        return Row(title, tiles)

    @cached_property
    def picture(self) -> Image.Image:
        model, prediction = self.prediction.model, self.prediction
        exclusive = self.predictor.manifest.task == "exclusive"
        shown = (self.findings or self.assessed[: not exclusive])[:_MOST_LABELS]
        rows = [self._label_row(label) for label in shown]
        if not rows:
            values = zip(
                prediction.concepts,
                self.predictor.space.values(self.canvas.encoding["code"]),
                strict=True,
            )
            lines = [Line(f"{c.name}: {self.predictor.value_text(c.id, x)}") for c, x in values]
            title = "Not assessed" if self.withheld else "No reliable finding"
            rows = [Row(title, [Tile(self.canvas.plain, [] if self.withheld else lines)])]
        more = [each.name for each in self.findings[_MOST_LABELS:]]
        unreliable = [each.name for each in prediction.labels if not each.reliable]
        notes = [
            self.withheld,
            f"Also at or above their thresholds: {', '.join(more)}." * bool(more),
            f"Not assessed, being unreliable: {', '.join(sorted(unreliable))}." * bool(unreliable),
            f"{RESEARCH_USE} ConceptLens model {model.name}, version {model.version}.",
        ]
        return lay_out(rows, notes, caption=False)
