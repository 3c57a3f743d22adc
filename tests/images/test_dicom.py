import contextlib
import importlib.util
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut

from conceptlens.errors import (
    ConceptLensError,
    MachineFault,
    MultiFrame,
    NotAnImage,
    TooLarge,
    UnreadableImage,
)
from conceptlens.images import isolation, open_image
from dicoms import dataset, dicom, lut, saved, with_frame
from helpers import encoded

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")

FOLDERS = [
    Path(pydicom.__file__).parent / "data" / "test_files",
    Path(importlib.util.find_spec("data_store").origin).parent / "data",
]
SHIPPED = {path.name: path for folder in FOLDERS for path in sorted(folder.glob("*.dcm"))}


def twins(g):
    """Many ways to store the picture g, whose values are 0..255."""
    u, window = g.astype(np.uint16), {"WindowCenter": 128, "WindowWidth": 256}
    twelve = (g * (4095 / 255)).round().astype(np.uint16)
    sigmoid = (2000 + 250 * np.log(g / (255 - g))).round().astype(np.uint16)
    enhanced, macro = pydicom.Dataset(), pydicom.Dataset()
    macro.update({"WindowCenter": 1128, "WindowWidth": 256})
    enhanced.FrameVOILUTSequence = [macro]
    return {
        "8 bits": dicom(g),
        "no window, 12 bits": dicom(twelve, bits=12),
        "no window, 12 bits used of 16": dicom(twelve),
        "signed 12 bits in 16": dicom(twelve.astype(np.int16) - 2048, bits=12),
        "signed, windowed": dicom(
            u.astype(np.int16) - 900, bits=12, WindowCenter=-772, WindowWidth=256
        ),
        "MONOCHROME1": dicom(255 - g, "MONOCHROME1"),
        "INVERSE": dicom(255 - g, PresentationLUTShape="INVERSE"),
        "MONOCHROME1 and INVERSE": dicom(255 - g, "MONOCHROME1", PresentationLUTShape="INVERSE"),
        "MONOCHROME1, windowed": dicom(755 - u, "MONOCHROME1", WindowCenter=628, WindowWidth=256),
        "rescaled": dicom(u * 4 + 400, RescaleSlope=0.25, RescaleIntercept=-100, **window),
        "negative slope": dicom(1000 - u, RescaleSlope=-1, RescaleIntercept=1000, **window),
        "negative slope, no window": dicom(
            4095 - twelve, bits=12, RescaleSlope=-1, RescaleIntercept=0
        ),
        "several windows": dicom(u + 300, WindowCenter=[428, 50], WindowWidth=[256, 10]),
        "an unusable window": dicom(g, WindowCenter=0, WindowWidth=0),
        "an empty window": dicom(g, WindowCenter=None, WindowWidth=None),
        "LINEAR_EXACT": dicom(
            u, WindowCenter=127.5, WindowWidth=255, VOILUTFunction="LINEAR_EXACT"
        ),
        "SIGMOID": dicom(sigmoid, WindowCenter=2000, WindowWidth=1000, VOILUTFunction="SIGMOID"),
        "VOI LUT": dicom(355 - u, VOILUTSequence=lut(np.arange(256)[::-1] * 257, 100, 16)),
        "modality LUT": dicom(
            255 - u, ModalityLUTSequence=lut(np.arange(256)[::-1], 0, 16), **window
        ),
        "functional groups": dicom(u + 1000, SharedFunctionalGroupsSequence=[enhanced]),
        "grey as RGB": dicom(np.dstack([g] * 3)),
    }


@pytest.mark.parametrize("name", twins(np.full((2, 2), 9, np.uint8)))
def test_twins_give_the_same_pixels(read, grey, name):
    assert np.abs(read(twins(grey)[name]) - read(encoded(grey))).max() <= 1


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
        uid.JPEG2000Lossless,
    ],
)
def test_lossless_syntaxes_give_the_same_pixels(read, grey, syntax):
    made = dataset(grey.astype(np.uint16) * 257)
    if syntax.is_compressed:
        made.compress(syntax)
    made.file_meta.TransferSyntaxUID = syntax
    assert (read(saved(made)) == read(encoded(grey))).all()


@pytest.mark.parametrize(
    ("photometric", "tags"),
    [
        ("MONOCHROME2", {}),
        ("MONOCHROME1", {}),
        ("MONOCHROME2", {"WindowCenter": 99, "WindowWidth": 40}),
    ],
)
def test_jpeg_baseline_matches_its_uncompressed_twin(read, grey, photometric, tags):
    frame = encoded(grey, "JPEG", quality=100)
    file = with_frame(dataset(grey, photometric, **tags), frame, uid.JPEGBaseline8Bit)
    assert np.abs(read(file) - read(dicom(grey, photometric, **tags))).max() <= 3


@pytest.mark.parametrize("implicit", [True, False])
def test_a_file_without_preamble_or_meta_is_recognised(read, grey, implicit):
    made, whole = dataset(grey), dicom(grey)
    del made.file_meta
    bare = saved(made, enforce_file_format=False, implicit_vr=implicit, little_endian=True)
    for file in (bare, whole[128:], whole[132:]):
        assert (read(file) == read(encoded(grey))).all()


@pytest.mark.parametrize(
    ("first", "second", "tolerance"),
    [
        ("MR_small", "MR_small_RLE", 0),
        ("MR_small", "MR_small_bigendian", 0),
        ("MR_small", "MR_small_implicit", 0),
        ("MR_small", "MR_small_jp2klossless", 0),
        ("MR_small", "MR_small_jpeg_ls_lossless", 0),
        ("RG1_UNCR", "RG1_J2KR", 0),
        ("RG3_UNCR", "RG3_J2KR", 0),
        ("US1_UNCR", "US1_J2KR", 0),
        ("OBXXXX1A", "OBXXXX1A_rle", 0),
        ("OBXXXX1A", "OBXXXX1A_expb", 0),
        ("SC_rgb", "SC_rgb_jpeg_gdcm", 0),
        ("SC_rgb", "SC_rgb_16bit", 0),
        ("SC_rgb", "SC_rgb_32bit", 0),
        ("SC_rgb", "SC_rgb_dcmtk_+eb+cr", 2),
        ("SC_rgb", "SC_rgb_jpeg_dcmtk", 2),
        ("SC_rgb", "SC_ybr_full_uncompressed", 2),
        ("SC_rgb", "SC_ybr_full_422_uncompressed", 4),
    ],
)
def test_shipped_twins_agree(read, first, second, tolerance):
    a, b = (read(SHIPPED[f"{name}.dcm"], 3) for name in (first, second))
    assert a.std() > 10 and np.abs(a - b).mean() <= tolerance


@pytest.mark.parametrize(
    "name", ["RG1_UNCR", "RG3_UNCR", "MR_small", "mlut_18", "vlut_04", "OBXXXX1A"]
)
def test_shipped_files_look_as_pydicom_shows_them(read, name):
    source = pydicom.dcmread(SHIPPED[f"{name}.dcm"])
    if source.PhotometricInterpretation == "PALETTE COLOR":
        shown = apply_color_lut(source.pixel_array, source)
    else:
        shown = apply_voi_lut(apply_modality_lut(source.pixel_array, source), source).astype(float)
        shown *= -1 if source.PhotometricInterpretation == "MONOCHROME1" else 1
    shown = ((shown - shown.min()) / np.ptp(shown) * 255).round().astype(np.uint8)
    ours, theirs = read(SHIPPED[f"{name}.dcm"], 3), read(encoded(shown), 3)
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.999 and np.ptp(ours) > 150


def test_every_shipped_file_is_read_or_refused_with_a_reason(read):
    unreadable, decoded = set(), 0
    for name, path in SHIPPED.items():
        try:
            decoded += read(path).shape == (64, 64, 1)
        except (MultiFrame, NotAnImage):
            pass
        except (UnreadableImage, TooLarge):
            unreadable.add(name.removesuffix(".dcm"))
    cut_short = {"MR_truncated", "emri_small_jpeg_2k_lossless_too_short"}
    malformed = {"badVR", "JPEG2000-embedded-sequence-delimiter"}
    fragments = {"UN_sequence", "empty_charset_LEI", "meta_missing_tsyntax", "nested_priv_SQ"}
    fragments |= {"no_meta_group_length", "priv_SQ"}
    assert decoded >= 99
    assert unreadable == cut_short | malformed | fragments


def test_an_undecodable_syntax_is_named(read, grey):
    with pytest.raises(UnreadableImage, match="MPEG2"):
        read(with_frame(dataset(grey), b"\0\0\1\xb3", uid.MPEG2MPML))


def test_twelve_bit_jpeg_matches_its_uncompressed_twin(read, grey):
    twelve = grey.astype(np.uint16) * 16
    frame = imagecodecs.jpeg8_encode(twelve, level=100, bitspersample=12)
    file = with_frame(dataset(twelve, bits=12), frame, uid.JPEGExtended12Bit)
    assert np.abs(read(file) - read(encoded(grey))).max() <= 2


@pytest.mark.parametrize("padding", [b"\xff" * 40, b" " * 1000, b"left over in the buffer!"])
def test_bytes_after_a_jpegs_end_are_no_damage(read, grey, padding):
    frame = encoded(grey, "JPEG")
    files = (with_frame(dataset(grey), frame + end, uid.JPEGBaseline8Bit) for end in (padding, b""))
    assert np.array_equal(*map(read, files))


@pytest.mark.parametrize(
    "name", ["emri_small.dcm", "SC_rgb_rle_2frame.dcm", "examples_ybr_color.dcm"]
)
def test_several_frames_are_refused(read, name):
    with pytest.raises(MultiFrame):
        read(SHIPPED[name])


def test_frames_that_the_tags_dont_declare_are_refused(read, grey):
    made = dataset(grey)
    made.PixelData *= 2
    with pytest.raises(MultiFrame):
        read(saved(made))


def test_files_that_hold_no_image_say_what_they_are(read):
    state = pydicom.Dataset()
    state.SOPClassUID, state.SOPInstanceUID = uid.GrayscaleSoftcopyPresentationStateStorage, "1.2"
    for source, kind in [
        (SHIPPED["test-SR.dcm"], "SR"),
        (FOLDERS[0] / "dicomdirtests" / "DICOMDIR", "Directory"),
        (saved(state, implicit_vr=True), "Presentation State"),
    ]:
        with pytest.raises(NotAnImage, match=kind):
            read(source)


@pytest.mark.parametrize(
    "name", ["MR_small", "MR_small_RLE", "MR_small_jpeg_ls_lossless", "RG3_J2KI"]
)
@pytest.mark.parametrize("kept", [0.1, 0.5, 0.9])
def test_a_truncated_file_is_damaged_not_skipped(read, name, kept):
    content = SHIPPED[f"{name}.dcm"].read_bytes()
    with pytest.raises(UnreadableImage):
        read(content[: int(len(content) * kept)])


def test_huge_declared_sizes_are_refused_before_decoding(read, grey):
    frame = bytearray(encoded(grey, "JPEG"))
    struct.pack_into(">HH", frame, frame.index(b"\xff\xc0") + 5, 30000, 30000)
    bomb = dataset(grey, EncapsulatedDocument=bytes(129 * 2**20))
    bomb.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    for file in (
        dicom(grey, Rows=30000, Columns=30000),
        with_frame(dataset(grey), bytes(frame), uid.JPEGLossless),
        saved(bomb),
    ):
        with pytest.raises(TooLarge):
            read(file)


def test_a_decoder_that_dies_costs_one_file(read, monkeypatch):
    path = SHIPPED["MR_small_jpeg_ls_lossless.dcm"]
    expected, take = read(path), isolation._take_worker

    def dying():
        helper = take()
        helper.kill()
        return helper

    with monkeypatch.context() as patch, pytest.raises(MachineFault, match="killed"):
        patch.setattr(isolation, "_take_worker", dying)
        read(path)
    assert (read(path) == expected).all()


@settings(max_examples=150)
@given(
    st.sampled_from(["MR_small", "MR_small_RLE", "MR_small_jp2klossless", "SC_rgb_jpeg_gdcm"]),
    st.dictionaries(st.integers(132, 2200), st.integers(0, 255), max_size=4),
)
def test_damage_gives_pixels_or_a_clear_error(read, name, damage):
    file = bytearray(SHIPPED[f"{name}.dcm"].read_bytes())
    for place, value in damage.items():
        file[place] = value
    with contextlib.suppress(ConceptLensError):
        assert read(bytes(file)).shape == (64, 64, 1)


@pytest.mark.parametrize(
    ("tags", "years"),
    [
        ({"PatientAge": "018M"}, 1.5),
        ({"PatientAge": "51"}, 51),
        ({"PatientBirthDate": "20000101", "StudyDate": "20040101"}, 4),
        ({"PatientBirthDate": "19000101", "StudyDate": "20240101"}, None),
        ({"PatientAge": "old"}, None),
        ({"PatientAge": "000Y"}, None),
        ({"PatientAge": "000D"}, 0),
        ({"PatientAge": "000Y", "PatientBirthDate": "20000101", "AcquisitionDate": "20040101"}, 4),
        ({"PatientBirthDate": "2000.01.01", "AcquisitionDateTime": "20040101120000"}, 4),
        ({"PatientBirthDate": "20240101", "StudyDate": "20240101"}, None),
    ],
)
def test_ages_are_read_leniently(grey, tags, years):
    assert open_image(dicom(grey, **tags)).header.age == years
