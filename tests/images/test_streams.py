"""What a DICOM file's compressed frame says of itself wins over its tags."""

import imagecodecs
import numpy as np
import pytest
from pydicom import uid

from dicoms import dataset, with_frame
from helpers import encoded

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")

CODECS = {
    "JPEG": (lambda p: encoded(p, "JPEG", quality=98), uid.JPEGBaseline8Bit),
    "JPEG in RGB": (lambda p: encoded(p, "JPEG", quality=98, keep_rgb=True), uid.JPEGBaseline8Bit),
    "lossless JPEG": (
        lambda p: imagecodecs.jpeg8_encode(p, lossless=True, predictor=1),
        uid.JPEGLosslessSV1,
    ),
    "JPEG-LS": (imagecodecs.jpegls_encode, uid.JPEGLSLossless),
    "JPEG 2000": (lambda p: imagecodecs.jpeg2k_encode(p, codecformat="j2k"), uid.JPEG2000Lossless),
    "JP2": (lambda p: imagecodecs.jpeg2k_encode(p, codecformat="jp2"), uid.JPEG2000Lossless),
}
LIES = [
    {},
    {"PlanarConfiguration": 1},
    {"Rows": 404, "Columns": 300},
    {"Rows": 298},
    {"BitsAllocated": 16, "BitsStored": 12, "HighBit": 11},
    {"SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2"},
    {"SamplesPerPixel": 3, "PhotometricInterpretation": "RGB"},
]


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("picture", ["grey", "colour"])
def test_no_tag_about_the_layout_changes_the_picture(read, request, codec, picture):
    pixels, (encode, syntax) = request.getfixturevalue(picture), CODECS[codec]
    frame, expected = bytes(encode(pixels)), read(encoded(pixels), 3)
    files = [with_frame(dataset(pixels, **tags), frame, syntax) for tags in LIES]
    files += [with_frame(dataset(pixels), frame, other) for _, other in CODECS.values()]
    for number, file in enumerate(files):
        assert np.abs(read(file, 3) - expected).mean() < 1, number


@pytest.mark.parametrize("codec", ["JPEG", "JPEG in RGB", "JPEG 2000"])
@pytest.mark.parametrize("tag", ["RGB", "YBR_FULL", "YBR_FULL_422", "YBR_RCT"])
def test_a_stream_that_names_its_colours_is_believed(read, colour, codec, tag):
    encode, syntax = CODECS[codec]
    file = with_frame(dataset(colour, PhotometricInterpretation=tag), bytes(encode(colour)), syntax)
    assert np.abs(read(file, 3) - read(encoded(colour), 3)).mean() < 1


@pytest.mark.parametrize("codec", ["JPEG-LS", "JPEG 2000"])
def test_a_deep_stream_under_tags_of_eight_bits_keeps_its_depth(read, grey, codec):
    encode, syntax = CODECS[codec]
    file = with_frame(dataset(grey), bytes(encode(grey.astype(np.uint16) * 257)), syntax)
    assert (read(file) == read(encoded(grey))).all()
