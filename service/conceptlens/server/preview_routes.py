"""A picture of an upload, for clients that can't show DICOM or TIFF themselves."""

import base64
import hashlib
import io

from fastapi import APIRouter, Request, Response
from PIL import Image
from pydantic import BaseModel, Field

from ..explain.canvas import DEFAULT_SIDE
from ..images import open_image
from .image_routes import ModelName, Size
from .responses import as_json, image_body
from .uploads import read_image
from .worker import worker_and_model

router = APIRouter()


class Preview(BaseModel):
    sha256: str = Field(description="Of the uploaded file: its name in a feedback file.")
    png: str = Field(description="The image as a PNG file without metadata, in base64.")


def _preview(upload: bytes, mode: str, side: int) -> Preview:
    full, box = open_image(upload).decode(mode, side)
    extent = (box[2] - box[0], box[3] - box[1])
    width, height = (max(1, round(side * each / max(extent))) for each in extent)
    image = full.resize((width, height), Image.Resampling.LANCZOS, box, reducing_gap=3)
    image.info, content = {}, io.BytesIO()
    image.save(content, "PNG", compress_level=1)
    return Preview(
        sha256=hashlib.sha256(upload).hexdigest(), png=base64.b64encode(content.getvalue()).decode()
    )


@router.post("/preview", response_model=Preview, openapi_extra=image_body())
async def preview(request: Request, model: ModelName = None, size: Size = DEFAULT_SIDE) -> Response:
    """The image as the model's reader decodes it, in its own proportions, and its digest."""
    worker, chosen = worker_and_model(request, model)
    upload, mode = await read_image(request), chosen._predictor.manifest.preprocessing.mode
    return await worker.draw(lambda: as_json(_preview(upload, mode, size)))
