"""A model's concepts side by side, of whatever types, each with its columns of the code."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np

from ..errors import NotFound
from ..util.arrays import Floats
from .base import Concept
from .domains import Choices
from .names import Annotations
from .results import ConceptResult
from .vocabulary import Vocabulary


class Concepts:
    def __init__(self, concepts: Sequence[Concept]) -> None:
        self._concepts = concepts
        self.ids = [concept.id for concept in concepts]
        self.domains = [concept.domain() for concept in concepts]
        edges = [0, *accumulate(domain.width for domain in self.domains)]
        self.columns = [slice(start, end) for start, end in pairwise(edges)]
        self.width = edges[-1]
        """The length of a code."""
        self.vocabulary = Vocabulary(concepts, self.columns, self.width)
        """The supervised ones among them."""
        self._unlearned = {
            index: domain.unlearned
            for index, domain in enumerate(self.domains)
            if isinstance(domain, Choices) and domain.unlearned
        }

    def __iter__(self) -> Iterator[Concept]:
        return iter(self._concepts)

    def __len__(self) -> int:
        return len(self._concepts)

    def __getitem__(self, index: int) -> Concept:
        return self._concepts[index]

    def index(self, id: str) -> int:
        if id not in self.ids:
            raise NotFound(f"There is no concept {id!r}. The model has {', '.join(self.ids)}.")
        return self.ids.index(id)

    def get(self, id: str) -> Concept:
        return self[self.index(id)]

    def membership(self) -> Floats:
        """Return a (columns, concepts) matrix with 1 where a column belongs to a concept."""
        return np.repeat(np.eye(len(self)), [domain.width for domain in self.domains], axis=0)

    def values(self, code: Floats) -> list[float]:
        """Read each concept's value from one code."""
        numbers = code.tolist()
        if self.width == len(self) and not any(type(each) is Choices for each in self.domains):
            return numbers
        return [
            each.read(numbers[own]) for each, own in zip(self.domains, self.columns, strict=True)
        ]

    def with_value(self, code: Floats, index: int, value: float) -> Floats:
        """Return the code with one concept set, as near to the value as training supports."""
        changed = code.copy()
        changed[self.columns[index]] = self.domains[index].write(value, self.ids[index])
        return changed

    def shown_value(self, index: int, value: float) -> float | str:
        """Return a value as users give it: a categorical concept's is its word."""
        domain = self.domains[index]
        if isinstance(domain, Choices) and domain.names:
            return domain.names[int(value)] if domain.is_present(value) else ""
        return value

    def results(
        self, values: list[float], scores: Floats, names: Annotations
    ) -> list[ConceptResult]:
        """Describe each concept in one image. `scores` is shaped like its code."""
        numbers = scores.tolist()
        results = []
        for concept, value, own in zip(self._concepts, values, self.columns, strict=True):
            annotation = names.of(concept.id)
            fields = concept.result_fields(value, numbers[own], names)
            fields["id"], fields["model_labelled"] = concept.id, annotation.model_labelled
            results.append(ConceptResult(name=annotation.name or concept.name(names), **fields))
        return results

    def phrases(
        self, indexes: Iterable[int], values: Sequence[float], names: Annotations
    ) -> list[str]:
        """Write the concepts at those positions for one sentence, given every concept's value."""
        return [
            self[index].phrase(values[index], names, is_first=not place)
            for place, index in enumerate(indexes)
        ]

    def unlearned(self, values: Sequence[float]) -> list[int]:
        """Return the positions of the concepts whose value no labelled training image had."""
        return [index for index, choices in self._unlearned.items() if values[index] in choices]
