"""Searching, fetching from and sending to a DICOMweb server."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset
from requests.adapters import HTTPAdapter, Retry

from ..errors import NotFound, UnreadableImage
from ..limits import check_bytes
from . import UID_TAGS

_PAGE = 1000
_TIMEOUT = (10, 120)  # seconds to connect, and between bytes
_BUSY = (408, 429, 502, 503, 504)
_UID_KEYS = ("0020000D", "0020000E", "00080018")
# Any transfer syntax: the file as it is stored, so that it scores like its copy on disk.
_ACCEPT = 'multipart/related; type="application/dicom"; transfer-syntax=*'


class ServerUnusable(OSError):
    """No one file's fault: the server is away, or refuses us."""


class _RetryAdapter(HTTPAdapter):
    """Sends a request again while the server is busy, and gives each a time-out."""

    def __init__(self) -> None:
        retry = Retry(5, allowed_methods=None, status_forcelist=(*_BUSY, 500), backoff_factor=0.5)
        super().__init__(max_retries=retry.new(raise_on_status=False))

    def send(self, request: Any, **options: Any) -> requests.Response:  # type: ignore[override]
        return super().send(request, **{**options, "timeout": _TIMEOUT})


class DicomWebServer:
    def __init__(self, url: str, token: str | None) -> None:
        logging.getLogger("dicomweb_client").setLevel(logging.CRITICAL)
        self.url = url.rstrip("/")
        self.session = requests.Session()
        self.session.mount("http://", _RetryAdapter())
        self.session.mount("https://", _RetryAdapter())
        if token:
            self.session.headers["Authorization"] = f"Bearer {token}"
        # One piece for each upload, or it couldn't be sent again.
        self.client = DICOMwebClient(self.url, session=self.session, chunk_size=2**31)
        self.client.set_http_retry_params(retry=False)  # its own skips broken connections

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        """What isn't one file's fault stops the job."""
        try:
            yield
        except (requests.RequestException, ValueError) as error:
            response = getattr(error, "response", None)
            cause = f"doesn't answer as a DICOMweb server ({type(error).__name__})"
            if response is not None:
                cause = f"answered {response.status_code} {response.reason}"
                if response.status_code in (401, 403):
                    cause += ". Check the token"
            raise ServerUnusable(f"{self.url} {cause}.") from error

    def store(self, objects: list[Dataset]) -> bool:
        """Whether the server took them all."""
        with self._reaching():
            try:
                return not self.client.store_instances(objects).get("FailedSOPSequence")
            except requests.HTTPError as error:
                if error.response is None or error.response.status_code not in (400, 409):
                    raise
                return False

    def search(self, query: dict[str, str]) -> Iterator[list[str]]:
        """The study, series and instance UID of each match. A missing one is empty.

        Asks until a page is empty, for a server may give fewer than it was asked for.
        """
        offset = 0
        last_page = None
        with self._reaching():
            while page := self.client.search_for_instances(
                search_filters=query, fields=UID_TAGS, limit=_PAGE, offset=offset
            ):
                if page == last_page:
                    raise ServerUnusable(f"{self.url} ignores the offset, so it can't be paged.")
                offset += len(page)
                last_page = page
                for found in page:
                    yield [(found.get(key, {}).get("Value") or [""])[0] or "" for key in _UID_KEYS]

    def fetch(self, path: str) -> bytes:
        """The DICOM file at that path below the server's URL.

        It is streamed here, because the client would take in and parse a body of any size.
        """
        body = bytearray()
        headers = {"Accept": _ACCEPT}
        with (
            self._reaching(),
            self.session.get(f"{self.url}/{path}", headers=headers, stream=True) as reply,
        ):
            if reply.status_code in (404, 410):
                raise NotFound("The server no longer has it.")
            if reply.status_code in (400, 406, 500):
                raise UnreadableImage(f"The server can't deliver it: {reply.status_code}.")
            reply.raise_for_status()
            for piece in reply.iter_content(2**20):
                body += piece
                check_bytes(len(body))
        boundary = re.search(r'boundary="?([^";]+)', reply.headers.get("Content-Type", ""))
        if boundary is None:
            return bytes(body)
        part = body[: body.rfind(b"\r\n--" + boundary[1].encode())]
        return bytes(part.partition(b"\r\n\r\n")[2])
