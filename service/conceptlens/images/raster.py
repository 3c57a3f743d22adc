"""PNG, JPEG, TIFF, BMP and WebP, decoded to 8 bits as a viewer shows them."""

import io
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps

from ..errors import MultiFrame, TooLarge, UnreadableImage
from ..limits import MAX_PIXELS, check_pixels
from . import depth

_SIGNATURES = {
    "PNG": (b"\x89PNG",),
    "JPEG": (b"\xff\xd8\xff",),
    "TIFF": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
}
_SUBFILE_TYPE, _REDUCED_COPY = 254, 1
_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0
_USUAL_SCANS = 24

Box = tuple[float, float, float, float]


def sniff(data: bytes) -> str | None:
    """The format's name, by content."""
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "WEBP"
    if data[:2] == b"BM" and data[15:18] == b"\0\0\0":
        return "BMP"
    return next((name for name, starts in _SIGNATURES.items() if data.startswith(starts)), None)


def open_header(data: bytes, format: str) -> ImageFile.ImageFile:
    """Opens without decoding, and refuses a picture that is too large."""
    try:
        image = Image.open(io.BytesIO(data), formats=[format])
    except Image.DecompressionBombError:
        raise TooLarge(f"The image declares more than {MAX_PIXELS:,} pixels, the limit.") from None
    except Image.UnidentifiedImageError:
        raise UnreadableImage(
            f"The {format} header is damaged, or declares a pixel type that isn't supported."
        ) from None
    check_pixels(*image.size)
    return image


def has_few_scans(jpeg: bytes) -> bool:
    """Each scan of a progressive JPEG is a pass over the whole picture."""
    return jpeg.count(b"\xff\xda") <= _USUAL_SCANS


def is_quick(image: ImageFile.ImageFile, data: bytes, most_pixels: int) -> bool:
    """Of a file with several pages, the header tells only the first one's size."""
    small = image.width * image.height <= most_pixels and not getattr(image, "is_animated", False)
    return small and (image.format != "JPEG" or has_few_scans(data))


def draft(image: Image.Image, mode: str, at_least: int) -> Box | None:
    """Lets a JPEG decode at 1/2, 1/4 or 1/8 size. The box leaves out the padding that this adds."""
    drafted = image.draft(mode, (at_least, at_least))
    return drafted[1] if drafted else None


def decode(
    image: ImageFile.ImageFile, data: bytes, mode: str, at_least: int
) -> tuple[Image.Image, Box | None]:
    """An upright L or RGB image, and the part of it that is the picture if that isn't all."""
    refuse_frames(image)
    box = draft(image, mode, at_least)
    decoded = _deep_colour(image, data) or image
    decoded.load()
    return as_shown(decoded, box)


def as_shown(image: Image.Image, box: Box | None = None) -> tuple[Image.Image, Box | None]:
    """Applies depth, colour profile, transparency (over white) and EXIF orientation."""
    negative = getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if orientation in range(2, 9):
        image = ImageOps.exif_transpose(image)
        box = box and _turn_box(box, image.size, orientation)
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        grey = depth.scale(values)
        if negative:  # Pillow inverts such a TIFF only up to 8 bits
            grey = 255 - grey
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        return Image.fromarray(grey), box
    profile = image.info.get("icc_profile")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    if profile and image.mode in ("RGB", "CMYK") and (to_srgb := _transform(profile, image.mode)):
        image = to_srgb.apply(image)
    return (image if image.mode in ("L", "RGB") else image.convert("RGB")), box


def _turn_box(box: Box, size: tuple[int, int], orientation: int) -> Box:
    width, height = (box[3], box[2]) if orientation >= 5 else box[2:]
    left = size[0] - width if orientation in (2, 3, 6, 7) else 0
    top = size[1] - height if orientation in (3, 4, 7, 8) else 0
    return left, top, left + width, top + height


@lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB, and for a broken profile, which viewers ignore too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" in ImageCms.getProfileDescription(source).lower():
            return None
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(source, srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except (ImageCms.PyCMSError, OSError):
        return None


def refuse_frames(image: Image.Image) -> None:
    """A phone's JPEG with a depth map, or a TIFF with thumbnails, still holds one picture."""
    frames = getattr(image, "n_frames", 1)
    if frames == 1 or image.format == "MPO":
        return
    if image.format == "TIFF":
        pictures = []
        for page in range(frames):
            image.seek(page)
            if not image.getexif().get(_SUBFILE_TYPE, 0) & _REDUCED_COPY:
                pictures.append(page)
        if len(pictures) == 1:
            image.seek(pictures[0])
            return check_pixels(*image.size)
    raise MultiFrame.of(frames)


def _deep_colour(image: ImageFile.ImageFile, data: bytes) -> Image.Image | None:
    """16 bits a channel, scaled like 16-bit grey; None for other images.

    Pillow keeps only each value's high byte, which is nearly black where 10 or 12 bits are used.
    Decoding again with the byte order reversed gives the low bytes.
    """
    args = image.tile[0].args if image.tile else None
    layout = args[0] if isinstance(args, tuple) else args
    if not isinstance(layout, str) or not layout.startswith(("RGB;16", "RGBA;16", "LA;16")):
        return None

    def read_as(raw: str) -> np.ndarray:
        copy = open_header(data, str(image.format))
        copy.tile = [
            tile._replace(args=(raw, *tile.args[1:]) if isinstance(tile.args, tuple) else raw)
            for tile in copy.tile
        ]
        return np.array(copy)

    high = np.array(image)
    if layout == "LA;16B":
        low = read_as("RGBA")[..., 1:2]
    else:
        low = read_as(layout[:-1] + ("L" if layout.endswith("B") else "B"))[..., :3]
    high[..., :3] = depth.scale(high[..., :3].astype(np.uint16) << 8 | low)
    result = Image.fromarray(high)
    result.info = image.info
    return result
