"""Puts the routes together."""

from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from .. import __version__
from ..bundle.card import NOT_A_DEVICE
from ..errors import InvalidRequest
from ..images import silence_decoders
from ..settings import Settings
from . import image_routes, model_routes, naming_routes, page_routes
from .access import Access, listens_on_loopback, read_keys
from .logs import log
from .middleware import Supervision
from .responses import FAILURE, as_failure
from .worker import Worker


async def _bad_option(request: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    problems = (f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors())
    return as_failure(InvalidRequest("; ".join(problems)))


async def _bad_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    code = HTTPStatus(error.status_code).name.lower()
    body = {"error": {"code": code, "message": f"{error.detail}. /docs.json lists the routes."}}
    return JSONResponse(body, error.status_code, error.headers)


class _ShortCut:
    """Calls `POST /predict` directly. FastAPI's way there would add a tenth to its time."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        routes = (each for each in image_routes.router.routes if isinstance(each, APIRoute))
        self._route = next(each for each in routes if each.endpoint is image_routes.predict)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] != self._route.path or scope["method"] != "POST":
            return await self._app(scope, receive, send)
        scope["route"], request = self._route, Request(scope, receive)
        response = await image_routes.predict(request, request.query_params.get("model"))
        await response(scope, receive, send)


def create_app(settings: Settings) -> FastAPI:
    silence_decoders()
    app = FastAPI(
        title="ConceptLens",
        version=__version__,
        description=f"{NOT_A_DEVICE} Later releases add fields, so read them by name.",
        openapi_url="/docs.json",
        docs_url=None,  # FastAPI's pages load scripts from elsewhere
        redoc_url=None,
        redirect_slashes=False,  # a redirect would lose a proxy's path prefix
        responses=dict.fromkeys(("4XX", 422, 503), FAILURE),
        exception_handlers={RequestValidationError: _bad_option, HTTPException: _bad_route},
    )
    app.state.access = access = Access(read_keys(settings.api_key_file), listens_on_loopback())
    app.state.worker = worker = Worker(settings)
    app.add_middleware(_ShortCut)
    app.add_middleware(Supervision, metrics=worker.metrics, access=access)
    for routes in (image_routes, model_routes, naming_routes, page_routes):
        app.include_router(routes.router)

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        """Prometheus metrics, summed over the workers."""
        return Response(worker.metrics.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    if access.needs_key:
        spec = app.openapi()
        spec["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        spec["security"] = [{"key": []}]
    elif not access.on_loopback:
        log("warning", "There are no API keys: anyone who reaches this address can use the models.")
    return app
