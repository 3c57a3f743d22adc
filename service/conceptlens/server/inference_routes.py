"""The Open Inference Protocol over REST, as KServe and Triton's clients speak it."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from ..errors import InvalidRequest
from ..runtime.model import Model
from ..runtime.results import Prediction
from ..version import __version__
from .responses import BYTES
from .state import engine_and_model
from .tensors import LENGTH_HEADER, parse_request, write_response
from .uploads import read_body

router = APIRouter(prefix="/v2", include_in_schema=False)

_PARSED_ON_THE_LOOP = 2**18  # bytes
_OUTPUTS = ("probabilities", "activations", "contributions", "prediction")


def _model(request: Request) -> Model:
    return engine_and_model(request, request.path_params["name"], request.path_params.get("at"))[1]


@router.get("")
async def server() -> dict[str, Any]:
    return {"name": "conceptlens", "version": __version__, "extensions": ["binary_tensor_data"]}


@router.get("/health/live")
@router.get("/health/ready")
async def health() -> dict[str, bool]:
    return {"live": True, "ready": True}


@router.get("/models/{name}/ready")
@router.get("/models/{name}/versions/{at}/ready")
async def model_ready(request: Request) -> dict[str, Any]:
    return {"name": _model(request).id.name, "ready": True}


@router.get("/models/{name}")
@router.get("/models/{name}/versions/{at}")
async def metadata(request: Request) -> dict[str, Any]:
    model = _model(request)
    labels, concepts = len(model.classifier.labels), len(model.concepts.ids)
    shapes = ([-1, labels], [-1, concepts], [-1, labels, concepts], [-1])
    return {
        "name": model.id.name,
        "versions": list(request.app.state.engine.versions[model.id.name]),
        "platform": "conceptlens",
        "inputs": [{"name": "image", "datatype": "BYTES", "shape": [-1]}],
        "outputs": [
            {"name": name, "datatype": "FP32" if len(shape) > 1 else "BYTES", "shape": shape}
            for name, shape in zip(_OUTPUTS, shapes, strict=True)
        ],
    }


def _row(model: Model, prediction: Prediction) -> tuple[Any, ...]:
    """Each of the outputs, with labels and concepts in the order of `GET /models/{name}`."""
    by_name = {label.name: label for label in prediction.labels}
    labels = [by_name[name] for name in model.classifier.labels]
    return (
        [label.probability for label in labels],
        [concept.activation for concept in prediction.concepts],
        [list(label.contributions.values()) for label in labels],
        prediction.model_dump_json(),
    )


@router.post("/models/{name}/infer")
@router.post("/models/{name}/versions/{at}/infer")
async def infer(request: Request) -> Response:
    model = _model(request)
    if request.headers.get("content-encoding", "identity") != "identity":
        raise InvalidRequest("Send the request without compression.")
    body, length = await read_body(request), request.headers.get(LENGTH_HEADER)
    if len(body) <= _PARSED_ON_THE_LOOP:
        asked, images = parse_request(body, length)
    else:
        asked, images = await run_in_threadpool(parse_request, body, length)
    if unknown := {each.name for each in asked.outputs} - set(_OUTPUTS):
        raise InvalidRequest(
            f"There is no output {min(unknown)[:40]!r}: see {', '.join(_OUTPUTS)}."
        )
    engine = request.app.state.engine
    predictions = await asyncio.gather(*(engine.predict(model, image) for image in images))
    columns = zip(*(_row(model, each) for each in predictions), strict=True)
    header = {"model_name": model.id.name, "model_version": model.id.version}
    content, json_length = write_response(asked, header, dict(zip(_OUTPUTS, columns, strict=True)))
    if json_length is None:
        return Response(content, media_type="application/json")
    return Response(content, headers={LENGTH_HEADER: str(json_length)}, media_type=BYTES)
