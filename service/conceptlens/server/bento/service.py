"""The BentoML service. BentoML runs the workers and answers health checks; the rest is our app.

BentoML's own `@api` methods don't suit patient data: they fetch text in a file field as a URL,
copy uploads to temporary files, and fail a whole batch for one bad image.
"""

import atexit
import gc
import os
import shutil
import sys
import threading
import time
import uuid

import bentoml
from bentoml._internal.utils.analytics import usage_stats
from starlette.types import ASGIApp, Receive, Scope, Send

from ...errors import ConceptLensError
from ...util.logs import log, take_over_logging
from ..settings import Settings
from .preflight import preflight
from .protocol import use_bounded_parser

# `bentoml serve` has read this variable before it imports the service, and remembers the answer.
os.environ["BENTOML_DO_NOT_TRACK"] = "true"
usage_stats.do_not_track.cache_clear()

_SUPERVISOR = os.getppid()
_SERVER_ID = "CONCEPTLENS_SERVER_ID"
_HEALTH = {"/livez", "/readyz", "/healthz"}

_settings = Settings.from_environment()
use_bounded_parser(_settings.keep_alive)


def _end_with(supervisor: int) -> None:
    """A worker that outlived a killed supervisor would hold the port against the next server."""
    while os.getppid() == supervisor:
        time.sleep(0.2)
    os._exit(1)


def _remove_meeting_folder(server: str) -> None:
    from ...engine.gpu_process import meeting_folder

    shutil.rmtree(meeting_folder(server), ignore_errors=True)


class _Routes:
    """Takes requests before BentoML's router, whose own pages and routes thus stay out of reach."""

    ours: ASGIApp
    """Each worker builds it: the supervisor and `bentoml build` needn't load models."""

    def __init__(self, app: ASGIApp) -> None:
        self._bentoml = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":  # from now on, skip its tracing and time-out too
            scope["app"].middleware_stack = self
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        if scope["type"] == "http" and scope["path"].startswith("//"):
            scope["path"] = scope["path"][1:]  # a proxy has cut off a prefix without its slash
        theirs = scope["type"] == "lifespan" or scope["path"] in _HEALTH
        await (self._bentoml if theirs else _Routes.ours)(scope, receive, send)


@bentoml.service(
    name="conceptlens",
    workers=_settings.workers,
    http={"host": os.environ.get("BENTOML_HOST") or "127.0.0.1"},
    metrics={"enabled": False},  # its own would add a label for every unknown URL
    logging={"access": {"enabled": False}},  # a URL may hold a file's name
)
class ConceptLens:
    @bentoml.on_deployment  # type: ignore[untyped-decorator]
    def try_out() -> None:
        take_over_logging()
        os.environ.pop("BENTOML_CONTAINERIZED", None)  # or a killed worker wouldn't come back
        # For the workers. NumPy's own pool is sized for the host, and its waiting threads spin.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        os.environ[_SERVER_ID] = server = uuid.uuid4().hex
        atexit.register(_remove_meeting_folder, server)
        try:
            for note in preflight():
                log("info", note)
        except ConceptLensError as error:
            sys.exit(f"error: {error}")

    def __init__(self) -> None:
        from ..app import create_app
        from .client_routes import router
        from .sockets import listens_on_loopback

        take_over_logging()
        threading.Thread(target=_end_with, args=[_SUPERVISOR], daemon=True).start()
        settings = _settings
        if settings.workers > 1:
            place = (os.environ[_SERVER_ID], (bentoml.server_context.worker_index or 1) - 1)
            settings = settings.model_copy(update={"shared_gpus": place})
        try:
            _Routes.ours = create_app(settings, router, listens_on_loopback())
        except ConceptLensError as error:
            log("error", str(error))
            raise
        gc.freeze()  # a collection needn't look through the libraries' objects
        sys.setswitchinterval(0.001)  # a drawing thread hands over to a prediction this soon


ConceptLens.add_asgi_middleware(_Routes)  # type: ignore[attr-defined]
