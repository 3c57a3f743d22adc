"""Evidence maps: where in an image a concept or a label was found."""

import numpy as np
from PIL import Image

from ..concepts.results import value_of
from ..drawing.canvas import Canvas
from ..drawing.layout import Line, Pictured, Sheet, Strip, Tile
from ..errors import InvalidRequest, Unsupported
from ..images import ImageInput
from ..runtime.assessment import about_the_image
from ..runtime.maps import concept_cells, label_cells, maps_show_parts, need_maps
from ..runtime.model import Model
from ..runtime.results import ModelId, Notice
from ..util.arrays import Floats
from ..util.schema import where_it_applies


def overlay(model: Model, canvas: Canvas, cells: Floats) -> tuple[Image.Image, float]:
    """The map over the image, and the value that gets the full colour."""
    least = 0.005 if maps_show_parts(model) else 0.05  # so that a map with next to nothing looks so
    full = max(float(np.abs(cells).max()), least)
    return canvas.overlaid(cells / full), full


class EvidenceMap(Pictured):
    model: ModelId
    concept: str | None = where_it_applies()
    label: str | None = where_it_applies()
    value: float
    """The activation or the logit. Equals `offset` plus the sum of `cells`."""
    offset: float
    cells: list[list[float]]
    """Rows from the top, over `region`. For CLAP, each is relative to the training mean there."""
    region: tuple[float, float, float, float]
    """Left, top, right and bottom, as shares of the image: all of it, but for trimmed margins."""
    warnings: list[Notice]
    concept_cells: dict[str, list[list[float]]] | None = where_it_applies()
    """If they were asked for: by id, the cells of each concept's activation."""


def locate(
    model: Model,
    image: ImageInput,
    concept: str | None,
    label: str | None,
    size: int,
    caption: bool,
    split: bool = False,
) -> EvidenceMap:
    """The map of a concept or of a label; by default, of the most probable label."""
    need_maps(model)
    if concept and label:
        raise InvalidRequest("Give a concept or a label, not both.")
    canvas = Canvas(model, image, size)
    prediction = canvas.prediction
    input_lines = [Line("input")]
    maps = concept_cells(model, canvas.encoding.cells)
    for each in prediction.concepts:
        if each.id in model.concepts.vocabulary.ids:
            maps[each.id] = maps[each.id] * each.activation
    if concept:
        index = model.concepts.index(concept)
        if concept not in maps:
            raise Unsupported(f"{concept} isn't a sum over regions, so it has no map.")
        cells = maps[concept]
        value, offset = prediction.concepts[index].activation, 0.0
        title, quantity = model.names.title(concept), "activation"
    else:
        label = label or prediction.labels[0].name
        cells = label_cells(model, canvas.encoding, label)
        result = next(each for each in prediction.labels if each.name == label)
        unmapped = (amount for id, amount in result.contributions.items() if id not in maps)
        value, offset = result.logit, result.baseline + sum(unmapped)
        title, quantity = label, "logit"
        input_lines.append(Line(label, result.probability, result.reliable))

    evidence = EvidenceMap(
        model=model.id,
        concept=concept or None,
        label=label or None,
        value=value,
        offset=offset,
        cells=cells.tolist(),
        region=canvas.prepared.region,
        warnings=about_the_image(prediction.warnings),
        concept_cells={id: each.tolist() for id, each in maps.items()} if split else None,
    )
    mapped, full = overlay(model, canvas, cells)
    tiles = [Tile(canvas.original, input_lines), Tile(mapped, [Line(f"{quantity} {value:+.2f}")])]
    legend = f"Orange regions raise the {quantity} by {cells.clip(0).sum():.2f} in all"
    start = "the value with no concept present" if maps_show_parts(model) else "the training mean"
    if label and len(maps) < len(model.concepts):
        start = "the baseline, with the concepts that have no map"
    if not maps_show_parts(model):
        legend += f" and blue ones lower it by {-cells.clip(max=0).sum():.2f}"
    legend += (
        f", from {offset:+.2f}: {start}."
        f" Full colour is {full:.2g} in one of the {cells.size} regions."
    )
    if concept in model.concepts.vocabulary.ids:
        said = model.names.value_text(concept, value_of(prediction.concepts[index]))
        tiles[1] = Tile(canvas.overlaid(np.abs(cells) / (np.abs(cells).max() or 1)), [Line(said)])
        legend = "Orange shows the regions from which the concept was read."
    elif label and model.concepts.vocabulary:
        legend += " Each supervised concept's contribution is spread over where it was read."
    notes = [legend, *(warning.message for warning in evidence.warnings)]
    evidence._sheet = Sheet([Strip(title, tiles)], notes, caption)
    return evidence
