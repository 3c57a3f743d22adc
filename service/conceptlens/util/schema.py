"""The bases of stored records and of results, and one-line messages for records that fail."""

import reprlib
import textwrap
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

_PLAIN = {  # where pydantic speaks of Python's types
    "extra_forbidden": "no such setting",
    **dict.fromkeys(("tuple_type", "list_type"), "it must be a list, in square brackets"),
    **dict.fromkeys(("model_type", "dict_type"), "it must hold named fields"),
}

_BRIEF = reprlib.Repr()
_BRIEF.maxlist = _BRIEF.maxdict = 3
_BRIEF.maxstring = _BRIEF.maxother = 70


class Strict(BaseModel):
    """Frozen, with finite numbers and no unknown fields."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


class Result(BaseModel):
    """What a caller gets: the same fields in Python and in JSON."""

    model_config = ConfigDict(
        frozen=True, use_attribute_docstrings=True, arbitrary_types_allowed=True
    )

    def __repr__(self) -> str:
        """Short, for a notebook prints it. `model_dump()` gives everything."""
        fields = ", ".join(f"{name}={_BRIEF.repr(value)}" for name, value in self)
        return f"{type(self).__name__}({textwrap.shorten(fields, 400, placeholder=' ...')})"

    __str__ = __repr__


def where_it_applies() -> Any:
    """A field that is left out of the JSON when it is None."""
    return Field(default=None, exclude_if=lambda value: value is None)


def describe(error: ValidationError) -> str:
    """The first few problems, each with the name of its field."""
    problems = []
    # A list whose only item is invalid is also reported as too short.
    found = [each for each in error.errors() if each["type"] != "too_short"] or error.errors()
    for problem in found[:3]:
        where = ".".join(str(part) for part in problem["loc"])
        what = _PLAIN.get(problem["type"]) or problem["msg"].removeprefix("Value error, ")
        what = what.replace("Tuple should", "The list should").replace(" after validation", "")
        problems.append(f"{where}: {what}" if where else what)
    return "; ".join(problems)
