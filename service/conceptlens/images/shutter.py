"""A DICOM display shutter (PS3.3 C.7.6.11): the part of an image that a viewer covers."""

from PIL import Image, ImageChops, ImageDraw
from pydicom import Dataset

from .header import macro, tag_number, tag_numbers, tag_text

_EDGES = ("LeftVertical", "UpperHorizontal", "RightVertical", "LowerHorizontal")


def _tags(dataset: Dataset) -> Dataset:
    return macro(dataset, "FrameDisplayShutterSequence")


def has_shutter(dataset: Dataset) -> bool:
    return bool(tag_text(_tags(dataset), "ShutterShape"))


def _draw(shape: str, tags: Dataset, draw: ImageDraw.ImageDraw, aspect: float) -> None:
    """The shape's opening, if its tags are whole. They count rows and columns from 1."""
    if shape == "RECTANGULAR":
        edges = [each - 1 for edge in _EDGES for each in tag_numbers(tags, f"Shutter{edge}Edge")]
        if len(edges) == 4 and edges[0] < edges[2] and edges[1] < edges[3]:
            draw.rectangle(edges, fill=255)
    elif shape == "CIRCULAR":
        centre = tag_numbers(tags, "CenterOfCircularShutter")
        radius = tag_number(tags, "RadiusOfCircularShutter") or 0
        if len(centre) == 2 and 0 < radius < 2**16:
            y, x, height = centre[0] - 1, centre[1] - 1, radius / aspect
            draw.ellipse((x - radius, y - height, x + radius, y + height), fill=255)
    elif shape == "POLYGONAL":
        vertices = [each - 1 for each in tag_numbers(tags, "VerticesOfThePolygonalShutter")]
        if 6 <= len(vertices) <= 20_000 and len(vertices) % 2 == 0:
            draw.polygon(list(zip(vertices[1::2], vertices[::2], strict=True)), fill=255)


def opening(dataset: Dataset, aspect: float) -> Image.Image | None:
    """255 where the image is shown, and 0 where it is covered. None without a sound shutter.

    `aspect` is a pixel's height over its width.
    """
    tags = _tags(dataset)
    shown = None
    for shape in ("RECTANGULAR", "CIRCULAR", "POLYGONAL"):
        if shape not in tag_text(tags, "ShutterShape").upper():
            continue
        one = Image.new("L", (dataset.Columns, dataset.Rows))
        _draw(shape, tags, ImageDraw.Draw(one), aspect)
        if one.getbbox():
            shown = ImageChops.darker(shown, one) if shown else one
    return shown if shown and shown.getbbox() else None


def covered(image: Image.Image, shown: Image.Image, dataset: Dataset) -> Image.Image:
    """The image with the shutter's grey outside the opening: black, unless the file says."""
    grey = round((tag_number(_tags(dataset), "ShutterPresentationValue") or 0) / 257)
    return Image.composite(
        image, Image.new(image.mode, image.size, f"rgb({grey},{grey},{grey})"), shown
    )
