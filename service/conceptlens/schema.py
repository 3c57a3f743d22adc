"""The base of every validated record, and one-line messages for records that fail."""

from pydantic import BaseModel, ConfigDict, ValidationError

_PLAIN = {  # where pydantic speaks of Python's types
    "extra_forbidden": "no such setting",
    **dict.fromkeys(("tuple_type", "list_type"), "it must be a list, in square brackets"),
    **dict.fromkeys(("model_type", "dict_type"), "it must hold named fields"),
}


class Strict(BaseModel):
    """Frozen, with finite numbers and no unknown fields."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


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
