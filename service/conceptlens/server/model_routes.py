"""Routes that describe the served models."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from ..bundle.store import shipped
from ..choices import DEFAULT_SIDE, DEFAULT_STEPS
from ..drawing.layout import to_png
from ..explain import samples
from ..explain.examples import bundled_examples
from ..explain.traversal import Traversal, traverse
from ..reports.card import with_current_names
from ..reports.markdown import Element, parse_markdown
from ..runtime.results import ModelInfo
from .options import Caption, Size, Steps, Version
from .responses import PngResponse, as_format, as_json, pictures
from .state import engine_and_model, need

router = APIRouter(prefix="/models")

_PICTURE = pictures("png", by_default=True)


class Origin(BaseModel):
    bundle: str = Field(description="Its folder, or a shipped model's name.")
    annotations: str | None = Field(description="The server's --annotations.")


class ModelList(BaseModel):
    models: list[ModelInfo]


@router.get("", response_model=ModelList)
async def models(request: Request) -> Response:
    """Every served model, in its default version."""
    served = list(request.app.state.engine.defaults.values())
    described = await run_in_threadpool(lambda: [model.info() for model in served])
    return as_json(ModelList(models=described))


@router.get("/{name}", response_model=ModelInfo)
async def model(request: Request, name: str, version: Version = None) -> Response:
    """Its task, labels, concepts, global weights, metrics, capabilities and execution provider."""
    _, chosen = engine_and_model(request, name)
    return as_json(await run_in_threadpool(chosen.info))  # the first call scores the samples


@router.get("/{name}/card", response_class=PlainTextResponse)
async def card(request: Request, name: str, version: Version = None) -> Response:
    """The model card, in Markdown."""
    return PlainTextResponse(engine_and_model(request, name)[1].card())


@router.get("/{name}/card/elements", response_model=Element)
async def card_elements(request: Request, name: str, version: Version = None) -> Response:
    """The model card as a tree of elements, in which links, images and HTML stay text.

    Its concepts have their present names.
    """
    engine, chosen = engine_and_model(request, name)

    def work() -> Response:
        current = with_current_names(chosen.card(), chosen.bundle, chosen.names.read())
        return as_json(parse_markdown(current))

    return await engine.draw(work)


@router.get("/{name}/origin", response_model=Origin)
async def origin(request: Request, name: str, version: Version = None) -> Response:
    """Where the model lies on the server, for `conceptlens revise`. It needs the role review."""
    need(request, "review")
    _, chosen = engine_and_model(request, name)
    is_shipped = shipped().get(name) == chosen.folder
    names = chosen.names.elsewhere
    bundle = name if is_shipped else str(chosen.folder)
    return as_json(Origin(bundle=bundle, annotations=str(names) if names else None))


@router.get("/{name}/sample", response_class=PngResponse, responses=_PICTURE)
async def sample(
    request: Request,
    name: str,
    label: str | None = None,
    size: Size = DEFAULT_SIDE,
    caption: Caption = True,
    version: Version = None,
) -> Response:
    """A synthetic image. For one to send back, use `caption=false`."""
    engine, chosen = engine_and_model(request, name)
    png = await engine.draw(lambda: to_png(samples.sample(chosen, label, size, caption)))
    return PngResponse(png)


@router.get(
    "/{name}/concepts/{id}/traversal",
    response_model=Traversal,
    responses=pictures("png", "gif", by_default=True),
)
async def typical_traversal(
    request: Request,
    name: str,
    id: str,
    steps: Steps = DEFAULT_STEPS,
    format: Literal["png", "gif", "json"] = "png",
    size: Size = DEFAULT_SIDE,
    caption: Caption = True,
    version: Version = None,
) -> Response:
    """The concept's sweep on a synthetic image."""
    engine, chosen = engine_and_model(request, name)

    def work() -> Response:
        image = samples.sample_to_sweep(chosen, id, size)
        result = traverse(chosen, image, id, steps, "population", None, size, caption)
        return as_format(result, format)

    return await engine.draw(work)


@router.get("/{name}/concepts/{id}/examples", response_class=PngResponse, responses=_PICTURE)
async def examples(request: Request, name: str, id: str, version: Version = None) -> Response:
    """The concept's real patches side by side, if the bundle was exported with them.

    They are patients' pixels, so they need the role review.
    """
    need(request, "review")
    _, chosen = engine_and_model(request, name)
    return PngResponse(bundled_examples(chosen, id), headers={"Cache-Control": "no-store"})


@router.get("/{name}/concepts/{id}/prototype", response_class=PngResponse, responses=_PICTURE)
async def concept_prototype(
    request: Request,
    name: str,
    id: str,
    size: Size = DEFAULT_SIDE,
    caption: Caption = True,
    version: Version = None,
) -> Response:
    """A synthetic picture of what the concept means."""
    engine, chosen = engine_and_model(request, name)
    png = await engine.draw(lambda: to_png(samples.prototype(chosen, id, None, size, caption)))
    return PngResponse(png)


@router.get("/{name}/concepts/{id}/slots/{slot}", response_class=PngResponse, responses=_PICTURE)
async def prototype(
    request: Request,
    name: str,
    id: str,
    slot: int,
    size: Size = DEFAULT_SIDE,
    caption: Caption = True,
    version: Version = None,
) -> Response:
    """The slot's prototype picture."""
    engine, chosen = engine_and_model(request, name)
    png = await engine.draw(lambda: to_png(samples.prototype(chosen, id, slot, size, caption)))
    return PngResponse(png)
