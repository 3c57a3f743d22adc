"""What BentoML's own clients need: a schema, and routes that take their options in the form."""

import json
from typing import Any

from fastapi import APIRouter, Request, Response

from ...errors import InvalidRequest
from ..responses import as_json
from ..state import engine_and_model
from ..uploads import read_form

router = APIRouter(include_in_schema=False)

_ROUTE = "/bentoml/predict"
_OPTIONS = ("model", "version")
_INPUT = {"image": {"type": "file"}} | {name: {"type": "string"} for name in _OPTIONS}


@router.get("/schema.json")
async def schema() -> dict[str, Any]:
    predict = {
        "name": "predict",
        "route": _ROUTE,
        "doc": "As POST /predict. The image is a Path, a file or a Pillow image; never a URL.",
        "input": {"type": "object", "properties": _INPUT, "required": ["image"]},
        "output": {"type": "object"},
    }
    return {"name": "conceptlens", "type": "service", "routes": [predict]}


def _option(parts: dict[str, bytes], name: str) -> str | None:
    try:
        value = json.loads(parts.get(name, b"null")[:1000])
    except (ValueError, RecursionError):
        value = False
    if not isinstance(value, str | None):
        raise InvalidRequest(f"The field {name!r} must be a string, in JSON.")
    return value


@router.post(_ROUTE)
async def predict(request: Request) -> Response:
    listed = await read_form(request)
    parts = dict(listed)
    if "image" not in parts or len(parts) < len(listed) or parts.keys() - _INPUT.keys():
        raise InvalidRequest("Send one file as `image`, and at most a `model` and a `version`.")
    engine, model = engine_and_model(request, *(_option(parts, name) for name in _OPTIONS))
    return as_json(await engine.predict(model, parts["image"]))
