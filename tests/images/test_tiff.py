"""Each layout that tifffile writes is read like its PNG twin, or is refused with its cause."""

import io
import itertools

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

from conceptlens.errors import MultiFrame, UnreadableImage
from conceptlens.images import open_image
from helpers import encoded


def tiff(pixels, **options):
    content = io.BytesIO()
    tifffile.imwrite(content, pixels, **options)
    return content.getvalue()


def deepened(pixels, kind):
    if np.dtype(kind).kind == "f":
        return (pixels / 255).astype(kind)
    return pixels.astype(kind) * (1 if kind == "u1" else 257)


STORAGES = [
    {},
    {"byteorder": ">", "rowsperstrip": 7},
    {"bigtiff": True, "tile": (64, 48)},
    {"compression": "lzw", "predictor": True},
    {"compression": "zlib", "tile": (32, 32)},
    {"compression": "zstd"},
    {"compression": "packbits"},
]


@pytest.mark.parametrize("kind", ["u1", "u2", "i4", "u4", "f2", "f4", "f8"])
def test_any_type_in_any_storage_and_order(read, grey, colour, kind):
    for storage, layout in itertools.product(STORAGES, ["grey", "contig", "separate"]):
        twin = grey if layout == "grey" else colour
        pixels, options = deepened(twin, kind), {}
        if layout != "grey":
            options = {"photometric": "rgb", "planarconfig": layout}
            pixels = np.moveaxis(pixels, 2, 0) if layout == "separate" else pixels
        found = read(tiff(pixels, **options, **storage), 3)
        assert np.abs(found - read(encoded(twin), 3)).max() <= 1, (storage, layout)


@pytest.mark.parametrize("compression", ["jpeg", "jpeg2000", "jpegxl", "webp", "png"])
def test_image_codecs(read, colour, compression):
    file = tiff(colour, photometric="rgb", compression=compression, tile=(128, 128))
    assert np.abs(read(file, 3) - read(encoded(colour), 3)).mean() < 1


def twins(grey, colour):
    opaque = np.full_like(grey, 255)
    half = np.dstack([colour, opaque // 2 + 1])
    palette = np.array([np.arange(256), 255 - np.arange(256), np.arange(256) // 2], np.uint16)
    coloured = palette.T[grey].astype(np.uint8)
    cmyk = np.asarray(Image.fromarray(colour).convert("CMYK"))
    ycbcr = np.asarray(Image.fromarray(colour).convert("YCbCr"))
    profiles = ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB")
    lab = ImageCms.buildTransform(*profiles, "RGB", "LAB").apply(Image.fromarray(colour))
    rgb = {"photometric": "rgb"}
    return {
        "white is zero": (tiff(255 - grey, photometric="miniswhite"), grey),
        "white is zero, 16 bits": (
            tiff(deepened(255 - grey, "u2"), photometric="miniswhite"),
            grey,
        ),
        "1 bit": (tiff(grey > 100, photometric="minisblack"), (grey > 100) * opaque),
        "1 bit, white is zero": (
            tiff(grey <= 100, photometric="miniswhite"),
            (grey > 100) * opaque,
        ),
        "4 bits": (tiff(grey // 17, bitspersample=4), grey // 17 * 17),
        "12 bits": (tiff((grey * (4095 / 255)).round().astype("u2"), bitspersample=12), grey),
        "palette": (tiff(grey, colormap=palette * 257, photometric="palette"), coloured),
        "palette of 8 bits": (tiff(grey, colormap=palette, photometric="palette"), coloured),
        "CMYK": (tiff(cmyk, photometric="separated"), colour),
        "CMYK, 16 bits": (tiff(deepened(cmyk, "u2"), photometric="separated"), colour),
        "YCbCr": (tiff(ycbcr, photometric="ycbcr", subsampling=(1, 1)), colour),
        "Lab": (encoded(lab, "TIFF"), colour),
        "fax": (
            encoded(Image.fromarray(grey > 100), "TIFF", compression="group4"),
            (grey > 100) * opaque,
        ),
        "alpha": (tiff(deepened(half, "u2"), extrasamples=["unassalpha"], **rgb), half),
        "alpha in a plane": (
            tiff(
                np.moveaxis(half, 2, 0), extrasamples=["unassalpha"], planarconfig="separate", **rgb
            ),
            half,
        ),
        "multiplied alpha": (
            tiff(np.dstack([colour // 2, half[..., 3]]), extrasamples=["assocalpha"], **rgb),
            half,
        ),
        "grey with alpha": (tiff(np.dstack([grey, opaque]), extrasamples=["unassalpha"]), grey),
        "a further channel": (tiff(half, extrasamples=["unspecified"], **rgb), colour),
        "ImageJ": (tiff(deepened(grey, "u2"), imagej=True), grey),
        "OME": (tiff(colour, ome=True, **rgb), colour),
    }


def test_any_meaning_of_the_samples(read, grey, colour):
    for name, (file, twin) in twins(grey, colour).items():
        assert np.abs(read(file, 3) - read(encoded(twin), 3)).mean() < 1.5, name


def test_a_pyramid_and_a_thumbnail_arent_further_pictures(read, colour):
    content = io.BytesIO()
    with tifffile.TiffWriter(content) as writer:
        writer.write(colour[::8, ::8], subfiletype=1)
        writer.write(colour, subifds=1)
        writer.write(colour[::2, ::2], subfiletype=1)
    for source in (content.getvalue(), Image.open(content)):
        assert (read(source, 3) == read(encoded(colour), 3)).all()


def test_a_file_that_pillow_has_opened_is_read_as_the_file(read, colour):
    planes = np.moveaxis(deepened(colour, "u2"), 2, 0)
    file = tiff(planes, photometric="rgb", planarconfig="separate")
    assert (read(Image.open(io.BytesIO(file)), 3) == read(encoded(colour), 3)).all()


def test_stacks_and_samples_that_are_no_picture_are_refused(grey, colour):
    stack = np.stack([grey] * 5)
    for options in (
        {},
        {"imagej": True, "truncate": True},
        {"truncate": True},
        {"volumetric": True},
    ):
        with pytest.raises(MultiFrame):
            open_image(tiff(stack, **options)).size()
    for file, cause in (
        (tiff(colour, photometric="minisblack", planarconfig="contig"), "3 channels"),
        (tiff(grey.astype(np.complex64)), "unusual type"),
        (tiff(grey, extratags=[(50706, "B", 4, (1, 4, 0, 0))]), "camera's raw"),
        (tiff(grey, tile=(64, 64))[:-5000], "cut short"),
    ):
        with pytest.raises(UnreadableImage, match=cause):
            open_image(file).size()
