"""The route by which the page chooses the images that an expert describes next."""

from typing import Annotated

import numpy as np
from fastapi import APIRouter, Request, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from ..errors import InvalidRequest
from ..evaluation.describe import most_worth_describing, need_a_vocabulary
from ..util.schema import Result, Strict
from .options import Version
from .responses import as_json, json_body
from .state import engine_and_model
from .uploads import read_json

router = APIRouter(prefix="/models")

_MOST_IMAGES = 5000
_MOST_BYTES = 4 * 2**20


class Candidates(Strict):
    codes: list[list[Annotated[float, Field(ge=-1e12, le=1e12)]]] = Field(
        min_length=1, max_length=_MOST_IMAGES
    )
    """For each image, every concept's probabilities in its values' order, or its activation."""
    described: list[bool]
    count: int = Field(default=20, ge=1, le=200)


class Choice(Result):
    order: list[int]
    """Positions in `codes`, the most worth describing first."""


@router.post("/{name}/describe", response_model=Choice, openapi_extra=json_body(Candidates))
async def describe(request: Request, name: str, version: Version = None) -> Response:
    """Orders predicted images as `conceptlens describe` does."""
    _, model = engine_and_model(request, name, version)
    need_a_vocabulary(model)
    given, width = await read_json(request, Candidates, _MOST_BYTES), model.concepts.width
    if set(map(len, given.codes)) != {width} or len(given.described) != len(given.codes):
        raise InvalidRequest(f"Each image needs a code of {width} numbers, and `described`.")
    codes, described = np.array(given.codes), np.array(given.described)
    order = await run_in_threadpool(most_worth_describing, model, codes, described, given.count)
    return as_json(Choice(order=order.tolist()))
