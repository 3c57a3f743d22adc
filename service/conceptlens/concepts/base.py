"""The interface behind which the types of concept differ.

A *code* is the head's input for one image. A concept's *value* is the number by which a user sets
it: an activation, or a slot's number.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from ..bundle.concepts import BaseConcept
from ..bundle.names import Annotations
from ..bundle.store import Bundle
from ..choices import Span, View
from ..errors import NotFound, Unsupported
from ..images import Pixels
from ..util.arrays import Floats
from ..util.text import Table
from .results import ConceptInfo, ConceptResult

RunGraph = Callable[..., dict[str, NDArray[Any]]]
"""An ONNX graph: from named inputs to named outputs."""


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """What the encoder finds in a batch of images. `encoding[row]` drops the first axis."""

    code: Floats
    """(images, inputs)"""
    features: Floats
    """(images, features), by which familiarity is judged."""
    cells: Floats | None = None
    """(images, concepts, rows, columns): each activation, split over the image."""

    def __getitem__(self, row: int) -> Self:
        return self._with_each_array(lambda array: array[row])

    def with_codes(self, codes: Floats) -> Self:
        """From one image's encoding, a batch that differs from it only in the code."""
        copies = self._with_each_array(lambda array: np.repeat(array[None], len(codes), axis=0))
        return replace(copies, code=codes)

    def _with_each_array(self, change: Callable[[Floats], Floats]) -> Self:
        arrays = {name: change(array) for name, array in vars(self).items() if array is not None}
        return type(self)(**arrays)


ConceptT = TypeVar("ConceptT", bound=BaseConcept)
EncodingT = TypeVar("EncodingT", bound=Encoding)


@dataclass(frozen=True)
class Sweep(Generic[EncodingT]):
    """One image with one concept set to each of several values."""

    current: float
    """The image's own value."""
    values: Sequence[float]
    variants: EncodingT
    """A row for each value."""


@dataclass(frozen=True)
class TableColumn:
    """A column that this type of concept adds to a table of scores."""

    name: str
    type: type
    concept: int
    """The concept's position."""
    cell: Callable[[float], object]
    """From the concept's value in one image."""


@dataclass(frozen=True)
class ExampleRanking:
    """One way in which a batch of images can be examples of a concept."""

    caption: str
    scores: Floats
    """For each image; higher is better, and NaN is no example."""
    sign: int = 1
    """-1 if the concept shows where its map is lowest."""


class ConceptSet(ABC, Generic[ConceptT, EncodingT]):
    """All of one model's concepts. Safe to call from several threads."""

    usual_view: ClassVar[View] = "image"
    features_are_errors: ClassVar[bool] = False
    """If so, only large features are unfamiliar."""
    value_column: ClassVar[tuple[str, type]] = ("activation", float)
    """What a table of scores calls a value, and its type."""
    has_deviations: ClassVar[bool] = True
    """Whether `deviation` means something."""
    signed_weights: ClassVar[bool] = True
    """Whether a concept may speak against a label."""
    baseline_words: ClassVar[str] = "the training mean"
    least_full_colour: ClassVar[float] = 0.05
    """In a map's cell, so that a map with next to nothing on it looks that way."""
    example_side: ClassVar[float] = 0.5
    """The side of an example's patch, as a share of the image's."""
    prototype_side: ClassVar[float] = 1
    """The same, for what is shown of a prototype."""
    repaints_regions: ClassVar[bool] = False
    """Whether `change` replaces some regions and is exactly 0 elsewhere."""

    def __init__(self, bundle: Bundle, graphs: Mapping[str, RunGraph]) -> None:
        self.manifest = bundle.manifest
        self.files = bundle.files
        self.concepts = cast(Sequence[ConceptT], bundle.manifest.concepts)
        self.ids = [concept.id for concept in self.concepts]
        self.inputs = sum(concept.inputs for concept in self.concepts)
        """The length of a code."""
        self.graphs = graphs
        self.drawing_graphs: dict[str, RunGraph] = {
            name: partial(self._run, name)
            for name in ("decoder", "editor", "painter")
            if name in graphs
        }
        """A server replaces these with ones that join several requests into a batch."""

    def _run(self, graph: str, **inputs: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Looks the graph up only now, which is when it is opened."""
        return self.graphs[graph](**inputs)

    def index(self, concept: str) -> int:
        if concept not in self.ids:
            raise NotFound(f"There is no concept {concept!r}. The model has {', '.join(self.ids)}.")
        return self.ids.index(concept)

    def get(self, concept: str) -> ConceptT:
        return self.concepts[self.index(concept)]

    # Predicting

    @abstractmethod
    def encode(self, pixels: Pixels) -> EncodingT:
        """`pixels` is (images, height, width, channels)."""

    def fits(self, encoding: EncodingT) -> bool:
        """Whether one image's encoding has the shapes that this type's manifest implies."""
        return True

    @abstractmethod
    def results(self, encoding: EncodingT, names: Annotations) -> list[ConceptResult]:
        """Each concept in one image."""

    def values(self, code: Floats) -> list[float]:
        """Each concept's value in one code."""
        return code.tolist()

    def value_of(self, result: ConceptResult) -> float:
        return result.activation

    def is_present(self, value: float) -> bool:
        """False for a concept that isn't in the image at all, which lists then leave out."""
        return True

    def unlearned(self, values: Sequence[float], names: Annotations) -> list[str]:
        """In words, those of an image's values that the head has seen no labelled image with."""
        return []

    @abstractmethod
    def example_rankings(self, codes: Floats, index: int) -> list[ExampleRanking]:
        """For the concept at that position, in a batch of codes."""

    # What-ifs

    @abstractmethod
    def with_value(self, code: Floats, index: int, value: float) -> Floats:
        """The code with one concept set, as near to the value as training supports."""

    @abstractmethod
    def nearest(self, code: Floats, directions: Floats, needed: Floats) -> Floats | None:
        """The closest code with `directions @ (new - code) >= needed`, if there is one."""

    # Drawing: only for a bundle that declares it

    def sweep_ids(self, wanted: str | None) -> list[str]:
        """What a traversal sweeps when it is asked for `wanted`. None stands for all concepts."""
        return [wanted] if wanted else self.ids

    def sweep_length(self, concept: str, steps: int) -> int:
        return steps

    def sweep(self, encoding: EncodingT, concept: str, steps: int, span: Span) -> Sweep[EncodingT]:
        raise NotImplementedError

    def followed(self, index: int, asked: Floats, found: Floats) -> float:
        """The share of a sweep that the encoder finds, from the codes for and of its two ends."""
        wanted = asked[1, index] - asked[0, index]
        return float((found[1, index] - found[0, index]) / wanted) if wanted else 1.0

    def sweep_legend(self, ids: Sequence[str]) -> str:
        """A sheet's sentence on how to read the values."""
        raise NotImplementedError

    def sweep_title(self, concept: str, values: Sequence[float], names: Annotations) -> str:
        return self.title(concept, names)

    def change(self, pixels: Pixels, encoding: EncodingT, variants: EncodingT) -> Floats:
        """What to add to one image, in 0..1, to show each variant: (variants, *pixels.shape)."""
        raise NotImplementedError

    def reconstruct(self, variants: EncodingT) -> Floats:
        """The model's own pictures, in 0..1: (variants, height, width, channels)."""
        raise NotImplementedError

    def sample(self, label: int | None) -> Floats:
        """A picture of a typical training image, or of one with the label at that position."""
        raise NotImplementedError

    def sampled_labels(self) -> list[int]:
        """The positions of the labels that have a sample."""
        return list(range(len(self.manifest.labels)))

    def sample_to_sweep(self, concept: str) -> Floats:
        """A picture on which a traversal shows the concept well."""
        return self.sample(None)

    def prototype(self, concept: str, slot: int | None) -> Floats:
        """A picture of a typical image with that slot, or else with much of the concept."""
        if slot is not None:
            raise Unsupported("This model's concepts have no slots.")
        return self._with_much_of(concept)

    def _with_much_of(self, concept: str) -> Floats:
        raise NotImplementedError

    def slot_numbers(self, concept: str, used_only: bool = False) -> list[int]:
        self.index(concept)
        return []

    # Wording

    def name(self, concept: ConceptT, names: Annotations) -> str:
        return names.of(concept.id).name or concept.source or concept.id

    def marked_name(self, concept: ConceptT, names: Annotations) -> str | None:
        """Its name, marked if a model gave it; or else what the training data calls it."""
        return names.of(concept.id).marked() or concept.source

    def title(self, concept: str, names: Annotations) -> str:
        name = self.marked_name(self.get(concept), names)
        return f"{concept}: {name}" if name else concept

    @abstractmethod
    def value_text(self, concept: str, value: float, names: Annotations, marked: bool) -> str:
        """A value for readers. With `marked`, a name that a model gave says so."""

    @abstractmethod
    def phrases(
        self, indexes: Sequence[int], values: Sequence[float], names: Annotations
    ) -> list[str]:
        """For a sentence: the concepts at those positions, given every concept's value."""

    @abstractmethod
    def info(self, index: int, names: Annotations) -> ConceptInfo: ...

    def _shared_info(self, index: int, names: Annotations) -> dict[str, Any]:
        """The fields of `ConceptInfo` that every type has."""
        concept = self.concepts[index]
        annotation = names.of(concept.id)
        return {
            "id": concept.id,
            "type": self.manifest.concepts[index].type,
            "name": self.name(concept, names),
            "note": annotation.note,
            "model_labelled": annotation.model_labelled,
            "etag": annotation.etag(),
        }

    def _weights_by_label(self, input: int) -> dict[str, float]:
        """The head's weights for one number of the code."""
        rows = self.manifest.head.weights if self.manifest.head else ()
        return {
            label.name: row[input] for label, row in zip(self.manifest.labels, rows, strict=True)
        }

    @abstractmethod
    def card_section(self, names: Annotations) -> list[Table | str]:
        """The card's tables and Markdown paragraphs about the concepts."""

    def card_limits(self) -> list[str]:
        return []

    # Scoring and monitoring

    def table_columns(self, names: Annotations) -> list[TableColumn]:
        return []

    def measured_columns(self) -> dict[str, str]:
        """By id, the column of the training table that each measured concept estimates."""
        return {}

    def estimates(self, concept: str, codes: Floats) -> Floats:
        """A measured concept's value in each of the codes, in its column's units."""
        raise NotImplementedError

    @abstractmethod
    def drift_bins(self, concept: ConceptT) -> dict[str, float]:
        """Named ranges of the concept's value, each with its share of the training images."""

    @abstractmethod
    def drift_bin(self, concept: ConceptT, result: ConceptResult) -> int:
        """The position, among `drift_bins`, of the one that an image falls in."""

    def deviation(self, concept: ConceptT, result: ConceptResult) -> float:
        """The activation in standard deviations from the training mean."""
        return result.activation
