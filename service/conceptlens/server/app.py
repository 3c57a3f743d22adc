"""Puts the routes together."""

from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException

from .. import __version__
from ..bundle.card import NOT_A_DEVICE
from ..errors import InvalidRequest
from ..images import silence_decoders
from ..settings import Settings
from . import image_routes, model_routes, naming_routes, page_routes
from .middleware import Supervision
from .responses import Failure, as_failure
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


def create_app(settings: Settings) -> FastAPI:
    silence_decoders()
    app = FastAPI(
        title="ConceptLens",
        version=__version__,
        description=f"{NOT_A_DEVICE} Later releases add fields, so read them by name.",
        openapi_url="/docs.json",
        docs_url=None,  # FastAPI's pages load scripts from elsewhere
        redoc_url=None,
        responses={status: {"model": Failure} for status in ("4XX", 422, 503)},
        exception_handlers={RequestValidationError: _bad_option, HTTPException: _bad_route},
    )
    app.state.worker = worker = Worker(settings)
    app.add_middleware(Supervision, metrics=worker.metrics)
    app.include_router(image_routes.router)
    app.include_router(model_routes.router)
    app.include_router(naming_routes.router)
    app.include_router(page_routes.router)

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        """Prometheus metrics, summed over the workers."""
        return Response(worker.metrics.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app
