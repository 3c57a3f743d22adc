import numpy as np
import pydicom
import pytest

from conceptlens.bundle.manifest import IntendedUse
from conceptlens.images import open_image
from conceptlens.runtime.intended_use import check_use
from dicoms import dicom

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")

CHESTS = IntendedUse(modality=["CR", "DX"], body_part=["CHEST"], view=["PA", "AP"], ages=(1, 5))


def coded(value, meaning):
    item = pydicom.Dataset()
    item.update({"CodeValue": value, "CodingSchemeDesignator": "SCT", "CodeMeaning": meaning})
    return [item]


def codes(use=CHESTS, **tags):
    header = open_image(dicom(np.eye(4, dtype=np.uint8), **tags)).header
    return [notice.code for notice in check_use(header, use)]


@pytest.mark.parametrize(
    "tags",
    [
        *({"ViewPosition": each} for each in ("AP SUPINE", "POSTEROANTERIOR", "p.a.", "FRONTAL")),
        *({"BodyPartExamined": each} for each in ("PORT CHEST", "Thorax", "TÓRAX", "CHESTABDOMEN")),
        {"ViewCodeSequence": coded("272479007", "postero-anterior")},
        {"AnatomicRegionSequence": coded("51185008", "rinta"), "BodyPartExamined": "RINTAKEHA"},
        {"Modality": "RG"},
        {"Modality": "OT"},
        {"PatientAge": "000Y"},
        {"PatientOrientation": ["L", "F"]},
    ],
)
def test_a_frontal_chest_passes_however_it_is_written(tags):
    assert codes(**tags) == []


@pytest.mark.parametrize(
    "tags",
    [
        {"Modality": "CT"},
        {"BodyPartExamined": "LEFT KNEE"},
        {"ViewPosition": "LATERAL"},
        {"ViewCodeSequence": coded("399067008", "lateral")},
        {"ViewCodeSequence": coded("399173006", "vasen sivu")},
        {"ViewCodeSequence": coded("R-10236", "")},
        {"AnatomicRegionSequence": coded("72696002", "Knee")},
        {"PatientBirthDate": "19600101", "AcquisitionDate": "20200101"},
        {"PresentationIntentType": "FOR PROCESSING"},
        {"SOPClassUID": pydicom.uid.DigitalXRayImageStorageForProcessing},
    ],
)
def test_a_known_contradiction_counts_wherever_it_stands(tags):
    assert codes(**tags) == ["outside_intended_use"]


@pytest.mark.parametrize(
    ("tags", "code"),
    [
        ({"ViewPosition": "BEDSIDE"}, "unknown_term"),
        ({"BodyPartExamined": "ROOM 4"}, "unknown_term"),
        ({"PatientOrientation": ["R", "F"]}, "unusual_orientation"),
    ],
)
def test_a_doubt_gives_a_warning_and_no_refusal(tags, code):
    assert codes(**tags) == [code]


def test_raw_pixels_are_taken_by_a_model_for_them_and_doubted_by_one_for_anything():
    raw = {"PresentationIntentType": "FOR PROCESSING"}
    assert codes(IntendedUse(modality=("DX",), for_processing=True), **raw) == []
    assert codes(IntendedUse(), **raw) == ["for_processing"]


def test_a_models_own_term_needs_no_vocabulary():
    use = IntendedUse(body_part=["RETINA"])
    assert codes(use, BodyPartExamined="LEFT RETINA") == []
    assert codes(use, BodyPartExamined="KNEE") == ["outside_intended_use"]
