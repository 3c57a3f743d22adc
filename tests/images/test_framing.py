"""Flat margins, and the proportions of pictures."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from conceptlens.bundle.store import Bundle
from conceptlens.explain import evidence, examples, whatif
from conceptlens.images import Preprocessing, open_image
from conceptlens.runtime.model import Model
from dicoms import dicom
from helpers import disc, encoded

TRIMMING = Preprocessing(size=64, channels=1, margins="trimmed")
WIDTHS = st.tuples(*[st.integers(0, 150)] * 2)


@given(st.lists(st.tuples(WIDTHS, WIDTHS, st.integers(0, 255)), min_size=1, max_size=2))
def test_frames_of_any_width_and_grey_change_nothing(grey, frames):
    own = grey.copy()
    own[:9] = 0  # as a collimator leaves it
    framed = own
    for rows, columns, level in frames:
        framed = np.pad(framed, (rows, columns), constant_values=level)
    pixels = [open_image(encoded(each)).pixels(TRIMMING) for each in (own, framed)]
    assert np.array_equal(*pixels)


def test_a_letterbox_in_a_jpeg_file_is_trimmed(grey):
    boxed = np.pad(np.kron(grey, np.ones((3, 3), np.uint8)), ((157, 157), (0, 0)))
    pixels, region, _ = open_image(encoded(boxed, "JPEG", quality=85)).framed(TRIMMING)
    assert region == pytest.approx((0, 157 / 1214, 1, 1057 / 1214), abs=0.008)
    assert np.abs(pixels - open_image(encoded(grey)).pixels(TRIMMING).astype(int)).mean() < 2


def test_a_blank_image_and_a_released_preprocessing_keep_everything(grey):
    assert open_image(encoded(grey * 0)).framed(TRIMMING)[1] == (0, 0, 1, 1)
    released = Preprocessing(size=64, channels=1)
    assert open_image(encoded(np.pad(grey, 30))).framed(released)[1] == (0, 0, 1, 1)


@pytest.fixture(scope="module")
def trimming(bundle):
    preprocessing = Preprocessing(size=64, channels=3, margins="trimmed")
    return Model(Bundle.read(bundle).changed(preprocessing=preprocessing), "trimming")


def test_maps_pictures_and_patches_line_up_with_the_image_as_it_was_sent(trimming, tmp_path):
    framed = Image.new("RGB", (256, 128))
    framed.paste(disc("red", 1, side=128), (128, 0))
    found = evidence.locate(trimming, framed, None, "red", 256, caption=False)
    assert found.region == (0.5, 0, 1, 1)
    mapped = np.asarray(found._sheet.strips[0].tiles[1].image).astype(int)
    assert not np.ptp(mapped[:, :128], axis=2).any() and np.ptp(mapped[:, 128:], axis=2).max() > 50

    drawn = whatif.counterfactual(trimming, framed, "blue", True, 256, caption=False).picture()
    assert drawn.size == (256, 128) and not np.asarray(drawn)[:, :128].any()
    assert np.abs(np.asarray(drawn).astype(int) - np.asarray(framed))[44:84, 172:212].mean() > 10

    framed.save(tmp_path / "framed.png")
    boxes = [each.patches[0].box for each in examples.examples(trimming, tmp_path).concepts]
    assert min(left for left, *_ in boxes) >= 0.5


@pytest.mark.parametrize(
    "file",
    [
        lambda pixels: dicom(pixels, PixelAspectRatio=[2, 1]),
        lambda pixels: dicom(pixels, ImagerPixelSpacing=[0.4, 0.2]),
        lambda pixels: encoded(pixels, dpi=(600, 300)),
    ],
)
def test_pixels_that_arent_square_are_drawn_in_true_proportions(grey, file):
    assert open_image(file(grey[:100, :400])).fitted("L", 256).size == (256, 128)


def test_a_side_under_the_models_size_keeps_its_proportions(model):
    strip = disc("red", 1, side=400).resize((400, 50))
    assert model.counterfactual(strip, "blue", caption=False).picture().size == (256, 32)
