"""However a picture's grey levels are stored, it is read like its 8-bit twin."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from dicoms import dataset, dicom, lut, saved, with_frame
from helpers import encoded

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")


def picture(seed, darkest=0, brightest=255):
    """Smooth, with every level between those two."""
    random = np.random.default_rng(seed)
    y, x = np.mgrid[:120, :150]
    waves = x / 60 + np.sin(y / random.uniform(9, 30)) * np.cos(x / random.uniform(9, 30))
    ranks = waves.ravel().argsort().argsort().reshape(waves.shape) / (waves.size - 1)
    return darkest + (brightest - darkest) * ranks


CONTAINERS = {
    "PNG": lambda values, bits: encoded(values.astype(np.uint16)),
    "TIFF": lambda values, bits: encoded(values.astype(np.uint16), "TIFF"),
    "32-bit TIFF": lambda values, bits: encoded(values.astype(np.int32), "TIFF"),
    "float TIFF": lambda values, bits: encoded(values.astype(np.float32), "TIFF"),
    "JPEG 2000": lambda values, bits: encoded(values.astype(np.uint16), "JPEG2000"),
    "DICOM": lambda values, bits: dicom(values.astype(np.uint16)),
    "DICOM, wrongly declared": lambda values, bits: dicom(
        values.astype(np.uint16), BitsStored=bits, HighBit=bits - 1
    ),
    "DICOM with a window for 16 bits": lambda values, bits: dicom(
        values.astype(np.uint16), WindowCenter=2**22, WindowWidth=2**23
    ),
}


@settings(max_examples=300)
@given(
    seed=st.integers(0, 9),
    container=st.sampled_from(sorted(CONTAINERS)),
    bits=st.integers(9, 16),
    declared=st.integers(9, 16),
    from_8_bits=st.booleans(),
    darkest=st.integers(0, 40),
    brightest=st.integers(150, 255),
    stray=st.sampled_from([None, "one past the range", "one at the top", "a marker"]),
)
def test_any_depth_in_any_container_is_read_like_its_twin(
    read, seed, container, bits, declared, from_8_bits, darkest, brightest, stray
):
    exact = picture(seed, darkest, brightest)
    twin = exact.round().astype(np.uint8)
    values = ((twin if from_8_bits else exact) * ((2**bits - 1) / 255)).round()
    if stray and container != "DICOM, wrongly declared":  # those bits may be an overlay
        place = np.s_[4:14, 4:24] if stray == "a marker" else np.s_[5, 5]
        values[place] = min(2**bits, 65535) if stray == "one past the range" else 65535
        twin[place] = 255
    assert np.abs(read(CONTAINERS[container](values, declared)) - read(encoded(twin))).max() <= 2


@pytest.mark.parametrize("step", [4, 16, 257])
def test_a_dark_picture_that_was_widened_stays_dark(read, step):
    twin = picture(0, 5, 70).round().astype(np.uint8)
    assert np.abs(read(encoded(twin.astype(np.uint16) * step)) - read(encoded(twin))).max() <= 1


@pytest.mark.parametrize("offset", [8192, 30000, 32768, -20000])
@pytest.mark.parametrize("from_8_bits", [True, False])
def test_a_band_far_from_zero_is_the_picture(read, offset, from_8_bits):
    twin = picture(1).round().astype(np.uint8)
    values = ((twin if from_8_bits else picture(1)) * (4095 / 255)).round() + offset
    file = dicom(values.astype(np.int16 if offset < 0 else np.uint16))
    assert np.abs(read(file) - read(encoded(twin))).max() <= 1


def test_an_overlay_above_the_stored_bits_is_no_part_of_the_picture(read, grey):
    values = grey.astype(np.uint16) * 16
    values[::4, ::2] |= 2**13
    assert (read(dicom(values, BitsStored=12, HighBit=11)) == read(dicom(values % 2**12))).all()


@pytest.mark.parametrize(("stream", "declared"), [(16, 12), (12, 16), (10, 12), (8, 12)])
def test_a_jpeg_2000_stream_knows_its_own_depth(read, grey, stream, declared):
    values = (grey * ((2**stream - 1) / 255)).round().astype("u2" if stream > 8 else "u1")
    frame = imagecodecs.jpeg2k_encode(values, codecformat="J2K", bitspersample=stream)
    made = dataset(grey.astype(np.uint16), bits=declared)
    assert (read(with_frame(made, frame, uid.JPEG2000Lossless)) == read(encoded(grey))).all()


@pytest.mark.parametrize(("entries", "declared"), [(16, 12), (12, 16), (10, 14), (11, 12)])
def test_a_voi_lut_knows_its_own_depth(read, grey, entries, declared):
    table = lut(np.linspace(0, 2**entries - 1, 256).round(), 0, declared)
    assert (read(dicom(grey, VOILUTSequence=table)) == read(encoded(grey))).all()


def test_a_voi_lut_item_without_a_table_leaves_the_window(read, grey):
    item = pydicom.Dataset()
    item.LUTExplanation = "NORMAL"
    window = {"WindowCenter": 428, "WindowWidth": 256}
    file = dicom(grey.astype(np.uint16) + 300, VOILUTSequence=[item], **window)
    assert (read(file) == read(encoded(grey))).all()


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize("window", [{}, {"WindowCenter": 2048, "WindowWidth": 4096}])
@pytest.mark.parametrize("limit", [None, 60000])
def test_padding_is_black(read, grey, photometric, window, limit):
    shown = 255 - grey if photometric == "MONOCHROME1" else grey
    values = np.pad((shown * (4095 / 255)).round().astype(np.uint16), 60, constant_values=65535)
    made = dataset(values, photometric, **window)
    made.add_new("PixelPaddingValue", "SS", -1)  # as some write 65535
    if limit:
        values[:60] = np.arange(limit, limit + values.shape[1])
        made.PixelData = values.tobytes()
        made.add_new("PixelPaddingRangeLimit", "US", limit)
    assert np.abs(read(saved(made)) - read(encoded(np.pad(grey, 60)))).max() <= 1


RECTANGLE = {
    "ShutterLeftVerticalEdge": 41,
    "ShutterRightVerticalEdge": 340,
    "ShutterUpperHorizontalEdge": 21,
    "ShutterLowerHorizontalEdge": 250,
}
CIRCLE = {"CenterOfCircularShutter": [151, 201], "RadiusOfCircularShutter": 140}
TRIANGLE = {"VerticesOfThePolygonalShutter": [1, 1, 1, 301, 301, 1]}


@pytest.mark.parametrize(
    "shapes", [["RECTANGULAR"], ["CIRCULAR"], ["POLYGONAL"], ["RECTANGULAR", "CIRCULAR"]]
)
def test_a_shutter_covers_what_lies_outside_it(read, grey, shapes):
    y, x = np.indices(grey.shape)
    openings = {
        "RECTANGULAR": (x >= 40) & (x < 340) & (y >= 20) & (y < 250),
        "CIRCULAR": np.hypot(y - 150, x - 200) <= 140.5,
        "POLYGONAL": x + y <= 300,
    }
    inside = np.all([openings[shape] for shape in shapes], axis=0)
    values = np.where(inside, grey * (4095 / 255), 30000 + 50 * x).round().astype(np.uint16)
    file = dicom(values, ShutterShape=shapes, **RECTANGLE, **CIRCLE, **TRIANGLE)
    assert np.abs(read(file) - read(encoded(grey * inside))).mean() < 0.3


def test_a_shutter_without_an_opening_is_ignored(read, grey):
    edges = dict.fromkeys(RECTANGLE, 0)
    assert (read(dicom(grey, ShutterShape="RECTANGULAR", **edges)) == read(encoded(grey))).all()
