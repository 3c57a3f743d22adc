"""Sorts images by slot, so that a person can ask: do these belong together?"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..errors import ConceptLensError, InvalidData, Unsupported
from ..files import file_digest
from ..progress import Progress
from ..runtime.model import Model
from ..schema import Result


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
    if not model.can("slots"):
        raise Unsupported("This model's concepts have no slots to group by.")
    ids = [concept] if concept else model.concepts.ids
    indexes = [model.concepts.index(id) for id in ids]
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
