"""The review page's own files. They hold no data, and the page uses only the public routes."""

import base64
import hashlib
from pathlib import Path

from fastapi import APIRouter, Request, Response

from ..errors import NotFound

router = APIRouter()

_FOLDER = Path(__file__).with_name("page")
# Not from `mimetypes`: some systems call a script text/plain, and browsers then refuse it.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_FILES = {
    file.relative_to(_FOLDER).as_posix(): file.read_bytes()
    for file in _FOLDER.rglob("*")
    if file.suffix in _TYPES
}
# The one inline script adds a missing final slash, without which no other file would be found.
_INLINE = _FILES["index.html"].partition(b"<script>")[2].partition(b"</script>")[0]
_POLICY = (
    "default-src 'none';"
    f" script-src 'self' 'sha256-{base64.b64encode(hashlib.sha256(_INLINE).digest()).decode()}';"
    " style-src 'self'; img-src 'self' data:;"
    " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'"
)


def _file(request: Request, name: str) -> Response:
    if name not in _FILES:
        raise NotFound("The review page has no such file.")
    headers = {
        "Content-Security-Policy": _POLICY,
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-cache",  # ask each time, so that an upgrade never mixes two versions
        "ETag": f'"{hashlib.sha256(_FILES[name]).hexdigest()[:16]}"',
    }
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(_FILES[name], headers=headers, media_type=_TYPES[Path(name).suffix])


@router.get("/", include_in_schema=False)
async def index(request: Request) -> Response:
    return _file(request, "index.html")


@router.get("/page/{name:path}", include_in_schema=False)
async def asset(request: Request, name: str) -> Response:
    return _file(request, name)
