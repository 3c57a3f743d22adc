"""Puts the routes together."""

import threading
import time
from http import HTTPStatus
from typing import TYPE_CHECKING

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from ..engine import Engine
from ..errors import ConceptLensError, InvalidRequest, MachineFault
from ..images import silence_decoders
from ..util.logs import log
from ..util.machine import usable_cores
from ..util.text import NOT_A_DEVICE
from ..version import __version__
from . import (
    case_routes,
    describing_routes,
    image_routes,
    inference_routes,
    model_routes,
    naming_routes,
    page_routes,
    preview_routes,
    version_routes,
)
from .access import NO_KEYS, Access, made_key, read_keys
from .canvases import RecentCanvases
from .catalogue import load_models
from .middleware import Supervision
from .options import refuse_unknown
from .responses import FAILURE, as_failure, bytes_first
from .settings import Settings
from .versions import Defaults

if TYPE_CHECKING:
    from ..cases.store import CaseStore

ROUTERS = (
    image_routes.router,
    model_routes.router,
    preview_routes.router,
    naming_routes.router,
    version_routes.router,
    case_routes.router,
    describing_routes.router,
    inference_routes.router,
)


async def _bad_option(request: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    problems = (f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors())
    return as_failure(InvalidRequest("; ".join(problems)), request.scope["path"])


async def _bad_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    code = HTTPStatus(error.status_code).name.lower()
    failure = ConceptLensError(f"{error.detail}. /docs.json lists the routes.")
    failure.code, failure.status = code, error.status_code
    response = as_failure(failure, request.scope["path"])
    response.headers.update(error.headers or {})
    return response


def _with_short_cut(app: FastAPI, supervision: Supervision) -> ASGIApp:
    """Calls `POST /predict` directly. FastAPI's way there is several layers of Python longer."""
    routes = (each for each in image_routes.router.routes if isinstance(each, APIRoute))
    route = next(each for each in routes if each.endpoint is image_routes.predict)

    @supervision.around
    async def predict(scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = app
        scope["route"] = route
        request = Request(scope, receive)
        await refuse_unknown(request)
        response = await image_routes.predict(request, request.query_params.get("model"))
        await response(scope, receive, send)

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        direct = scope["path"] == route.path and scope["method"] == "POST"
        direct = direct and b"case" not in scope["query_string"]
        await (predict if direct else app)(scope, receive, send)

    return dispatch


def _delete_old_cases(store: "CaseStore") -> None:
    from ..cases.deleting import delete_expired

    while True:
        try:
            delete_expired(store)
        except (MachineFault, OSError):
            log("error", "Old cases couldn't be deleted. It is tried again in an hour.")
        time.sleep(3600)


def _open_cases(settings: Settings, access: Access) -> "CaseStore | None":
    if not settings.cases:
        return None
    from ..cases.opening import open_store  # slow to import

    if not access.has_keys:
        log("error", NO_KEYS)  # `Access` refuses each request for them
    store = open_store(settings.cases, settings.database)
    threading.Thread(target=_delete_old_cases, args=[store], daemon=True).start()
    return store


def create_app(settings: Settings, further_routes: APIRouter, on_loopback: bool) -> ASGIApp:
    silence_decoders()
    app = FastAPI(
        title="ConceptLens",
        version=__version__,
        description=f"{NOT_A_DEVICE} Later releases add fields, so read them by name.",
        openapi_url="/docs.json",
        docs_url=None,  # FastAPI's pages load scripts from elsewhere
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        redirect_slashes=False,  # a redirect would lose a proxy's path prefix
        responses=dict.fromkeys(("4XX", 422, 503), FAILURE),
        exception_handlers={RequestValidationError: _bad_option, HTTPException: _bad_route},
    )
    access = Access(read_keys(settings.api_key_file), made_key())
    engine = Engine(load_models(settings, whole=False), cores=usable_cores() // settings.workers)
    app.state.access = access
    app.state.engine = engine
    app.state.cases = _open_cases(settings, access)
    app.state.canvases = RecentCanvases()
    app.state.defaults = Defaults(engine, settings)
    supervision = Supervision(engine.metrics, access)
    app.add_middleware(supervision.around)
    for router in (*ROUTERS, further_routes):
        app.include_router(router, dependencies=[Depends(refuse_unknown)])
    app.include_router(page_routes.router)

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        """Prometheus metrics, summed over the workers."""
        return Response(engine.metrics.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    spec = app.openapi()
    bytes_first(spec)
    spec["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    spec["security"] = [{"key": []}] if access.needs_key else [{}, {"key": []}]
    if not (access.needs_key or on_loopback):
        log("warning", "There are no API keys: anyone who reaches this address can use the models.")
    return _with_short_cut(app, supervision)
