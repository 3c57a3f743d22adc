"""Around every route: the key, bounds on uploads, errors as JSON, metrics and the log."""

import asyncio
from functools import partial
from time import perf_counter

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..engine.metrics import Metrics
from ..errors import ConceptLensError, MachineFault, Overloaded
from ..limits import LEAST_UPLOAD_RATE, MAX_HELD_BYTES, MAX_UPLOADS, STALL_SECONDS
from ..util.logs import describe_failure, log, request_id
from ..util.machine import in_words
from .access import Access
from .responses import as_failure

WHEN_GONE = "conceptlens.when_gone"
"""In a request's scope: the functions that the HTTP server calls when the client has gone."""

_BUSY = "The server is busy. Try again shortly."
_GRACE = 2  # seconds for which a new upload keeps its place, however slow it is
_METHODS = {"GET", "HEAD", "POST", "PATCH", "PUT", "DELETE", "OPTIONS"}


class _InternalError(ConceptLensError):
    code, status = "internal_error", 500


class _Stalled(ConceptLensError):
    code, status = "upload_stalled", 408


class _Disconnected(ConceptLensError):
    code, status = "disconnected", 499


def _needs_no_key(scope: Scope) -> bool:
    """These hold no data. A browser needs the page before it can be given a key."""
    path: str = scope["path"]
    return scope["method"] in ("GET", "HEAD") and (
        path == "/" or path.startswith(("/page/", "/v2/health/"))
    )


class Supervision:
    def __init__(self, metrics: Metrics, access: Access) -> None:
        self._metrics = metrics
        self._access = access
        self._uploads = 0
        self._held = 0
        """The bytes of all unanswered uploads."""
        self._waiting: dict[asyncio.Timeout, float] = {}
        """The uploads that wait for more of their body, each with the time when that is due."""

    def _drop_slowest(self) -> bool:
        """Frees the place of an upload that has fallen behind the least rate, if there is one."""
        slowest = min(self._waiting, key=self._waiting.__getitem__, default=None)
        if slowest is None or self._waiting[slowest] - STALL_SECONDS + _GRACE > perf_counter():
            return False
        del self._waiting[slowest]
        if not slowest.expired():
            slowest.reschedule(0)
        return True

    def around(self, app: ASGIApp) -> ASGIApp:
        return partial(self._supervise, app)

    async def _supervise(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        started = perf_counter()
        headers = Headers(scope=scope)
        id = request_id(headers.get("x-request-id", ""))
        upload = scope["method"] in ("POST", "PATCH", "PUT")
        status = 0
        held = 0
        failure: dict[str, str] = {}

        async def receiving() -> Message:
            nonlocal held
            if not upload:
                return await receive()
            # Each byte buys a little time. So an upload can neither stall nor trickle for ever.
            due = started + STALL_SECONDS + held / LEAST_UPLOAD_RATE
            try:
                async with asyncio.timeout(min(STALL_SECONDS, due - perf_counter())) as wait:
                    self._waiting[wait] = due
                    try:
                        message = await receive()
                    finally:
                        self._waiting.pop(wait, None)
            except TimeoutError:
                raise _Stalled("The upload stalled, or came too slowly.") from None
            size = len(message.get("body", b""))
            held += size
            self._held += size
            if self._held > MAX_HELD_BYTES:
                raise Overloaded(_BUSY)
            return message

        async def sending(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                added = [(b"x-content-type-options", b"nosniff"), (b"x-request-id", id.encode())]
                if upload or scope["path"].startswith("/cases"):
                    added.append((b"cache-control", b"no-store"))
                message["headers"] = [*message["headers"], *added]
            await send(message)

        task = asyncio.current_task()
        assert task is not None
        when_gone = scope.get(WHEN_GONE, set())
        if scope["method"] in ("GET", "POST"):  # a change that has begun is carried through
            when_gone.add(task.cancel)
        self._uploads += upload
        try:
            if self._access.needs_key and not _needs_no_key(scope):
                self._access.check_key(headers)
            if upload and self._uploads > MAX_UPLOADS and not self._drop_slowest():
                raise Overloaded(_BUSY)
            await app(scope, receiving, sending)
        except asyncio.CancelledError:  # the client has gone; uvicorn would log it as a fault
            status, failure = status or _Disconnected.status, {"error": _Disconnected.code}
        except Exception as error:
            known = _as_known(error)
            failure = {"error": known.code}
            if known.status == 500:
                failure |= describe_failure(error)
            if not status:
                await as_failure(known, scope["path"])(scope, receive, sending)
            del known  # or this frame and the error would keep each other, and the upload, alive
        finally:
            when_gone.discard(task.cancel)
            self._uploads -= upload
            self._held -= held
            self._report(scope, id, status, perf_counter() - started, failure)

    def _report(
        self, scope: Scope, id: str, status: int, seconds: float, failure: dict[str, str]
    ) -> None:
        route = getattr(scope.get("route"), "path", "unknown")
        model = scope.get("conceptlens.model", "")
        self._metrics.requests(route, model, status).inc()
        self._metrics.seconds(route).observe(seconds)
        log(
            "error" if "exception" in failure else "info",
            "request",
            request_id=id,
            method=scope["method"] if scope["method"] in _METHODS else "other",
            route=route,
            model=model,
            status=status,
            ms=round(seconds * 1000, 1),
            **failure,
        )


def _as_known(error: Exception) -> ConceptLensError:
    if isinstance(error, ConceptLensError):
        return error
    if isinstance(error, MemoryError):
        return MachineFault(in_words(error))
    if isinstance(error, ClientDisconnect):
        return _Disconnected("The upload was cut short.")
    return _InternalError("The server failed. Its log says where, under this request's id.")
