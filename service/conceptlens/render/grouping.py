"""The sheet of images sorted by slot."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..explain.canvas import to_image
from ..explain.grouping import SlotGroup, group_by_slot
from ..progress import Progress
from ..runtime.model import Model
from ..runtime.results import ModelId
from .layout import Line, Pictured, Sheet, Strip, Tile

_SHOWN = 8  # images of each slot
_SIZE = (150, 150)
_NOTE = (
    "Each row runs from the slot's most typical image to its least. Only the prototypes are drawn"
    " by the model."
)


class Grouping(Pictured):
    model: ModelId
    groups: list[SlotGroup]
    skipped: dict[str, str]
    """Files that can't be read, with the reason."""


def group(model: Model, files: Sequence[Path], concept: str | None, progress: Progress) -> Grouping:
    groups, skipped = group_by_slot(model, files, concept, progress)
    grouping = Grouping(model=model.id, groups=groups, skipped=skipped)
    grouping._sheet = Sheet([_strip(model, each) for each in groups], [_NOTE], caption=True)
    return grouping


def _strip(model: Model, group: SlotGroup) -> Strip:
    tiles = []
    if model.can("sample") and group.slot in model.concepts.slot_numbers(group.concept, True):
        prototype = to_image(model.concepts.prototype(group.concept, group.slot))
        tiles.append(Tile(prototype.resize(_SIZE), [Line("prototype")]))
    count = len(group.images)
    for place in np.unique(np.linspace(0, count - 1, _SHOWN).round().astype(int)):
        member = group.images[place]
        image = to_image(model.read(member.file).pixels / 255).resize(_SIZE)
        heading = "similarity" if member.familiar else "unfamiliar"
        tiles.append(Tile(image, [Line(Path(member.file).name), Line(heading, member.similarity)]))
    concept = model.names.title(group.concept)
    slot = model.names.value_text(group.concept, group.slot)
    return Strip(f"{concept}, {slot}: {count} of the images", tiles)
