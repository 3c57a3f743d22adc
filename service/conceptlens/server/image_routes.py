"""Routes that take an image."""

import asyncio
from collections.abc import Callable
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from ..choices import DEFAULT_MARGIN, DEFAULT_SIDE, DEFAULT_STEPS, Span, View
from ..errors import ConceptLensError
from ..explain import evidence, traversal, whatif
from ..explain.evidence import EvidenceMap
from ..explain.settings import parse_values
from ..explain.traversal import Traversal
from ..explain.whatif import Counterfactual, Intervention
from ..limits import LEAST_MARGIN, MAX_MARGIN
from ..runtime.model import Model
from ..runtime.results import Prediction
from .options import Caption, ModelName, OptionalSize, Size, Steps, StoredCase, Version
from .responses import Failure, as_format, as_json, image_body, pictures
from .state import engine_and_model, image_of
from .uploads import read_images

router = APIRouter()

_AT_ONCE = 32

WithPicture = Annotated[bool, Query(description="In JSON, also the changed image, as `image_png`.")]


class BatchResult(BaseModel):
    results: list[Prediction | Failure]


@router.post("/predict", response_model=Prediction, openapi_extra=image_body())
async def predict(
    request: Request, model: ModelName = None, version: Version = None, case: StoredCase = None
) -> Response:
    """The prediction, with each concept's activation and its exact contribution to each label."""
    engine, chosen = engine_and_model(request, model)
    return as_json(await engine.predict(chosen, await image_of(request, case)))


@router.post("/predict/batch", response_model=BatchResult, openapi_extra=image_body(several=True))
async def predict_batch(
    request: Request, model: ModelName = None, version: Version = None
) -> Response:
    """For each `image` part in order, a prediction or an error."""
    engine, chosen = engine_and_model(request, model)

    async def answer(image: bytes) -> Prediction | Failure:
        try:
            return await engine.predict(chosen, image)
        except ConceptLensError as error:
            return Failure.model_validate(error.body())

    # A few at a time, so that single images get their turn in between.
    images = await read_images(request)
    results = []
    for start in range(0, len(images), _AT_ONCE):
        results += await asyncio.gather(*map(answer, images[start : start + _AT_ONCE]))
    return as_json(BatchResult(results=results))


async def _draw(
    request: Request,
    name: str | None,
    case: int | None,
    format: str,
    work: Callable[[Model, bytes], BaseModel],
) -> Response:
    engine, model = engine_and_model(request, name)
    image = await image_of(request, case)
    return await engine.draw(lambda: as_format(work(model, image), format))


@router.post(
    "/traverse",
    response_model=Traversal,
    responses=pictures("png", "gif", by_default=True),
    openapi_extra=image_body(),
)
async def traverse(
    request: Request,
    model: ModelName = None,
    version: Version = None,
    case: StoredCase = None,
    concept: Annotated[
        str | None, Query(description="A concept (c0), a style latent (s0), or `style` for those.")
    ] = None,
    steps: Steps = DEFAULT_STEPS,
    format: Literal["png", "gif", "json"] = "png",
    span: Span = "population",
    view: View | None = None,
    size: OptionalSize = None,
    caption: Caption = True,
) -> Response:
    """The image with one concept swept, or each in turn."""

    def work(chosen: Model, image: bytes) -> Traversal:
        return traversal.traverse(chosen, image, concept, steps, span, view, size, caption)

    return await _draw(request, model, case, format, work)


@router.post(
    "/locate",
    response_model=EvidenceMap,
    responses=pictures("png", by_default=True),
    openapi_extra=image_body(),
)
async def locate(
    request: Request,
    model: ModelName = None,
    version: Version = None,
    case: StoredCase = None,
    concept: str | None = None,
    label: str | None = None,
    format: Literal["png", "json"] = "png",
    size: Size = DEFAULT_SIDE,
    caption: Caption = True,
    split: Annotated[bool, Query(description="In JSON, also each concept's own map.")] = False,
) -> Response:
    """The exact split over the image of an activation, or of a logit (by default the top one)."""

    def work(chosen: Model, image: bytes) -> EvidenceMap:
        return evidence.locate(chosen, image, concept, label, size, caption, split)

    return await _draw(request, model, case, format, work)


@router.post(
    "/intervene", response_model=Intervention, responses=pictures("png"), openapi_extra=image_body()
)
async def intervene(
    request: Request,
    values: Annotated[str, Query(alias="set", examples=["c0:1.5,c3:-2", "Shape:oval"])],
    model: ModelName = None,
    version: Version = None,
    case: StoredCase = None,
    format: Literal["json", "png"] = "json",
    size: Size = DEFAULT_SIDE,
    caption: Caption = True,
    picture: WithPicture = False,
    propagate: Annotated[
        bool, Query(description="Let related supervised concepts follow the corrected ones.")
    ] = False,
) -> Response:
    """The prediction, or the picture, with those concepts set."""
    texts = request.query_params.getlist("set")  # it may be repeated
    parsed = parse_values(engine_and_model(request, model)[1], texts)

    def work(chosen: Model, image: bytes) -> Intervention:
        canvas = request.app.state.canvases.get(chosen, image, size)
        result = whatif.intervene(chosen, canvas, parsed, size, caption, propagate)
        return result._with_png() if picture else result

    return await _draw(request, model, case, format, work)


@router.post(
    "/counterfactual",
    response_model=Counterfactual,
    responses=pictures("png"),
    openapi_extra=image_body(),
)
async def counterfactual(
    request: Request,
    label: str,
    model: ModelName = None,
    version: Version = None,
    case: StoredCase = None,
    present: bool = True,
    format: Literal["json", "png"] = "json",
    size: Size = DEFAULT_SIDE,
    caption: Caption = True,
    picture: WithPicture = False,
    margin: Annotated[
        float, Query(ge=LEAST_MARGIN, le=MAX_MARGIN, description="In logits, beyond the decision.")
    ] = DEFAULT_MARGIN,
) -> Response:
    """The least change of concepts that gives the label, or with `present=false` removes it."""

    def work(chosen: Model, image: bytes) -> Counterfactual:
        chosen.classifier.index(label)  # refused before the image is read
        canvas = request.app.state.canvases.get(chosen, image, size)
        result = whatif.counterfactual(chosen, canvas, label, present, size, caption, margin)
        return result._with_png() if picture else result

    return await _draw(request, model, case, format, work)
