"""Images from a request's body. They stay in memory, and nothing in them is ever fetched."""

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from ..errors import InvalidRequest, TooLarge
from ..limits import MAX_BATCH_IMAGES, check_bytes
from .options import option_names

_FIELD = b"image"
_MOST_PARTS = 2 * MAX_BATCH_IMAGES  # of any name
_TOO_MANY = f"A request may hold at most {MAX_BATCH_IMAGES} images."
_PARSED_IN_PASSING = 2**18  # bytes; a larger form would hold up the other requests


async def read_body(request: Request) -> bytes:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal():
        check_bytes(int(declared))
    chunks, size = [], 0
    async for chunk in request.stream():
        size += len(chunk)
        check_bytes(size)
        chunks.append(chunk)
    return b"".join(chunks)


class _Parts:
    """The parser's callbacks. Starlette's own form reader spills large files to disk."""

    def __init__(self) -> None:
        self.headers: list[bytearray] = []
        self.contents: list[list[bytes]] = []
        self.complete = False

    def on_part_begin(self) -> None:
        if len(self.contents) == _MOST_PARTS:
            raise TooLarge(_TOO_MANY)
        self.headers.append(bytearray())
        self.contents.append([])

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self.headers[-1] += data[start:end]

    def on_header_end(self) -> None:
        self.headers[-1] += b"\n"

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self.contents[-1].append(data[start:end])

    def on_end(self) -> None:
        self.complete = True

    def named(self, name: bytes) -> list[bytes]:
        return [
            b"".join(content)
            for headers, content in zip(self.headers, self.contents, strict=True)
            if any(
                parse_options_header(value)[1].get(b"name") == name
                for value in bytes(headers).splitlines()
                if value.lower().startswith(b"form-data")
            )
        ]


async def read_images(request: Request) -> list[bytes]:
    """The raw body, or each multipart field named `image`."""
    body = await read_body(request)
    media_type, options = parse_options_header(request.headers.get("content-type"))
    if media_type.lower() != b"multipart/form-data":
        if not body:
            raise InvalidRequest("Send an image as the body, or as the multipart field 'image'.")
        return [body]
    boundary, reserved = options.get(b"boundary", b""), option_names(request)
    if len(body) > _PARSED_IN_PASSING:
        return await run_in_threadpool(_images_of_form, body, boundary, reserved)
    return _images_of_form(body, boundary, reserved)


def _images_of_form(body: bytes, boundary: bytes, reserved: list[str]) -> list[bytes]:
    parts = _Parts()
    callbacks = {name: getattr(parts, name) for name in dir(parts) if name.startswith("on_")}
    try:
        MultipartParser(boundary, callbacks).write(body)  # type: ignore[arg-type]
        images = parts.named(_FIELD)
        misplaced = [name for name in reserved if parts.named(name.encode())]
    except (FormParserError, ValueError) as error:
        raise InvalidRequest("The multipart body is malformed, or lacks its boundary.") from error
    if not parts.complete:
        raise InvalidRequest("The multipart body is cut short.")
    if misplaced:
        raise InvalidRequest(f"Options go in the URL, not in the form: ?{misplaced[0]}=...")
    if not images:
        raise InvalidRequest("The multipart body has no field named 'image'.")
    if len(images) > MAX_BATCH_IMAGES:
        raise TooLarge(_TOO_MANY)
    return images


async def read_image(request: Request) -> bytes:
    images = await read_images(request)
    if len(images) > 1:
        raise InvalidRequest("This route takes one image. /predict/batch takes several.")
    return images[0]
