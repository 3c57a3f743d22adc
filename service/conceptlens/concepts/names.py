"""The names and notes that people give to concepts and slots, as `annotations.json` holds them."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field

from ..util.files import PUBLIC, write_atomically
from ..util.schema import Strict

FILE = "annotations.json"


def _on_one_line(name: str) -> str:
    if re.search(r"[\x00-\x1f\x7f]", name):
        raise ValueError("it may not hold a tab, a line break or another control character")
    return name


Name = Annotated[str, Field(max_length=80), AfterValidator(_on_one_line)]


class Annotation(Strict):
    name: Name | None = None
    note: str | None = Field(default=None, max_length=2000)
    model_labelled: bool = False
    """The name was given by a model, not by a person."""

    def marked(self) -> str:
        """The name for readers, or nothing."""
        if self.name and self.model_labelled:
            return f"{self.name} (model-labelled)"
        return self.name or ""

    def etag(self) -> str:
        """An HTTP entity tag that changes with any field."""
        return f'"{hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]}"'


_NONE = Annotation()


class Annotations(Strict):
    format: Literal[1] = 1
    concept_space: str
    concepts: dict[str, Annotation] = {}
    """By `stored_key`."""
    added: dict[str, str] = Field(default={}, exclude=True)
    """That of the lineage of the model that the names are read for. It isn't stored here."""

    def for_model(self, added: Mapping[str, str]) -> Self:
        return self.model_copy(update={"added": added}) if added else self

    def stored_key(self, key: str) -> str:
        """Return the key with its tag, if a revision added the concept or the slot."""
        tag = self.added.get(key) or self.added.get(key.partition(".")[0])
        return f"{key}@{tag}" if tag else key

    def of(self, concept: str, slot: int | None = None) -> Annotation:
        own = key(concept, slot)
        return self.concepts.get(self.stored_key(own) if self.added else own, _NONE)

    def write(self, folder: Path, file: str = FILE) -> None:
        write_atomically(folder / file, self.model_dump_json(indent=1) + "\n", PUBLIC)


def key(concept: str, slot: int | None) -> str:
    """`c1` for a concept, and `c1.3` for its slot 3."""
    return concept if slot is None else f"{concept}.{slot}"
