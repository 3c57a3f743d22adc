"""The formats that Pillow reads, decoded to 8 bits as a viewer shows them."""

import io
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageFile

from ..errors import MultiFrame, TooLarge, UnreadableImage
from ..limits import MAX_PIXELS, check_decoded_bytes, check_pixels
from . import depth

_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0
_USUAL_SCANS = 24
_QUICK_FORMATS = ("PNG", "JPEG", "BMP", "WEBP")
_DECODED_BYTES = {"WEBP": 6, "AVIF": 6, "JPEG2000": 8}
"""For a pixel, in the formats whose decoders hold several copies of the whole image."""

_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Box = tuple[float, float, float, float]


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
    if image.format not in _QUICK_FORMATS:
        return False
    small = image.width * image.height <= most_pixels and not getattr(image, "is_animated", False)
    return small and (image.format != "JPEG" or has_few_scans(data))


def draft(image: Image.Image, mode: str, at_least: int) -> Box | None:
    """Lets a JPEG decode at 1/2, 1/4 or 1/8 size. The box leaves out the padding that this adds."""
    drafted = image.draft(mode, (at_least, at_least))
    return drafted[1] if drafted else None


def decode(
    image: ImageFile.ImageFile, data: bytes, mode: str, at_least: int, rule: depth.Rule
) -> tuple[Image.Image, Box | None]:
    """An upright L or RGB image, and the part of it that is the picture if that isn't all."""
    refuse_frames(image)
    check_decoded_bytes(image.width * image.height * _DECODED_BYTES.get(str(image.format), 0))
    if image.format == "PNG" and data[24] == 16 and not image.mode.startswith("I"):
        import imagecodecs  # Pillow would keep only each value's high byte

        deep = from_samples(lambda: imagecodecs.png_decode(data), rule)
        deep.info = {name: each for name, each in image.info.items() if name != "transparency"}
        return as_shown(deep, mode, rule)
    return as_shown(image, mode, rule, draft(image, mode, at_least))


def from_samples(
    decoded: Callable[[], NDArray[Any]], rule: depth.Rule, declared: int = 0
) -> Image.Image:
    """Decode grey or RGB of any depth, each perhaps with alpha, and keep only 8 bits of it."""
    values = np.atleast_3d(decoded())
    count = 1 if values.shape[2] < 3 else 3
    colours = depth.scale(values[..., :count], rule, declared)
    alpha = depth.opacity(values[..., count]) if values.shape[2] > count else None
    del values
    image = Image.fromarray(colours[..., 0] if count == 1 else colours)
    if alpha is not None:
        image.putalpha(Image.fromarray(alpha))
    return image


def _by_strips(
    image: Image.Image, mode: str, convert: Callable[[Image.Image], Image.Image]
) -> Image.Image:
    """A converted copy, for which nothing else of the image's size is made."""
    result = Image.new(mode, image.size)
    for rows in depth.strips(image.height, image.width):
        strip = image.crop((0, rows.start, image.width, rows.stop))
        result.paste(convert(strip).convert(mode), (0, rows.start))
    return result


def _sampled(image: Image.Image) -> np.ndarray:
    size = (min(image.width, depth.SAMPLE_SIDE), min(image.height, depth.SAMPLE_SIDE))
    return np.asarray(image.resize(size, Image.Resampling.NEAREST))


def _deep_grey(image: Image.Image, rule: depth.Rule) -> Image.Image:
    # Pillow inverts such a TIFF only up to 8 bits.
    negative = getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO
    ends = depth.range_of(depth.picture_levels(_sampled(image)), rule)

    def convert(strip: Image.Image) -> Image.Image:
        values = np.asarray(strip)
        grey = depth.stretched(values, ends)
        if negative:
            grey = 255 - grey
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        return Image.fromarray(grey)

    return _by_strips(image, "L", convert)


def _opaque_srgb(image: Image.Image, mode: str) -> Image.Image:
    transparent = image.has_transparency_data
    profile = image.info.get("icc_profile")
    space = "RGB" if transparent else image.mode
    to_srgb = _transform(profile, space) if profile and space in ("RGB", "CMYK") else None
    if not transparent and not to_srgb:
        return image if image.mode in ("L", "RGB") else image.convert("RGB")

    def convert(strip: Image.Image) -> Image.Image:
        if transparent:
            white = Image.new("RGBA", strip.size, "white")
            strip = Image.alpha_composite(white, strip.convert("RGBA")).convert("RGB")
        return to_srgb.apply(strip) if to_srgb else strip

    return _by_strips(image, mode, convert)


def as_shown(
    image: Image.Image, mode: str, rule: depth.Rule, box: Box | None = None
) -> tuple[Image.Image, Box | None]:
    """Applies depth, colour profile, transparency (over white) and EXIF orientation."""
    image.load()  # which turns a TIFF, and then drops its orientation
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    is_deep = image.mode == "F" or image.mode.startswith("I")
    shown = _deep_grey(image, rule) if is_deep else _opaque_srgb(image, mode)
    if orientation not in _UPRIGHT:
        return shown, box
    shown = shown.transpose(_UPRIGHT[orientation])
    return shown, box and _turn_box(box, shown.size, orientation)


def pixel_aspect(image: Image.Image) -> float:
    """A pixel's height over its width, in the upright image, where its resolution says so."""
    info = image.info
    across, down = info.get("dpi") or info.get("aspect") or info.get("jfif_density") or (1, 1)
    if not (across > 0 and down > 0 and 0.1 < across / down < 10):
        return 1
    on_its_side = image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
    return float(down / across if on_its_side else across / down)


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
        if re.search("srgb|d65_srg_..._srg", ImageCms.getProfileDescription(source).lower()):
            return None
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(source, srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except (ImageCms.PyCMSError, OSError):
        return None


def refuse_frames(image: Image.Image) -> None:
    """A phone's JPEG with a depth map still holds one picture."""
    if (frames := getattr(image, "n_frames", 1)) > 1 and image.format != "MPO":
        raise MultiFrame.of(frames)
