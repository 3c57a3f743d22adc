"""The BentoML service. BentoML runs the workers; the routes are a mounted FastAPI app.

BentoML's own `@api` methods don't suit patient data: they fetch text in a file field as a URL,
copy uploads to temporary files, and fail a whole batch for one bad image.
"""

import os

import bentoml
from bentoml._internal.utils.analytics import usage_stats
from starlette.types import ASGIApp, Receive, Scope, Send

from ..settings import Settings

# `bentoml serve` has read this variable before it imports the service, and remembers the answer.
os.environ["BENTOML_DO_NOT_TRACK"] = "true"
usage_stats.do_not_track.cache_clear()

_settings = Settings.from_environment()


class _Mount:
    """Lets each worker build the app: the supervisor and `bentoml build` needn't load models."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.app(scope, receive, send)


_mount = _Mount()


@bentoml.asgi_app(_mount, path="/")
@bentoml.service(
    name="conceptlens",
    workers=_settings.workers,
    http={"host": "127.0.0.1"},
    traffic={"timeout": 300},
    metrics={"enabled": False},  # its own would add a label for every unknown URL
    logging={"access": {"enabled": False}},  # a URL may hold a file's name
    tracing={"excluded_urls": ".*"},
)
class ConceptLens:
    def __init__(self) -> None:
        from .app import create_app

        _mount.app = create_app(_settings)
