"""The base of every validated record, and one-line messages for records that fail."""

from pydantic import BaseModel, ConfigDict, ValidationError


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
        unknown = problem["type"] == "extra_forbidden"
        what = "no such setting" if unknown else problem["msg"].removeprefix("Value error, ")
        problems.append(f"{where}: {what}" if where else what)
    return "; ".join(problems)
