"""TIFF files, in any layout that tifffile decodes, if they hold one grey or colour picture."""

import io
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from ..errors import MultiFrame, UnreadableImage
from ..limits import check_decoded_bytes, check_pixels
from . import depth

_MOST_PAGES = 64  # a picture with its pyramid and thumbnails has fewer
_MODES = {
    PHOTOMETRIC.MINISWHITE: "L",
    PHOTOMETRIC.MINISBLACK: "L",
    PHOTOMETRIC.PALETTE: "P",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.YCBCR: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.CIELAB: "LAB",
}
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_QUICK = (COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.PACKBITS)


def open_page(data: bytes) -> TiffPage:
    """Return the one picture, not yet decoded. Reduced copies and masks don't count."""
    file = TiffFile(io.BytesIO(data))
    pages = [each.aspage() for each in islice(file.pages, _MOST_PAGES + 1)]
    if "DNGVersion" in pages[0].tags:
        raise UnreadableImage("The file is a camera's raw image. Save it as PNG or JPEG.")
    pictures = [each for each in pages if not (each.is_reduced or each.is_mask)] or pages
    page = pictures[0]
    # A stack may list only its first plane, and give the number of planes in its description.
    planes = (file.imagej_metadata or {}).get("images", 1) * page.imagedepth
    if len(pages) > _MOST_PAGES or '"truncated": true' in page.description:
        raise MultiFrame.of("many")
    if (count := max(len(pictures), planes)) > 1:
        raise MultiFrame.of(count)
    check_pixels(page.imagewidth, page.imagelength)
    check_pixels(page.tilewidth, page.tilelength * page.tiledepth)
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
    if max(ends) > len(data) or len(page.dataoffsets) < np.prod(page.chunked):
        raise ValueError("some of its pixels are missing")
    return page


def is_quick(data: bytes, most_pixels: int) -> bool:
    pages = TiffFile(io.BytesIO(data)).pages
    first = pages.first
    size = max(first.size, first.tilewidth * first.tilelength)
    return not pages.is_multipage and size <= 3 * most_pixels and first.compression in _QUICK


def _mode_of(page: TiffPage) -> str:
    """Return Pillow's mode for its colours, or refuse samples that are no picture."""
    mode = _MODES.get(PHOTOMETRIC(page.photometric))
    if mode is None or page.dtype is None or page.dtype.kind == "c":
        kind = "of an unusual type" if mode else PHOTOMETRIC(page.photometric).name
        raise UnreadableImage(f"The TIFF file's pixels are {kind}. Save it as grey or RGB.")
    alpha = bool(page.extrasamples and page.extrasamples[0])
    if len(mode) == 1 and page.samplesperpixel > 1 + alpha:
        raise UnreadableImage(
            f"The TIFF file has {page.samplesperpixel} channels, and doesn't say what colours they"
            " are. Save it as RGB, or save one channel."
        )
    return mode


def _declared_bits(page: TiffPage) -> int:
    highest = np.max(page.tags.valueof("MaxSampleValue", 2**page.bitspersample - 1))
    return min(page.bitspersample, int(highest).bit_length())


def _colours(page: TiffPage, mode: str, values: NDArray[Any], rule: depth.Rule) -> NDArray[Any]:
    """Return the samples that are colours, in 8 bits."""
    if mode == "P":
        assert page.colormap is not None
        entries = depth.stretched(page.colormap.T, (0, 255 if page.colormap.max() < 256 else 65535))
        return entries[values[..., 0].view(np.uint8) if values.dtype == bool else values[..., 0]]
    colours = values[..., : len(mode)]
    if mode in ("CMYK", "LAB") and values.dtype == np.uint16:
        return (colours >> 8).astype(np.uint8)
    if isinstance(page.bitspersample, tuple):  # such as 5, 6 and 5, which tifffile has widened
        return colours
    if page.bitspersample < 8:
        colours = depth.stretched(colours, (0, 2**page.bitspersample - 1))
    colours = depth.scale(colours, rule, _declared_bits(page))
    return 255 - colours if page.photometric == PHOTOMETRIC.MINISWHITE else colours


def decode(page: TiffPage, rule: depth.Rule) -> Image.Image:
    """Return the picture in 8 bits, with its transparency, colour profile and orientation."""
    mode = _mode_of(page)
    check_decoded_bytes(page.nbytes // 2)  # it is held once, where other decoders hold several
    planes, _, height, width, samples = page.shaped
    values: NDArray[Any] = page.asarray(maxworkers=1).reshape(planes, height, width, samples)
    values = np.moveaxis(values, 0, 2).reshape(height, width, -1, copy=False)
    pixels = _colours(page, mode, values, rule)
    alpha = None
    if page.extrasamples and page.extrasamples[0] and values.shape[2] > len(mode):
        alpha = depth.opacity(values[..., len(mode)])
    del values

    is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and (
        page.compression not in _JPEG or planes > 1
    )
    stored = "YCbCr" if is_ycbcr else mode.replace("P", "RGB")
    image = Image.frombytes(stored, (width, height), np.ascontiguousarray(pixels).data)
    del pixels
    if stored == "LAB":
        profiles = ImageCms.createProfile("LAB"), ImageCms.createProfile("sRGB")
        image = ImageCms.buildTransform(*profiles, "LAB", "RGB").apply(image)
    elif stored == "YCbCr" or (stored == "CMYK" and alpha is not None):
        image = image.convert("RGB")
    if alpha is not None:
        image.putalpha(Image.fromarray(alpha))
        if page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA:  # its colours are multiplied by it
            image = Image.merge(image.mode[:-1] + "a", image.split()).convert(image.mode)
    image.info["icc_profile"] = page.iccprofile
    image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    return image


def pixel_aspect(page: TiffPage) -> float:
    """Return a pixel's height over its width, in the upright image."""
    across, down = page.resolution
    if not (across > 0 and down > 0 and 0.1 < across / down < 10):
        return 1
    return down / across if page.tags.valueof("Orientation", 1) >= 5 else across / down
