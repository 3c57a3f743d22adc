"""The rules that new models get, while stored bundles keep their own: depth and proportions."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageDraw

import conceptlens
from conceptlens.bundle.store import Bundle
from conceptlens.images import Preprocessing, open_image
from conceptlens.labels import read_dataset
from conceptlens.labels.loading import choose_preprocessing
from dicoms import dicom
from helpers import encoded
from signs import leaf

OLD = Preprocessing(size=64, channels=1)
NEW = Preprocessing(size=64, channels=1, unwindowed="declared-bits", resize="lanczos-pad")


def packed_tiff(values):
    content = io.BytesIO()
    tifffile.imwrite(content, values, bitspersample=12)
    return content.getvalue()


@pytest.mark.parametrize(
    ("write", "dimmest"), [(lambda v: dicom(v, bits=12), 400), (packed_tiff, 400), (encoded, 1200)]
)
def test_a_dimmer_exposure_of_twelve_bits_is_dimmer(write, dimmest):
    ramp = np.random.default_rng(0).random((200, 200))
    for top in (dimmest, 2000, 2200, 4000):
        file = write((ramp * top).astype(np.uint16))
        assert open_image(file).pixels(NEW).mean() == pytest.approx(255 * top / 4095 / 2, abs=1)
    stored = open_image(write((ramp * 2000).astype(np.uint16))).pixels(OLD)
    assert stored.mean() == pytest.approx(255 * 2000 / 2047 / 2, abs=1)


def test_a_declared_depth_that_the_pixels_dont_fit_isnt_believed(grey):
    expected = open_image(encoded(grey)).pixels(NEW)
    twelve = (grey * (4095 / 255)).round().astype(np.uint16)
    for file in (
        dicom(grey.astype(np.uint16), bits=12),
        dicom(twelve),
        dicom(twelve, BitsStored=10),
    ):
        assert (open_image(file).pixels(NEW) == expected).all()


def test_a_jpeg_xls_colour_profile_is_applied(read, colour):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    renamed = profile.replace("sRGB".encode("utf-16-be"), "Swap".encode("utf-16-be"))
    swapped = renamed.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    jpeg = encoded(colour[..., ::-1], "JPEG", quality=98, icc_profile=swapped)
    file = bytes(imagecodecs.jpegxl_encode_jpeg(jpeg))
    assert np.abs(read(file, 3) - read(encoded(colour), 3)).mean() < 1


def circle(width, height):
    image = Image.effect_noise((width, height), 6).point(lambda value: value // 3)
    ImageDraw.Draw(image).circle((width / 2, height / 2), min(width, height) / 3, 255)
    return image


@pytest.mark.parametrize(
    ("sizes", "resize"),
    [([(120, 80), (240, 160)], "lanczos-stretch"), ([(120, 80), (90, 100)], "lanczos-pad")],
)
def test_proportions_are_kept_where_the_images_differ_in_them(tmp_path, sizes, resize):
    for number in range(20):
        (tmp_path / "ab"[number // 10]).mkdir(exist_ok=True)
        circle(*sizes[number % 2]).save(tmp_path / "ab"[number // 10] / f"{number}.png")
    assert choose_preprocessing(read_dataset(tmp_path), 64).resize == resize


def test_round_stays_round_even_in_pixels_that_arent_square():
    wide = circle(300, 150)
    squeezed = dicom(np.asarray(wide.resize((150, 150))), PixelSpacing=[1, 2])
    for file in (encoded(wide), squeezed):
        pixels, region, _ = open_image(file).framed(NEW)
        bright = pixels[..., 0] > 160
        assert bright.any(0).sum() == pytest.approx(bright.any(1).sum(), abs=1)
        assert region == pytest.approx((0, -0.5, 1, 1.5))


def test_maps_of_a_padded_image_lie_on_the_image(signs_bundle, tmp_path):
    bundle = Bundle.read(signs_bundle)
    padding = bundle.manifest.preprocessing.model_copy(update={"resize": "lanczos-pad"})
    bundle.changed(preprocessing=padding).write(tmp_path)
    model, (image, boxes) = conceptlens.load(tmp_path), leaf(["rust"], 9990)
    middle = round(48 * (boxes["rust"][1] + boxes["rust"][3]))
    top = min(max(middle - 16, 0), 48)
    wide = image.crop((0, top, 96, top + 48))
    located = model.locate(wide, label="rust", size=192, caption=False)
    plain = np.asarray(wide.convert("L").resize((192, 96)), float)
    shown = np.asarray(located._sheet.strips[0].tiles[-1].image, float)
    assert shown.shape[:2] == plain.shape
    orange = (shown[..., 0] - shown[..., 2]).clip(0)
    rows, columns = np.indices(plain.shape)
    centre = [np.average(each, weights=orange) / 2 for each in (columns, rows)]
    expected = [48 * (boxes["rust"][0] + boxes["rust"][2]), middle - top]
    assert centre == pytest.approx(expected, abs=6)


def test_margins_are_kept_where_trimming_would_take_the_size_of_some_things(tmp_path):
    """A square on a flat ground is all margin, so it seems to fill its frame."""
    for number in range(20):
        image = Image.new("RGB", (64, 64), "grey")
        draw = ImageDraw.Draw(image)
        (draw.ellipse if number % 5 < 2 else draw.rectangle)((21, 21, 43, 43), "red")
        (tmp_path / "ab"[number // 10]).mkdir(exist_ok=True)
        image.save(tmp_path / "ab"[number // 10] / f"{number}.png")
    assert choose_preprocessing(read_dataset(tmp_path), 64).margins == "kept"
