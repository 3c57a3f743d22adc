"""The routes that write: names and notes for concepts and slots."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from ..concepts.names import Annotation
from ..errors import Forbidden
from .options import IfMatch, Version
from .responses import as_json, json_body
from .state import engine_and_model, need
from .uploads import read_json

router = APIRouter(prefix="/models/{name}/concepts/{id}")

_BODY = json_body(Annotation)


def _is_in_a_bento(bundle: Path | None) -> bool:
    return bundle is not None and any((each / "bento.yaml").is_file() for each in bundle.parents)


async def _change(
    request: Request, name: str, concept: str, slot: int | None, etag: str | None
) -> Response:
    need(request, "review")
    _, model = engine_and_model(request, name)
    if not model.names.elsewhere and _is_in_a_bento(model.folder):
        raise Forbidden(
            "A name that is saved inside a Bento is lost with it. Give the server a folder that"
            " lasts, with CONCEPTLENS_ANNOTATIONS."
        )
    given = await read_json(request, Annotation)
    changes = given.model_dump(exclude_unset=True)
    try:
        new = await run_in_threadpool(model.names.change, concept, changes, slot, etag)
    except OSError as error:
        advice = "Start the server with --annotations DIR."
        raise Forbidden(f"The names can't be saved ({error.strerror}). {advice}") from error
    response = as_json(new)
    response.headers["ETag"] = new.etag()
    return response


@router.patch("", response_model=Annotation, openapi_extra=_BODY)
async def name_concept(
    request: Request, name: str, id: str, version: Version = None, if_match: IfMatch = None
) -> Response:
    """Sets the concept's name or note. `null` removes one."""
    return await _change(request, name, id, None, if_match)


@router.patch("/slots/{slot}", response_model=Annotation, openapi_extra=_BODY)
async def name_slot(
    request: Request,
    name: str,
    id: str,
    slot: int,
    version: Version = None,
    if_match: IfMatch = None,
) -> Response:
    """Sets the slot's name or note. `null` removes one."""
    return await _change(request, name, id, slot, if_match)
