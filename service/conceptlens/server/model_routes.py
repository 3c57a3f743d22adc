"""Routes that describe the served models."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from ..choices import DEFAULT_SIDE, DEFAULT_STEPS
from ..explain.results import ModelInfo
from ..explain.sheets import to_png
from ..explain.traversal import Traversal
from .options import Caption, Size, Steps
from .responses import PngResponse, as_format, as_json, pictures
from .worker import worker_and_model

router = APIRouter(prefix="/models")


class ModelList(BaseModel):
    models: list[ModelInfo]


@router.get("", response_model=ModelList)
async def models(request: Request) -> Response:
    """Every served model."""
    return as_json(ModelList(models=[m.info() for m in request.app.state.worker.models.values()]))


@router.get("/{name}", response_model=ModelInfo)
async def model(request: Request, name: str) -> Response:
    """Its task, labels, concepts, global weights, metrics, capabilities and execution provider."""
    return as_json(worker_and_model(request, name)[1].info())


@router.get("/{name}/card", response_class=PlainTextResponse)
async def card(request: Request, name: str) -> Response:
    """The model card, in Markdown."""
    return PlainTextResponse(worker_and_model(request, name)[1].card())


@router.get("/{name}/sample", response_class=PngResponse)
async def sample(
    request: Request,
    name: str,
    label: str | None = None,
    size: Size = DEFAULT_SIDE,
    caption: Caption = True,
) -> Response:
    """A synthetic image. For one to send back, use `caption=false`."""
    worker, chosen = worker_and_model(request, name)
    png = await worker.draw(lambda: to_png(chosen.sample(label, size=size, caption=caption)))
    return PngResponse(png)


@router.get(
    "/{name}/concepts/{id}/traversal", response_model=Traversal, responses=pictures("png", "gif")
)
async def typical_traversal(
    request: Request,
    name: str,
    id: str,
    steps: Steps = DEFAULT_STEPS,
    format: Literal["png", "gif", "json"] = "png",
    size: Size = DEFAULT_SIDE,
    caption: Caption = True,
) -> Response:
    """The concept's sweep on the synthetic sample."""
    worker, chosen = worker_and_model(request, name)

    def work() -> Response:
        image = chosen.sample(size=size, caption=False)
        return as_format(
            chosen.traverse(image, id, steps=steps, size=size, caption=caption), format
        )

    return await worker.draw(work)


@router.get("/{name}/concepts/{id}/slots/{slot}", response_class=PngResponse)
async def prototype(
    request: Request,
    name: str,
    id: str,
    slot: int,
    size: Size = DEFAULT_SIDE,
    caption: Caption = True,
) -> Response:
    """The slot's prototype picture."""
    worker, chosen = worker_and_model(request, name)
    png = await worker.draw(lambda: to_png(chosen.prototype(id, slot, size=size, caption=caption)))
    return PngResponse(png)
