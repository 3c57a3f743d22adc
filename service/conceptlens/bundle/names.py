"""`annotations.json`, format 1: the names and notes that people give to concepts."""

import hashlib
from pathlib import Path
from typing import Annotated, Literal

from filelock import FileLock
from pydantic import Field, ValidationError

from ..errors import InvalidBundle, InvalidRequest, Stale
from ..files import write_atomically
from ..schema import Strict, describe

FILE = "annotations.json"

Name = Annotated[str, Field(max_length=80, pattern=r"^[^\x00-\x1f\x7f]*$")]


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
    """By `key`."""

    def of(self, concept: str, slot: int | None = None) -> Annotation:
        return self.concepts.get(key(concept, slot), _NONE)

    def write(self, folder: Path) -> None:
        write_atomically(folder / FILE, self.model_dump_json(indent=1) + "\n")


def key(concept: str, slot: int | None) -> str:
    """`c1` for a concept, and `c1.3` for its slot 3."""
    return concept if slot is None else f"{concept}.{slot}"


class AnnotationStore:
    """Reads again whenever the file changes, so that every process sees a new name.

    With `elsewhere`, the file is kept in that folder; until it exists, the bundle's own is read.
    """

    def __init__(self, bundle: Path, concept_space: str, elsewhere: Path | None = None) -> None:
        self._own = bundle / FILE
        self._path = elsewhere / concept_space / FILE if elsewhere else self._own
        self._empty = Annotations(concept_space=concept_space)
        self._cached: tuple[object, Annotations] = (None, self._empty)

    def read(self) -> Annotations:
        """Names that were given to another model's concepts are left out."""
        try:
            stored = self._stored()
        except InvalidBundle:  # damaged since it was first read: predictions must go on
            if self._cached[0] is None:
                raise
            stored = self._cached[1]
        return stored if stored.concept_space == self._empty.concept_space else self._empty

    def _stored(self) -> Annotations:
        for path in (self._path, self._own):
            try:
                status = path.stat()
                stamp = (path, status.st_ino, status.st_mtime_ns, status.st_size)
                if stamp != self._cached[0]:
                    content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
                    self._cached = (stamp, Annotations.model_validate_json(content))
            except FileNotFoundError:
                continue
            except ValidationError as error:
                raise InvalidBundle(f"{path} is invalid: {describe(error)}") from error
            return self._cached[1]
        return self._empty

    def update(self, key: str, changes: dict[str, object], etag: str | None = None) -> Annotation:
        """With `etag`, only if the entry is still the one that had it.

        A blank name is none, and a new name is a person's unless `changes` says otherwise.
        """
        if "name" in changes:
            name = str(changes["name"] or "").strip() or None
            changes = {"model_labelled": False, **changes, "name": name}
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._path.with_name(f".{FILE}.lock")):
            self._stored()  # a damaged file mustn't be overwritten
            current = self.read()
            if self._path.exists() and current is not self._stored():
                raise InvalidBundle(f"{self._path} holds another model's names. Move it away.")
            old = current.concepts.get(key, Annotation())
            if etag not in (None, "*", old.etag()):
                raise Stale("Someone else has changed this meanwhile. Read it again first.")
            try:
                new = Annotation.model_validate({**dict(old), **changes})
            except ValidationError as error:
                raise InvalidRequest(describe(error)) from error
            updated = current.model_copy(update={"concepts": {**current.concepts, key: new}})
            updated.write(self._path.parent)
        return new
