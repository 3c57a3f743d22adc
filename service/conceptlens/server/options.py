"""Query options that several routes share, and the refusal of unknown ones."""

from typing import Annotated

from fastapi import Header, Query, Request

from ..errors import InvalidRequest
from ..limits import MAX_PICTURE_SIDE, MAX_STEPS, MIN_PICTURE_SIDE, MIN_STEPS

ModelName = Annotated[str | None, Query(description="May be left out if one model is served.")]
Version = Annotated[str | None, Query(description="The model's version, if not its default.")]
StoredCase = Annotated[
    int | None, Query(ge=1, le=2**62, description="A stored case's id, in place of an upload.")
]
IfMatch = Annotated[str | None, Header(description="The `etag` that you last read.")]
Steps = Annotated[int, Query(ge=MIN_STEPS, le=MAX_STEPS, description="Frames in each sweep.")]
Size = Annotated[
    int, Query(ge=MIN_PICTURE_SIDE, le=MAX_PICTURE_SIDE, description="A picture's longer side.")
]
OptionalSize = Annotated[int | None, Query(ge=MIN_PICTURE_SIDE, le=MAX_PICTURE_SIDE)]
Caption = Annotated[bool, Query(description="Whether to write SYNTHETIC below the picture.")]


def option_names(request: Request) -> list[str]:
    return [each.alias for each in request.scope["route"].dependant.query_params]


async def refuse_unknown(request: Request) -> None:
    """A misspelt option would silently give the answer to another question."""
    known = option_names(request)
    for name in request.query_params:
        if name not in known:
            raise InvalidRequest(
                f"There is no option {name[:40]!r}. This route takes: {', '.join(known) or 'none'}."
            )
