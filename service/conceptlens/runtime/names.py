"""A model's concepts under the names that people have given them, as of now."""

from pathlib import Path

from ..bundle.names import AnnotationStore
from ..concepts import Concepts
from ..concepts.domains import Choices
from ..concepts.names import Annotation, Annotations, key
from ..errors import NotFound


class ConceptNames:
    def __init__(self, concepts: Concepts, store: AnnotationStore | None) -> None:
        """A bundle that isn't written yet has no store."""
        self._concepts = concepts
        self._store = store

    def read(self) -> Annotations:
        return self._store.read() if self._store else Annotations(concept_space="")

    @property
    def elsewhere(self) -> Path | None:
        """The folder that keeps them, if the bundle doesn't."""
        return self._store.elsewhere if self._store else None

    def title(self, concept: str) -> str:
        """For readers: the id, the name, and who gave it."""
        return self._concepts.get(concept).title(self.read())

    def value_text(self, concept: str, value: float, marked: bool = True) -> str:
        """A value for readers. With `marked`, a name that a model gave says so."""
        return self._concepts.get(concept).value_text(value, self.read(), marked)

    def change(
        self,
        concept: str,
        changes: dict[str, object],
        slot: int | None = None,
        etag: str | None = None,
    ) -> Annotation:
        """Sets fields of a concept's or a slot's annotation, for every process that reads them."""
        assert self._store is not None
        domain = self._concepts.domains[self._concepts.index(concept)]
        if slot is not None and not (
            isinstance(domain, Choices) and 0 <= slot < domain.width and not domain.names
        ):
            raise NotFound(f"{concept} has no slot {slot}.")
        return self._store.update(key(concept, slot), changes, etag)
