"""uvicorn's fast HTTP parser, which here also limits headers and tells of a lost client."""

from collections.abc import Callable
from typing import Any

from uvicorn.protocols.http import auto
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ...limits import MAX_HEADER_BYTES
from ..middleware import WHEN_GONE


class _Bounded(HttpToolsProtocol):
    _unfinished = 0
    """Bytes since the parser last finished the headers or delivered some of a body."""

    keep_alive = 5

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.timeout_keep_alive = self.keep_alive
        self._when_gone: set[Callable[[], object]] = set()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for tell in self._when_gone:
            tell()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if not self.pipeline:  # a connection that isn't read is never seen to close
            self.flow.resume_reading()

    def data_received(self, data: bytes) -> None:
        self._unfinished += len(data)
        super().data_received(data)
        if self._unfinished > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are longer than {MAX_HEADER_BYTES} bytes.")

    def on_headers_complete(self) -> None:
        self._unfinished = 0
        self.scope[WHEN_GONE] = self._when_gone  # type: ignore[literal-required]
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unfinished = 0
        super().on_body(body)


def use_bounded_parser(keep_alive: int) -> None:
    """BentoML has no setting for either, and leaves the choice of parser to this variable."""
    _Bounded.keep_alive = keep_alive
    auto.AutoHTTPProtocol = _Bounded
