"""Sorts images by slot, so that a person can ask: do these belong together?"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..concepts.domains import Choices
from ..drawing.canvas import to_image
from ..drawing.layout import Line, Pictured, Sheet, Strip, Tile
from ..errors import ConceptLensError, InvalidData, Unsupported
from ..runtime.model import Model
from ..runtime.results import ModelId
from ..util.files import file_digest
from ..util.progress import Progress
from ..util.schema import Result


class Member(Result):
    file: str
    sha256: str
    similarity: float
    familiar: bool | None


class SlotGroup(Result):
    concept: str
    slot: int
    name: str | None
    images: list[Member]
    """The most similar first."""


def group_by_slot(
    model: Model, files: Sequence[Path], concept: str | None, progress: Progress
) -> tuple[list[SlotGroup], dict[str, str]]:
    """The groups of one concept or of each; and the unreadable files, with the reason."""
    wanted = [model.concepts.index(concept)] if concept else range(len(model.concepts))
    indexes = [index for index in wanted if isinstance(model.concepts.domains[index], Choices)]
    if not indexes:
        raise Unsupported("This model's concepts have no slots to group by.")
    members: dict[tuple[int, int], list[Member]] = defaultdict(list)
    skipped = {}
    for done, file in enumerate(files, 1):
        try:
            prediction = model.predict([model.read(file)])[0]
        except ConceptLensError as error:
            skipped[str(file)] = str(error)
            continue
        sha256 = file_digest(file)
        for index in indexes:
            found = prediction.concepts[index]
            assert found.slot is not None
            members[index, found.slot].append(
                Member(
                    file=str(file),
                    sha256=sha256,
                    similarity=found.activation,
                    familiar=prediction.familiar,
                )
            )
        progress(done, len(files))
    if not members:
        raise InvalidData("There is no readable image to group.")

    groups = []
    for (index, slot), images in sorted(members.items()):
        id = model.concepts.ids[index]
        images.sort(key=lambda member: (not member.familiar, -member.similarity))
        name = model.names.read().of(id, slot).name
        groups.append(SlotGroup(concept=id, slot=slot, name=name, images=images))
    return groups, skipped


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
    index, painter = model.concepts.index(group.concept), model.painter
    is_used = group.slot in model.concepts.domains[index].sweep(0)
    if painter and group.concept in painter.concepts and is_used:
        prototype = to_image(painter.prototype(index, group.slot))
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
