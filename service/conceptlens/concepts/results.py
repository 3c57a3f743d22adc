"""What callers are told of a concept. A field that only one type has is left out for the others."""

from ..util.schema import Result, where_it_applies
from .domains import NO_VALUE


class ConceptResult(Result):
    id: str
    name: str
    """The id, or what the training data calls it, until the concept is named."""
    model_labelled: bool = False
    """The name was given by a model, not by a person."""
    activation: float
    """For parts, 0 if absent and never negative. For continuous concepts, in standard deviations
    from the training mean. For slots, the winner's similarity."""
    share: float | None = where_it_applies()
    """For parts, the share of the image that the concept covers."""
    value: str | float | None = where_it_applies()
    """A categorical concept's most probable value, or an estimate in the units of the training
    table. Where the model finds no object to describe, a categorical concept has none."""
    probabilities: dict[str, float] | None = where_it_applies()
    """For a categorical concept, by value. Its activation is the largest of them."""
    reliable: bool | None = where_it_applies()
    """For a supervised concept. One that isn't has its usual value, and counts only once set."""
    slot: int | None = where_it_applies()
    slot_name: str | None = where_it_applies()
    slot_model_labelled: bool | None = where_it_applies()
    similarities: list[float] | None = where_it_applies()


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
    free: bool
    """Whether feedback may teach it a new value."""
    weights: dict[str, float]
    """By label: the concept's contribution when this slot wins."""


class ValueInfo(Result):
    name: str
    share: float
    """Of the described training images."""
    weights: dict[str, float]
    """By label: the concept's contribution when it surely has this value."""


class ConceptInfo(Named):
    id: str
    name: str
    type: str
    """parts, continuous or slots; or for a supervised concept, categorical or numeric."""
    range: tuple[float, float] | None = where_it_applies()
    """The 1st and 99th percentiles of the activation in training. A part's starts at 0."""
    scale: tuple[float, float] | None = where_it_applies()
    """For a measured concept, a and b of its value in the table's units: a + b * activation."""
    weights: dict[str, float] | None = where_it_applies()
    """By label: the change of the logit for one unit of activation."""
    slots: list[SlotInfo] | None = where_it_applies()
    values: list[ValueInfo] | None = where_it_applies()
    reliable: bool | None = where_it_applies()
    """For a supervised concept: whether it agreed with people better than chance."""
    share_offset: float | None = where_it_applies()
    """For a part: its activation is sqrt(share + this) - sqrt(this)."""
    has_map: bool
    """Whether `/locate` can say where in an image it was read."""
    can_be_drawn: bool
    """Whether `/traverse` and the what-ifs can show it."""


def value_of(result: ConceptResult) -> float:
    """Return the number by which a what-if would set the concept to what it is in that result."""
    if result.probabilities is not None:
        return list(result.probabilities).index(str(result.value)) if result.value else NO_VALUE
    return result.activation if result.slot is None else result.slot


def was_read(result: ConceptResult) -> bool:
    """Return whether the result says anything about the image, and so counts towards drift."""
    return result.reliable is not False and result.probabilities != {}
