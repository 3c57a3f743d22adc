"""Predictions and model descriptions: the same fields in Python and in JSON."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from ..bundle.manifest import About, IntendedUse, Kind, Parent, Task
from ..bundle.measures import Measures
from ..images import Preprocessing


class Result(BaseModel):
    model_config = ConfigDict(
        frozen=True, use_attribute_docstrings=True, arbitrary_types_allowed=True
    )


def where_it_applies() -> Any:
    """A field that is left out of the JSON when it is None."""
    return Field(default=None, exclude_if=lambda value: value is None)


class Notice(Result):
    code: str
    message: str


UNRELIABLE_LABEL = "unreliable_label"


def about_the_image(warnings: list[Notice]) -> list[Notice]:
    """Without those about unreliable labels, which a picture marks where it shows them."""
    return [each for each in warnings if each.code != UNRELIABLE_LABEL]


class ModelId(Result):
    name: str
    version: str
    kind: Kind


class LabelResult(Result):
    name: str
    probability: float
    logit: float
    """Equals `baseline` plus the sum of `contributions`."""
    baseline: float
    contributions: dict[str, float]
    """By concept id."""
    reliable: bool
    threshold: float | None = where_it_applies()


class ConceptResult(Result):
    id: str
    name: str
    """The id, or what the training data calls it, until the concept is named."""
    activation: float
    """In standard deviations from the training mean; for slots, the winner's similarity."""
    value: float | None = where_it_applies()
    """A measured concept's estimate, in the units of the training table."""
    slot: int | None = where_it_applies()
    slot_name: str | None = where_it_applies()
    similarities: list[float] | None = where_it_applies()


class Prediction(Result):
    model: ModelId
    predicted: list[str]
    familiar: bool | None
    labels: list[LabelResult]
    """Most probable first."""
    concepts: list[ConceptResult]
    warnings: list[Notice]


class LabelInfo(Result):
    name: str
    baseline: float
    prevalence: float
    reliable: bool
    threshold: float | None = where_it_applies()


class Named(Result):
    name: str | None
    note: str | None
    model_labelled: bool
    """The name was given by a model, not by a person."""
    etag: str
    """For `If-Match`, when the name or the note is changed."""


class SlotInfo(Named):
    slot: int
    share: float
    """Of the training images. A spare slot has 0."""
    forbidden: bool
    weights: dict[str, float]
    """By label: the concept's contribution when this slot wins."""


class ConceptInfo(Named):
    id: str
    name: str
    range: tuple[float, float] | None = where_it_applies()
    """The 1st and 99th percentiles of the activation in training."""
    scale: tuple[float, float] | None = where_it_applies()
    """For a measured concept, a and b of its value in the table's units: a + b * activation."""
    weights: dict[str, float] | None = where_it_applies()
    """By label: the change of the logit for one unit of activation."""
    slots: list[SlotInfo] | None = where_it_applies()


class ModelInfo(ModelId):
    task: Task
    labels: list[LabelInfo]
    concepts: list[ConceptInfo]
    capabilities: list[str]
    provider: str
    """ONNX Runtime's execution provider."""
    concept_space: str
    preprocessing: Preprocessing
    intended_use: IntendedUse
    about: About
    metrics: Measures
    parent: Parent | None
