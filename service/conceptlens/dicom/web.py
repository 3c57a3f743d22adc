"""Searching, fetching from and sending to a DICOMweb server."""

import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from email.message import Message
from typing import Any

import requests
from pydicom import Dataset
from requests.adapters import HTTPAdapter, Retry

from ..errors import NotFound, UnreadableImage
from ..limits import check_bytes
from . import ServerUnusable, as_file
from .credentials import Credentials

Match = dict[str, Any]
"""One result of a search, in DICOM's JSON."""

_PAGE = 200  # Azure allows no more
_TIMEOUT = (10, 120)  # seconds to connect, and between bytes
_BUSY = (408, 429, 502, 503, 504)
_JSON = "application/dicom+json"
# Any transfer syntax: the file as it is stored, so that it scores like its copy on disk.
_ACCEPT = 'multipart/related; type="application/dicom"; transfer-syntax=*'
_HARMLESS_WARNING = re.compile(r"additional results|more results|exceed|fuzzy", re.IGNORECASE)
_STORED, _FAILED, _INSTANCE, _REASON = "00081199", "00081198", "00081155", "00081197"
_ALREADY_STORED = 45070  # Azure's


def value_of(match: Match, tag: str) -> Any:
    return (match.get(tag, {}).get("Value") or [None])[0]


class _RetryAdapter(HTTPAdapter):
    """Sends a request again while the server is busy, and gives each a time-out."""

    def __init__(self) -> None:
        retry = Retry(5, allowed_methods=None, status_forcelist=(*_BUSY, 500), backoff_factor=0.5)
        super().__init__(max_retries=retry.new(raise_on_status=False))

    def send(self, request: Any, **options: Any) -> requests.Response:  # type: ignore[override]
        return super().send(request, **{**options, "timeout": _TIMEOUT})


class DicomWebServer:
    def __init__(self, url: str, credentials: Credentials | None) -> None:
        self.url = url.rstrip("/")
        self._session = requests.Session()
        self._session.mount("http://", _RetryAdapter())
        self._session.mount("https://", _RetryAdapter())

        def authorise(request: requests.PreparedRequest) -> requests.PreparedRequest:
            assert credentials is not None
            request.headers["Authorization"] = credentials.header()
            return request

        if credentials:
            self._session.auth = authorise

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        """What isn't one file's fault stops the job."""
        try:
            yield
        except (requests.RequestException, ValueError, TypeError, AttributeError) as error:
            response = getattr(error, "response", None)
            cause = f"doesn't answer as a DICOMweb server ({type(error).__name__})"
            if response is not None:
                cause = f"answered {response.status_code} {response.reason}"
                if response.status_code in (401, 403):
                    cause += ". Check the token"
            raise ServerUnusable(f"{self.url} {cause}.") from error

    def store(self, results: Sequence[Dataset]) -> list[bool]:
        """For each, whether the server lists it as stored. A status alone proves nothing."""
        boundary = uuid.uuid4().hex
        start = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        body = b"".join(start + as_file(each) + b"\r\n" for each in results)
        kind = f'multipart/related; type="application/dicom"; boundary={boundary}'
        with self._reaching():
            reply = self._session.post(
                f"{self.url}/studies",
                body + f"--{boundary}--".encode(),
                headers={"Content-Type": kind, "Accept": _JSON},
            )
            if reply.status_code == 400:
                return [False] * len(results)
            if reply.status_code != 409:
                reply.raise_for_status()
            answer = reply.json()
            if not answer.keys() & {_STORED, _FAILED}:
                raise ValueError
            listed = answer.get(_STORED, {}).get("Value", [])
            for failure in answer.get(_FAILED, {}).get("Value", []):
                if value_of(failure, _REASON) == _ALREADY_STORED:
                    listed.append(failure)
            stored = {value_of(each, _INSTANCE) for each in listed}
        return [each.SOPInstanceUID in stored for each in results]

    def search(self, path: str, query: Mapping[str, str], fields: Sequence[str]) -> Iterator[Match]:
        """Asks until a page is empty, for a server may give fewer than it was asked for."""
        offset = 0
        last_page = None
        with self._reaching():
            while page := self._page(path, {**query, "includefield": fields, "offset": offset}):
                if page == last_page:
                    raise ServerUnusable(f"{self.url} ignores the offset, so it can't be paged.")
                offset += len(page)
                last_page = page
                yield from page

    def _page(self, path: str, parameters: dict[str, Any]) -> list[Match]:
        url = f"{self.url}/{path}"
        reply = self._session.get(
            url, params=parameters | {"limit": _PAGE}, headers={"Accept": _JSON}
        )
        reply.raise_for_status()
        for warning in re.split(r",\s*(?=\d{3} )", reply.headers.get("Warning", "")):
            if warning and not _HARMLESS_WARNING.search(warning):
                raise ServerUnusable(f"{self.url} didn't search as it was asked to: {warning}")
        return [] if reply.status_code == 204 else [dict(each) for each in reply.json()]

    def fetch(self, path: str) -> bytes:
        """The DICOM file at that path below the server's URL. It is streamed, to bound its size."""
        body = bytearray()
        headers = {"Accept": _ACCEPT}
        with (
            self._reaching(),
            self._session.get(f"{self.url}/{path}", headers=headers, stream=True) as reply,
        ):
            if reply.status_code in (404, 410):
                raise NotFound("The server no longer has it.")
            if reply.status_code == 403:  # many in a row stop the job, as for a lost folder
                raise NotFound("The server doesn't let us have it. Check the token's rights.")
            if reply.status_code in (400, 406, 500):
                raise UnreadableImage(f"The server can't deliver it: {reply.status_code}.")
            reply.raise_for_status()
            for piece in reply.iter_content(2**20):
                body += piece
                check_bytes(len(body))
        described = Message()
        described["Content-Type"] = reply.headers.get("Content-Type", "")
        if described.get_content_type() == "text/html":
            raise ServerUnusable(f"{self.url} sends a web page for an image. Check the token.")
        if not (boundary := described.get_boundary()):
            return bytes(body)
        part = body[: body.rfind(b"\r\n--" + boundary.encode())]
        return bytes(part.partition(b"\r\n\r\n")[2])
