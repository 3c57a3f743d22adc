"""How a route finds this worker's engine and case store, and learns who is asking."""

from typing import TYPE_CHECKING

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from ..engine import Engine
from ..errors import InvalidRequest, NotFound
from ..runtime.model import Model
from .access import Caller, Role
from .uploads import read_body, read_image

if TYPE_CHECKING:
    from ..cases.store import CaseStore


def engine_and_model(
    request: Request, name: str | None, version: str | None = None
) -> tuple[Engine, Model]:
    """Without a `version`, it is the one in the query, or the default."""
    engine: Engine = request.app.state.engine
    model = engine.choose(name, version or request.query_params.get("version"))
    request.scope["conceptlens.model"] = model.id.name  # for the metrics and the log
    return engine, model


def need(request: Request, role: Role) -> Caller:
    caller: Caller = request.app.state.access.need(role, request.headers)
    return caller


def case_store(request: Request, role: Role = "review") -> "CaseStore":
    store: CaseStore | None = request.app.state.cases
    if store is None:
        raise NotFound("This server keeps no cases. Start it with --cases STORE.")
    need(request, role)
    return store


async def image_of(request: Request, case: int | None) -> bytes:
    """The upload, or that stored case's image."""
    if case is None:
        return await read_image(request)
    store = case_store(request)
    if await read_body(request):
        raise InvalidRequest("Give an upload or ?case=, not both.")
    return await run_in_threadpool(store.image, case)
