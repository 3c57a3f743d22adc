"""The routes that write: names and notes for concepts and slots."""

import ipaddress
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import APIRouter, Header, Request, Response
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool

from ..bundle.annotations import Annotation
from ..errors import Forbidden, InvalidRequest
from ..schema import describe
from .responses import as_json
from .uploads import read_body
from .worker import worker_and_model

router = APIRouter(prefix="/models/{name}/concepts/{id}")

IfMatch = Annotated[str | None, Header(description="The `etag` that you last read.")]

_CONTENT = {"application/json": {"schema": Annotation.model_json_schema()}}
_BODY = {"requestBody": {"required": True, "content": _CONTENT}}


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _refuse_strangers(request: Request) -> None:
    """Nobody is authenticated, so only this computer may write, and not for another web site.

    The Host header's name is checked too: a site can point its own name at 127.0.0.1.
    """
    headers, listening = request.headers, request.scope.get("server") or (None,)
    host, origin = headers.get("host", ""), headers.get("origin")
    try:
        local = _is_loopback(listening[0]) and _is_loopback(urlsplit(f"//{host}").hostname)
        same_site = origin is None or urlsplit(origin).netloc == host
    except ValueError:
        local = same_site = False
    if not (local and same_site) or "x-forwarded-for" in headers or "forwarded" in headers:
        raise Forbidden("Names can be changed only from the server's own computer.")


async def _change(
    request: Request, name: str, concept: str, slot: int | None, etag: str | None
) -> Response:
    _refuse_strangers(request)
    predictor = worker_and_model(request, name)[1]._predictor
    try:
        given = Annotation.model_validate_json(await read_body(request))
    except ValidationError as error:
        raise InvalidRequest(describe(error)) from error
    changes = given.model_dump(exclude_unset=True)
    if "name" in changes:
        changes |= {
            "name": (given.name or "").strip() or None,
            "model_labelled": given.model_labelled,
        }
    try:
        new = await run_in_threadpool(predictor.annotate, concept, changes, slot, etag)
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
