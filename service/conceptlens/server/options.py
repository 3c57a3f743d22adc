"""Query options that several routes share."""

from typing import Annotated

from fastapi import Query

from ..limits import MAX_PICTURE_SIDE, MAX_STEPS, MIN_PICTURE_SIDE, MIN_STEPS

ModelName = Annotated[str | None, Query(description="May be left out if one model is served.")]
Steps = Annotated[int, Query(ge=MIN_STEPS, le=MAX_STEPS)]
Size = Annotated[
    int, Query(ge=MIN_PICTURE_SIDE, le=MAX_PICTURE_SIDE, description="A picture's longer side.")
]
OptionalSize = Annotated[int | None, Query(ge=MIN_PICTURE_SIDE, le=MAX_PICTURE_SIDE)]
Caption = Annotated[bool, Query(description="Whether to write SYNTHETIC below the picture.")]
