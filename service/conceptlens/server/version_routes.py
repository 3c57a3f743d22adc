"""Routes that list a model's versions, and change its default."""

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from ..util.schema import Strict
from .responses import as_json, json_body
from .state import engine_and_model, need
from .uploads import read_json

router = APIRouter(prefix="/models/{name}")


class Versions(BaseModel):
    default: str
    versions: list[str]


class NewDefault(Strict):
    version: str = Field(pattern=r"^[0-9a-f]{8}$")


@router.get("/versions", response_model=Versions)
async def versions(request: Request, name: str) -> Response:
    """Those that are loaded."""
    engine, default = engine_and_model(request, name)
    return as_json(Versions(default=default.id.version, versions=list(engine.versions[name])))


@router.put("/default", response_model=Versions, openapi_extra=json_body(NewDefault))
async def set_default(request: Request, name: str) -> Response:
    """To a loaded version, or one that has since replaced a served folder. For the role admin."""
    need(request, "admin")
    engine_and_model(request, name)
    wanted = await read_json(request, NewDefault)
    await run_in_threadpool(request.app.state.defaults.change, name, wanted.version)
    return await versions(request, name)
