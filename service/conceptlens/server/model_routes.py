"""Routes that describe the served models."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from ..choices import DEFAULT_SIDE, DEFAULT_STEPS
from ..render import samples
from ..render.examples import bundled_examples
from ..render.layout import to_png
from ..render.markdown import Element, parse_markdown
from ..render.traversal import Traversal, traverse
from ..runtime.results import ModelInfo
from .options import Caption, Size, Steps
from .responses import PngResponse, as_format, as_json, pictures
from .state import engine_and_model

router = APIRouter(prefix="/models")


class ModelList(BaseModel):
    models: list[ModelInfo]


@router.get("", response_model=ModelList)
async def models(request: Request) -> Response:
    """Every served model."""
    served = request.app.state.engine.models.values()
    return as_json(ModelList(models=[model.info() for model in served]))


@router.get("/{name}", response_model=ModelInfo)
async def model(request: Request, name: str) -> Response:
    """Its task, labels, concepts, global weights, metrics, capabilities and execution provider."""
    return as_json(engine_and_model(request, name)[1].info())


@router.get("/{name}/card", response_class=PlainTextResponse)
async def card(request: Request, name: str) -> Response:
    """The model card, in Markdown."""
    return PlainTextResponse(engine_and_model(request, name)[1].card())


@router.get("/{name}/card/elements", response_model=Element)
async def card_elements(request: Request, name: str) -> Response:
    """The model card as a tree of elements, in which links, images and HTML stay text."""
    engine, chosen = engine_and_model(request, name)
    return await engine.draw(lambda: as_json(parse_markdown(chosen.card())))


@router.get("/{name}/sample", response_class=PngResponse)
async def sample(
    request: Request,
    name: str,
    label: str | None = None,
    size: Size = DEFAULT_SIDE,
    caption: Caption = True,
) -> Response:
    """A synthetic image. For one to send back, use `caption=false`."""
    engine, chosen = engine_and_model(request, name)
    png = await engine.draw(lambda: to_png(samples.sample(chosen, label, size, caption)))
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
    """The concept's sweep on a synthetic image."""
    engine, chosen = engine_and_model(request, name)

    def work() -> Response:
        image = samples.sample_to_sweep(chosen, id, size)
        result = traverse(chosen, image, id, steps, "population", None, size, caption)
        return as_format(result, format)

    return await engine.draw(work)


@router.get("/{name}/concepts/{id}/examples", response_class=PngResponse)
async def examples(request: Request, name: str, id: str) -> Response:
    """The concept's real patches side by side, if the bundle was exported with them."""
    _, chosen = engine_and_model(request, name)
    return PngResponse(bundled_examples(chosen, id), headers={"Cache-Control": "no-store"})


@router.get("/{name}/concepts/{id}/prototype", response_class=PngResponse)
async def concept_prototype(
    request: Request, name: str, id: str, size: Size = DEFAULT_SIDE, caption: Caption = True
) -> Response:
    """A synthetic picture of what the concept means."""
    engine, chosen = engine_and_model(request, name)
    png = await engine.draw(lambda: to_png(samples.prototype(chosen, id, None, size, caption)))
    return PngResponse(png)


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
    engine, chosen = engine_and_model(request, name)
    png = await engine.draw(lambda: to_png(samples.prototype(chosen, id, slot, size, caption)))
    return PngResponse(png)
