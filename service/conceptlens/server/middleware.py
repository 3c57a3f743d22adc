"""Around every route: a bound on the work in flight, the metrics, and errors as JSON."""

import logging
import time
import traceback

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..errors import ConceptLensError, Overloaded
from .metrics import Metrics
from .responses import as_failure

_MOST_IN_FLIGHT = 256  # uploads, for each worker
_DISCONNECTED = 499

_log = logging.getLogger("bentoml.conceptlens")


class _InternalError(ConceptLensError):
    code, status = "internal_error", 500


class Supervision:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics, self._in_flight = app, metrics, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, upload = time.perf_counter(), _DISCONNECTED, scope["method"] == "POST"

        async def sending(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
            await send(message)

        self._in_flight += upload
        try:
            if upload and self._in_flight > _MOST_IN_FLIGHT:
                raise Overloaded("The server is busy. Try again shortly.")
            await self._app(scope, receive, sending)
        except ClientDisconnect:
            await as_failure(ConceptLensError("The upload was cut short."))(scope, receive, send)
        except ConceptLensError as error:
            await as_failure(error)(scope, receive, sending)
        except Exception as error:
            # Where it happened, but not its message: that might quote the request.
            stack = "".join(traceback.format_tb(error.__traceback__))
            _log.error("Unexpected %s\n%s", type(error).__name__, stack)
            failure = _InternalError("The server failed. Its log says where.")
            await as_failure(failure)(scope, receive, sending)
        finally:
            self._in_flight -= upload
            route = getattr(scope.get("route"), "path", "unknown")
            self._metrics.requests.labels(route, scope.get("conceptlens.model", ""), status).inc()
            self._metrics.seconds.labels(route).observe(time.perf_counter() - started)
