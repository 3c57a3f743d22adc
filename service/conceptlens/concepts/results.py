"""What callers are told of a concept. A field that only one type has is left out for the others."""

from ..util.schema import Result, where_it_applies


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
    value: float | None = where_it_applies()
    """A measured concept's estimate, in the units of the training table."""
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


class ConceptInfo(Named):
    id: str
    name: str
    type: str
    """parts, continuous or slots."""
    range: tuple[float, float] | None = where_it_applies()
    """The 1st and 99th percentiles of the activation in training. A part's starts at 0."""
    scale: tuple[float, float] | None = where_it_applies()
    """For a measured concept, a and b of its value in the table's units: a + b * activation."""
    weights: dict[str, float] | None = where_it_applies()
    """By label: the change of the logit for one unit of activation."""
    slots: list[SlotInfo] | None = where_it_applies()
    share_offset: float | None = where_it_applies()
    """For a part: its activation is sqrt(share + this) - sqrt(this)."""
    has_map: bool
    """Whether `/locate` can say where in an image it was read."""
    can_be_drawn: bool
    """Whether `/traverse` and the what-ifs can show it."""


def value_of(result: ConceptResult) -> float:
    """Return the number by which a what-if would set the concept to what it is in that result."""
    return result.activation if result.slot is None else result.slot
