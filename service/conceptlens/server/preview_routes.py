"""A picture of an upload, for clients that can't show DICOM or TIFF themselves."""

import base64
import hashlib
import io

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from ..choices import DEFAULT_SIDE
from ..images import open_image
from .options import ModelName, Size, StoredCase, Version
from .responses import as_json, image_body
from .state import engine_and_model, image_of

router = APIRouter()


class Preview(BaseModel):
    sha256: str = Field(description="Of the uploaded file: its name in a feedback file.")
    png: str = Field(description="The image as a PNG file without metadata, in base64.")


def _preview(upload: bytes, mode: str, side: int) -> Preview:
    image = open_image(upload).fitted(mode, side)
    image.info = {}
    content = io.BytesIO()
    image.save(content, "PNG", compress_level=1)
    png = base64.b64encode(content.getvalue()).decode()
    return Preview(sha256=hashlib.sha256(upload).hexdigest(), png=png)


@router.post("/preview", response_model=Preview, openapi_extra=image_body())
async def preview(
    request: Request,
    model: ModelName = None,
    version: Version = None,
    case: StoredCase = None,
    size: Size = DEFAULT_SIDE,
) -> Response:
    """The image as the model's reader decodes it, in its own proportions, and its digest."""
    engine, chosen = engine_and_model(request, model)
    upload = await image_of(request, case)
    mode = chosen.manifest.preprocessing.mode
    return await engine.draw(lambda: as_json(_preview(upload, mode, size)))
