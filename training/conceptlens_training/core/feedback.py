"""The feedback file, format 1. See docs/formats.md."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, StrictInt, ValidationError, field_validator

from conceptlens.concepts.names import Name
from conceptlens.errors import InvalidData, NotFound
from conceptlens.util.schema import Strict, describe
from conceptlens.util.textfiles import read_text

Images = Annotated[tuple[str, ...], Field(min_length=1)]
"""Paths, or SHA-256 digests of the files."""


class Forbid(Strict):
    """Never use this slot."""

    rule: Literal["forbid"]
    concept: str
    slot: StrictInt


class Merge(Strict):
    """These slots are one. The first stays."""

    rule: Literal["merge"]
    concept: str
    slots: tuple[StrictInt, ...] = Field(min_length=2)


class Assign(Strict):
    """These images belong in that slot."""

    rule: Literal["assign"]
    concept: str
    slot: StrictInt
    images: Images


class NewValue(Strict):
    """These images show a value that the concept doesn't have yet."""

    rule: Literal["new_value"]
    concept: str
    images: Images
    slot: StrictInt | None = None
    """A spare slot. Default: the first."""
    name: Name | None = None


class NewConcept(Strict):
    """Learn the concept that this table of pairs calls `name`."""

    rule: Literal["new_concept"]
    name: Name
    pairs: str
    slots: int = Field(default=6, ge=2, le=64)


class Retire(Strict):
    """Decide without this concept."""

    rule: Literal["retire"]
    concept: str


class MergeConcepts(Strict):
    """These concepts are one. The first stays."""

    rule: Literal["merge_concepts"]
    concepts: tuple[str, ...] = Field(min_length=2)


class Box(Strict):
    image: str
    """A path, or the SHA-256 digest of the file."""
    box: tuple[float, float, float, float]

    @field_validator("box")
    @classmethod
    def _lies_in_the_image(cls, box: tuple[float, ...]) -> tuple[float, ...]:
        left, top, right, bottom = box
        if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
            raise ValueError(
                "a box is left, top, right and bottom, as shares of the image from 0 to 1"
            )
        return box


class NewPart(Strict):
    """Learn the concept that lies in these boxes."""

    rule: Literal["new_part"]
    name: Name
    boxes: tuple[Box, ...] = Field(min_length=1, max_length=256)
    model_labelled: bool = False
    """A model, not a person, drew the boxes and gave the name."""


Rule = Forbid | Merge | Assign | NewValue | NewConcept | Retire | MergeConcepts | NewPart


class Feedback(Strict):
    format: Literal[1]
    model: str
    """The version of the model that the rules are about."""
    rules: tuple[Annotated[Rule, Field(discriminator="rule")], ...] = Field(min_length=1)


def read_feedback(path: Path) -> Feedback:
    if not path.is_file():
        raise NotFound(f"There is no feedback file {path}.")
    try:
        return Feedback.model_validate_json(read_text(path).content)
    except ValidationError as error:
        raise InvalidData(f"{path} isn't valid feedback: {describe(error)}") from error
