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
from .credentials import Credentials, Tls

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
_SOP_INSTANCE = "00080018"
_ALREADY_STORED = 45070  # Azure's


def value_of(match: Match, tag: str) -> Any:
    return (match.get(tag, {}).get("Value") or [None])[0]


def _listed_as_stored(reply: requests.Response) -> set[str]:
    """Return the UIDs that a STOW-RS answer lists as stored, or as there already."""
    try:
        answer = reply.json()
        if not answer.keys() & {_STORED, _FAILED}:
            raise ValueError
    except (ValueError, AttributeError):
        if reply.status_code == 409:  # a conflict may be explained in any form
            return set()
        raise
    listed = answer.get(_STORED, {}).get("Value", [])
    for failure in answer.get(_FAILED, {}).get("Value", []):
        if value_of(failure, _REASON) == _ALREADY_STORED:
            listed.append(failure)
    return {value_of(each, _INSTANCE) for each in listed}


class _RetryAdapter(HTTPAdapter):
    """Sends a request again while the server is busy, and gives each its time-out and its TLS."""

    def __init__(self, tls: Tls) -> None:
        retry = Retry(
            5, other=0, allowed_methods=None, status_forcelist=(*_BUSY, 500), backoff_factor=0.5
        )
        super().__init__(max_retries=retry.new(raise_on_status=False))
        # Set on the session, the authority would lose to REQUESTS_CA_BUNDLE.
        self._options: dict[str, Any] = {"timeout": _TIMEOUT}
        if tls.authority:
            self._options["verify"] = tls.authority
        if tls.certificate:
            self._options["cert"] = (tls.certificate, tls.key) if tls.key else tls.certificate

    def send(self, request: Any, **options: Any) -> requests.Response:  # type: ignore[override]
        return super().send(request, **options | self._options)


class DicomWebServer:
    def __init__(self, url: str, credentials: Credentials | None, tls: Tls) -> None:
        tls.context(listening=False)  # files that can't be used are refused now
        self.url = url.rstrip("/")
        self._session = requests.Session()
        self._session.mount("http://", _RetryAdapter(tls))
        self._session.mount("https://", _RetryAdapter(tls))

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
            if isinstance(error, requests.exceptions.SSLError):
                detail = re.search(r"\[SSL[^]]*\] ([^(]+)", str(error))
                why = detail[1].strip() if detail else "no handshake"
                cause = (
                    f"can't be reached over TLS ({why})."
                    " Check the certificates: --ssl-cafile, --ssl-certfile and --ssl-keyfile"
                )
            elif response is not None:
                cause = f"answered {response.status_code} {response.reason}"
                if response.status_code in (401, 403):
                    cause += ". Check the token"
            raise ServerUnusable(f"{self.url} {cause}.") from error

    def store(self, results: Sequence[Dataset]) -> list[str | None]:
        """A result counts as stored only if the server lists it. A status alone proves nothing."""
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
            if reply.status_code in (400, 413) and len(results) > 1:  # one of them may be the cause
                middle = len(results) // 2
                return self.store(results[:middle]) + self.store(results[middle:])
            refusal = (
                f"{self.url} answered {reply.status_code} {reply.reason}, and didn't store it."
            )
            if reply.status_code in (400, 413):
                return [refusal]
            if reply.status_code != 409:
                reply.raise_for_status()
            stored = _listed_as_stored(reply)
        return [
            None if each.SOPInstanceUID in stored or self._has(each) else refusal
            for each in results
        ]

    def _has(self, result: Dataset) -> bool:
        """Search for a result that wasn't stored, which some servers say of one that they have."""
        path = f"studies/{result.StudyInstanceUID}/instances"
        try:
            with self._reaching():
                found = self._page(path, {"SOPInstanceUID": result.SOPInstanceUID})
        except ServerUnusable:  # its token may allow storing alone
            return False
        return any(value_of(match, _SOP_INSTANCE) == result.SOPInstanceUID for match in found)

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
