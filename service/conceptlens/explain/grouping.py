"""Sorts images by slot, so that a person can ask: do these belong together?"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import ConceptLensError, InvalidData, Unsupported
from ..files import file_digest
from ..progress import Progress
from .canvas import to_image
from .predictor import Predictor
from .results import ModelId, Result
from .sheets import Line, Pictured, Row, Tile

_SHOWN, _SIDE = 8, 150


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


class Grouping(Pictured):
    model: ModelId
    groups: list[SlotGroup]
    skipped: dict[str, str]
    """Files that can't be read, with the reason."""


def group(
    predictor: Predictor,
    files: Sequence[Path],
    concept: str | None,
    progress: Progress | None = None,
) -> Grouping:
    if not predictor.manifest.has_slots:
        raise Unsupported("This model's concepts have no slots to group by.")
    indexes = [predictor.space.index(concept)] if concept else range(len(predictor.space.ids))
    members: dict[tuple[int, int], list[Member]] = {}
    skipped = {}
    for done, file in enumerate(files, 1):
        try:
            prediction = predictor.predict([predictor.read(file)])[0]
        except ConceptLensError as error:
            skipped[str(file)] = str(error)
            continue
        sha256 = file_digest(file)
        for index in indexes:
            found, familiar = prediction.concepts[index], prediction.familiar
            member = Member(
                file=str(file), sha256=sha256, similarity=found.activation, familiar=familiar
            )
            members.setdefault((index, found.slot or 0), []).append(member)
        if progress:
            progress(done, len(files))
    if not members:
        raise InvalidData("There is no readable image to group.")

    groups = [
        SlotGroup(
            concept=(id := predictor.space.ids[index]),
            slot=slot,
            name=predictor.names().of(id, slot).name,
            images=sorted(images, key=lambda each: (each.familiar is False, -each.similarity)),
        )
        for (index, slot), images in sorted(members.items())
    ]
    grouping = Grouping(model=predictor.id, groups=groups, skipped=skipped)
    note = (
        "Each row runs from the slot's most typical image to its least. Only the prototypes are"
        " drawn by the model."
    )
    return grouping._drawn_as([_row(predictor, each) for each in groups], [note], caption=True)


def _row(predictor: Predictor, group: SlotGroup) -> Row:
    count, tiles = len(group.images), []
    if group.slot in predictor.space.used_slots(group.concept):
        prototype = to_image(predictor.prototype(group.concept, group.slot))
        tiles = [Tile(prototype.resize((_SIDE, _SIDE)), [Line("prototype")])]
    for place in np.unique(np.linspace(0, count - 1, _SHOWN).round().astype(int)):
        member = group.images[place]
        image = to_image(predictor.read(member.file).pixels / 255).resize((_SIDE, _SIDE))
        heading = "unfamiliar" if member.familiar is False else "similarity"
        tiles.append(Tile(image, [Line(Path(member.file).name), Line(heading, member.similarity)]))
    title = predictor.concept_title(group.concept)
    title += f", {predictor.value_text(group.concept, group.slot)}"
    return Row(f"{title}: {count} of the images", tiles)
