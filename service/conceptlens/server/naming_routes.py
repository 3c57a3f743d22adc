"""The routes that write: names and notes for concepts and slots."""

from typing import Annotated

from fastapi import APIRouter, Header, Request, Response
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool

from ..bundle.names import Annotation
from ..errors import Forbidden, InvalidRequest
from ..limits import MAX_NAMING_BYTES
from ..schema import describe
from .responses import as_json
from .state import engine_and_model
from .uploads import read_body

router = APIRouter(prefix="/models/{name}/concepts/{id}")

IfMatch = Annotated[str | None, Header(description="The `etag` that you last read.")]

_CONTENT = {"application/json": {"schema": Annotation.model_json_schema()}}
_BODY = {"requestBody": {"required": True, "content": _CONTENT}}


async def _change(
    request: Request, name: str, concept: str, slot: int | None, etag: str | None
) -> Response:
    request.app.state.access.check_write(request.headers)
    _, model = engine_and_model(request, name)
    try:
        given = Annotation.model_validate_json(await read_body(request, MAX_NAMING_BYTES))
    except ValidationError as error:
        raise InvalidRequest(describe(error)) from error
    changes = given.model_dump(exclude_unset=True)
    try:
        new = await run_in_threadpool(model.names.change, concept, changes, slot, etag)
    except OSError as error:
        advice = "Start the server with --annotations DIR."
        raise Forbidden(f"The names can't be saved ({error.strerror}). {advice}") from error
    response = as_json(new)
    response.headers["ETag"] = new.etag()
    return response


@router.patch("", response_model=Annotation, openapi_extra=_BODY)
async def name_concept(request: Request, name: str, id: str, if_match: IfMatch = None) -> Response:
    """Sets the concept's name or note. `null` removes one."""
    return await _change(request, name, id, None, if_match)


@router.patch("/slots/{slot}", response_model=Annotation, openapi_extra=_BODY)
async def name_slot(
    request: Request, name: str, id: str, slot: int, if_match: IfMatch = None
) -> Response:
    """Sets the slot's name or note. `null` removes one."""
    return await _change(request, name, id, slot, if_match)
