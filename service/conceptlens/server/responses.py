"""Responses, and their description for OpenAPI."""

from typing import Any

from pydantic import BaseModel
from starlette.responses import JSONResponse, Response

from ..errors import ConceptLensError
from ..explain.results import Notice

_BINARY = {"type": "string", "format": "binary"}


class Failure(BaseModel):
    error: Notice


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
    return Response(result.model_dump_json(), media_type="application/json")


def as_format(result: Any, format: str) -> Response:
    if format == "json":
        return as_json(result)
    return Response(getattr(result, format)(), media_type=f"image/{format}")


def as_failure(error: ConceptLensError) -> Response:
    headers = {"Retry-After": "1"} if error.status == 503 else None
    return JSONResponse(error.body(), error.status, headers)
