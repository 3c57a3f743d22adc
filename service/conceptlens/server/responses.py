"""Responses, and their description for OpenAPI."""

from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json
from starlette.responses import JSONResponse, Response

from ..errors import ConceptLensError
from ..runtime.results import Notice

_BINARY = {"type": "string", "format": "binary"}
BYTES = "application/octet-stream"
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
        BYTES: {"schema": _BINARY},
        "multipart/form-data": {"schema": form},
    }
    return {"requestBody": {"required": several, "content": content}}


def json_body(shape: type[BaseModel]) -> dict[str, Any]:
    content = {"application/json": {"schema": shape.model_json_schema()}}
    return {"requestBody": {"required": True, "content": content}}


def pictures(*formats: str, by_default: bool = False) -> dict[int | str, dict[str, Any]]:
    """Client generators that know no image types know bytes, and take the first type they know."""
    kinds = [BYTES] if by_default else []
    kinds += [f"image/{name}" for name in formats]
    return {200: {"content": {kind: {"schema": _BINARY} for kind in kinds}}}


def bytes_first(spec: dict[str, Any]) -> None:
    """FastAPI lists JSON first, even for a route that gives a picture unless it is asked not to."""
    for methods in spec["paths"].values():
        for operation in methods.values():
            success = operation["responses"].get("200", {})
            if BYTES in success.get("content", {}):
                success["content"] = {BYTES: None} | success["content"]


class PngResponse(Response):
    media_type = "image/png"


def as_json(result: BaseModel) -> Response:
    return Response(to_json(result), media_type="application/json")


def as_format(result: Any, format: str) -> Response:
    if format == "json":
        return as_json(result)
    return Response(getattr(result, format)(), media_type=f"image/{format}")


def as_failure(error: ConceptLensError, path: str = "") -> Response:
    """The Open Inference Protocol has its own form of an error."""
    body = {"error": str(error)} if path.startswith("/v2") else error.body()
    return JSONResponse(body, error.status, _HEADERS.get(error.status))
