"""Responses, and their description for OpenAPI."""

from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json
from starlette.responses import JSONResponse, Response

from ..errors import ConceptLensError
from ..runtime.results import Notice

_BINARY = {"type": "string", "format": "binary"}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    503: {"Retry-After": "1"},
}


class Failure(BaseModel):
    error: Notice


FAILURE = {  # as a `model`, it would be declared with each route's own media type
    "description": "An error",
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Failure"}}},
}


def image_body(several: bool = False) -> dict[str, Any]:
    field = {"type": "array", "items": _BINARY} if several else _BINARY
    form = {"type": "object", "required": ["image"], "properties": {"image": field}}
    content = {
        "application/octet-stream": {"schema": _BINARY},
        "multipart/form-data": {"schema": form},
    }
    return {"requestBody": {"required": True, "content": content}}


def pictures(*formats: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {f"image/{name}": {"schema": _BINARY} for name in formats}}}


class PngResponse(Response):
    media_type = "image/png"


def as_json(result: BaseModel) -> Response:
    return Response(to_json(result), media_type="application/json")


def as_format(result: Any, format: str) -> Response:
    if format == "json":
        return as_json(result)
    return Response(getattr(result, format)(), media_type=f"image/{format}")


def as_failure(error: ConceptLensError) -> Response:
    return JSONResponse(error.body(), error.status, _HEADERS.get(error.status))
