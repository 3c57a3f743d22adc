import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from conceptlens.errors import (
    ConceptLensError,
    MultiFrame,
    NotAnImage,
    NotFound,
    TooLarge,
    UnreadableImage,
)
from conceptlens.images import NotQuick, Preprocessing, jpegxl, open_image
from conceptlens.limits import MAX_BYTES
from helpers import encoded

FORMATS = ["PNG", "JPEG", "TIFF", "BMP", "WEBP", "AVIF", "JPEG2000", "PPM"]


def raw_png(width, height, depth, colour_type, rows):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_format_gives_the_picture_resized(read, colour, format, channels):
    plain = Image.fromarray(colour).convert("L" if channels == 1 else "RGB")
    expected = np.atleast_3d(plain.resize((64, 64), Image.Resampling.LANCZOS))
    options = {"quality": 98} if format in ("JPEG", "WEBP", "AVIF") else {}
    assert np.abs(read(encoded(colour, format, **options), channels) - expected).mean() < 1


def test_a_path_bytes_and_a_pillow_image_agree(read, colour, tmp_path):
    path = tmp_path / "wrong-extension.dcm"
    path.write_bytes(encoded(colour))
    expected = read(path.read_bytes(), 3)
    for source in (path, str(path), Image.open(path), Image.fromarray(colour)):
        assert (read(source, 3) == expected).all()


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
@pytest.mark.parametrize("bits", range(8, 17))
def test_deep_grey_is_scaled_by_the_bits_it_uses(read, grey, format, bits):
    deep = (grey * ((2**bits - 1) / 255)).round().astype(np.uint16)
    assert (read(encoded(deep, format)) == read(encoded(grey))).all()


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize(("colour_type", "layers"), [(2, "rgb"), (6, "rgba"), (4, "ra")])
def test_deep_colour_png_is_scaled_too(read, colour, bits, colour_type, layers):
    deep = (colour * ((2**bits - 1) / 255)).round()
    planes = {
        "r": deep[..., 0],
        "g": deep[..., 1],
        "b": deep[..., 2],
        "a": deep[..., 0] * 0 + 65535,
    }
    rows = np.dstack([planes[name] for name in layers]).astype(">u2")
    file = raw_png(404, 300, 16, colour_type, [row.tobytes() for row in rows])
    twin = colour[..., 0].copy() if layers == "ra" else colour
    assert (read(file, 3) == read(encoded(twin), 3)).all()


@pytest.mark.parametrize("top", [1, 255])
def test_float_tiff_is_scaled(read, grey, top):
    assert (read(encoded((grey * (top / 255)).astype("f4"), "TIFF")) == read(encoded(grey))).all()


def test_float_tiff_of_any_range_is_stretched_and_nan_is_black(read):
    values = np.repeat(np.float32([[-3.5, np.nan, 1.25, 6.0]]), 16, 1).repeat(64, 0)
    assert read(encoded(values, "TIFF"))[0, 8::16, 0].tolist() == [0, 0, 128, 255]


def test_a_deep_tiff_where_zero_is_white_is_inverted(read, grey):
    file = encoded((255 - grey).astype(np.uint16) * 257, "TIFF", tiffinfo={262: 0})
    assert (read(file) == read(encoded(grey))).all()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, "FLIP_LEFT_RIGHT"),
        (3, "ROTATE_180"),
        (5, "TRANSPOSE"),
        (6, "ROTATE_90"),
        (8, "ROTATE_270"),
    ],
)
def test_exif_orientation_is_applied(read, grey, format, orientation, stored):
    exif, upright = Image.Exif(), grey[:299, :403]
    exif[0x0112] = orientation
    turned = Image.fromarray(upright).transpose(Image.Transpose[stored])
    options = {"quality": 98} if format in ("JPEG", "WEBP") else {}
    file = encoded(turned, format, exif=exif, **options)
    assert np.abs(read(file) - read(encoded(upright))).max() <= 3


def test_transparency_is_shown_over_white(read, colour):
    alpha = np.full(colour.shape[:2], 255, np.uint8)
    alpha[:, :200] = 0
    shown = np.where(alpha[..., None], colour, 255).astype(np.uint8)
    assert (read(encoded(np.dstack([colour, alpha])), 3) == read(encoded(shown), 3)).all()

    palette = Image.fromarray((alpha > 0).astype(np.uint8))
    palette.putpalette([0, 0, 0, 200, 10, 10])
    pixels = read(encoded(palette, transparency=0), 3)
    assert pixels[0, 0].tolist() == [255, 255, 255] and pixels[0, -1].tolist() == [200, 10, 10]


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_cmyk_matches_its_rgb_twin(read, colour, format):
    file = encoded(Image.fromarray(colour).convert("CMYK"), format)
    assert np.abs(read(file, 3) - read(encoded(colour), 3)).mean() < 1


def test_a_colour_profile_is_applied_and_a_broken_one_ignored(read, colour):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    renamed = profile.replace("sRGB".encode("utf-16-be"), "Swap".encode("utf-16-be"))
    swapped = renamed.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    expected = read(encoded(colour), 3)
    assert np.abs(read(encoded(colour[..., ::-1], icc_profile=swapped), 3) - expected).max() <= 1
    assert (read(encoded(colour, icc_profile=b"nonsense"), 3) == expected).all()


@pytest.mark.parametrize("channels", [1, 3])
def test_grey_saved_as_rgb_is_the_same_image(read, grey, channels):
    assert (read(encoded(np.dstack([grey] * 3)), channels) == read(encoded(grey), channels)).all()


@pytest.mark.parametrize("format", ["TIFF", "PNG", "WEBP"])
def test_several_frames_are_refused(read, grey, format):
    file = encoded(grey, format, save_all=True, append_images=[Image.fromarray(grey // 2)])
    with pytest.raises(MultiFrame, match="2 frames"):
        read(file)


def test_a_phone_photo_with_a_second_picture_is_read(read, colour):
    extra = [Image.new("RGB", (40, 30))]
    file = encoded(colour, "MPO", save_all=True, append_images=extra, quality=98)
    assert np.abs(read(file, 3) - read(encoded(colour), 3)).mean() < 1


@pytest.mark.parametrize("format", FORMATS)
def test_a_truncated_file_is_an_error(read, colour, format):
    file = encoded(colour, format)
    with pytest.raises(UnreadableImage, match=format):
        read(file[: len(file) // 2])


@pytest.mark.parametrize("side", [9000, 60000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_tiny_file_that_declares_a_huge_picture_is_refused(read, grey, side):
    jpeg = bytearray(encoded(grey, "JPEG"))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, side, side)
    for file in (bytes(jpeg), raw_png(side, side, 8, 0, [b"\0"])):
        with pytest.raises(TooLarge, match="64,000,000"):
            read(file)


def test_an_oversized_file_is_refused_unread(read, tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(TooLarge, match="128 MiB"):
        read(tmp_path / "large")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"\xef\xbb\xbf<?xml version='1.0'?><a/>", "XML"),
        (b"\0\0\0\1Bud1" + bytes(200), ".DS_Store"),
        (b"\0\5\x16\7\0\2\0\0Mac OS X" + bytes(200), "resource fork"),
        (b"BMI of the patients, 2024", "not a PNG"),
    ],
)
def test_other_files_are_told_from_damaged_images(read, content, reason):
    with pytest.raises(NotAnImage, match=reason):
        read(content)


@pytest.mark.parametrize(
    ("start", "name"),
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        (b"8BPS\0\1", "Photoshop"),
        (b"II*\0\x10\0\0\0CR\2\0", "raw"),
    ],
)
def test_an_image_of_a_format_that_isnt_read_fails_by_its_name(read, start, name):
    with pytest.raises(UnreadableImage, match=name):
        read(start + bytes(400))


@pytest.mark.parametrize("container", [False, True])
def test_jpeg_xl_is_read_and_its_size_and_frames_are_checked(read, grey, colour, container):
    def file(pixels, **options):
        return bytes(
            imagecodecs.jpegxl_encode(pixels, lossless=True, usecontainer=container, **options)
        )

    assert (read(file(colour), 3) == read(encoded(colour), 3)).all()
    assert (read(file((grey * (4095 / 255)).round().astype("u2"))) == read(encoded(grey))).all()
    for shape in ((8, 8), (300, 400), (600, 9000), (16, 24), (333, 333)):
        assert jpegxl.read_header(file(np.zeros(shape, np.uint8), effort=1)).size == shape[::-1]
    with pytest.raises(MultiFrame):
        read(file(np.stack([colour, colour // 2]), effort=1))


def test_a_gif_is_read(read, grey):
    assert (read(encoded(grey, "GIF")) == read(encoded(grey))).all()


def test_missing_and_empty_files_say_so(read, tmp_path):
    with pytest.raises(NotFound):
        read(tmp_path / "absent.png")
    with pytest.raises(UnreadableImage, match="empty"):
        read(b"")


@settings(max_examples=300)
@given(
    st.sampled_from(FORMATS), st.dictionaries(st.integers(0, 400), st.integers(0, 255), max_size=6)
)
@pytest.mark.filterwarnings("ignore")
def test_damage_gives_pixels_or_a_clear_error(read, colour, format, damage):
    file = bytearray(encoded(colour[:40, :40], format))
    for place, value in damage.items():
        file[place % len(file)] = value
    try:
        assert read(bytes(file), 3).shape == (64, 64, 3)
    except ConceptLensError as error:
        assert 400 <= error.status < 500


def test_small_files_that_are_slow_to_decode_dont_pass_as_quick():
    small, large = Image.new("L", (64, 64)), Image.new("L", (2000, 2000))
    pages = encoded(small, "TIFF", save_all=True, append_images=[large], compression="tiff_lzw")
    assert len(pages) < 2**18
    jpeg = encoded(small, "JPEG", progressive=True)
    scans = jpeg[:-2] + jpeg[jpeg.rindex(b"\xff\xda") : -2] * 30 + jpeg[-2:]
    preprocessing = Preprocessing(size=64, channels=1)
    assert open_image(jpeg, quick_only=True).pixels(preprocessing).shape == (64, 64, 1)
    for content in (scans, pages, encoded(large)):
        with pytest.raises(NotQuick):
            open_image(content, quick_only=True).pixels(preprocessing)
