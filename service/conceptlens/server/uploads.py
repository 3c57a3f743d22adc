"""Images from a request's body. They stay in memory, and nothing in them is ever fetched."""

from collections.abc import AsyncGenerator
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from ..errors import InvalidRequest, TooLarge
from ..limits import MAX_BATCH_IMAGES, MAX_BYTES, MAX_JSON_BYTES, check_bytes
from ..util.schema import describe
from .options import option_names

Shape = TypeVar("Shape", bound=BaseModel)

_MOST_PARTS = 2 * MAX_BATCH_IMAGES  # of any name
_TOO_MANY = f"A request may hold at most {MAX_BATCH_IMAGES} images."


class _FormParser(MultiPartParser):
    """Keeps every part as bytes in memory, and notes whether the form reached its end."""

    spool_max_size = MAX_BYTES  # so that no part spills to disk
    complete = False

    def on_headers_finished(self) -> None:
        if len(self.items) == _MOST_PARTS:
            raise TooLarge(_TOO_MANY)
        # A part without a file name would be decoded as text, and may be an image all the same.
        self._current_part.content_disposition = (
            self._current_part.content_disposition or b""
        ) + b'; filename=""'
        super().on_headers_finished()

    def on_end(self) -> None:
        self.complete = True


async def _limited_stream(request: Request, most: int = MAX_BYTES) -> AsyncGenerator[bytes, None]:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal():
        check_bytes(int(declared), most)
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        check_bytes(size, most)
        yield chunk


async def read_body(request: Request, most: int = MAX_BYTES) -> bytes:
    return b"".join([chunk async for chunk in _limited_stream(request, most)])


async def read_json(request: Request, shape: type[Shape], most: int = MAX_JSON_BYTES) -> Shape:
    """A body of at most that many bytes."""
    try:
        return shape.model_validate_json(await read_body(request, most))
    except ValidationError as error:
        raise InvalidRequest(describe(error)) from error


async def read_form(request: Request) -> list[tuple[str, bytes]]:
    """Each part's name and content."""
    parser = _FormParser(request.headers, _limited_stream(request))
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError, KeyError) as error:
        raise InvalidRequest("The multipart body is malformed, or lacks its boundary.") from error
    if not parser.complete:
        raise InvalidRequest("The multipart body is cut short.")
    files = [(name, part) for name, part in form.multi_items() if isinstance(part, UploadFile)]
    parts = [(name, await part.read()) for name, part in files]
    await form.close()
    return parts


async def read_images(request: Request) -> list[bytes]:
    """The raw body, or each multipart field named `image`."""
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await _images_of_form(request)
    body = await read_body(request)
    if not body:
        raise InvalidRequest(
            "The body is empty. Send an image as the body, or as the multipart field 'image'."
        )
    return [body]


async def _images_of_form(request: Request) -> list[bytes]:
    parts = await read_form(request)
    for name, _ in parts:
        if name in option_names(request):
            raise InvalidRequest(f"Options go in the URL, not in the form: ?{name}=...")
    images = [content for name, content in parts if name == "image"]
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
