import shutil
import subprocess

import highdicom
import numpy as np
import pydicom
import pytest
from PIL import Image

from helpers import command, marks

pytestmark = pytest.mark.filterwarnings("ignore")

SLOPPY = {
    "PatientSex": "Male",
    "PatientAge": "51",
    "PatientName": "Müller^Zoë",
    "SpecificCharacterSet": "ISO_IR 100",
    "PatientBirthDate": "1970-13-45",
    "StudyDate": "2025.03.01",
    "StudyTime": "10:30",
    "AccessionNumber": "A" * 20,
}


@pytest.fixture(scope="module")
def results(marks_bundle, photo, tmp_path_factory):
    """Each study's results, by modality."""
    folder = tmp_path_factory.mktemp("dicom-results")
    (folder / "in").mkdir()
    files = [photo(n, marks(1, n % 2, n)) for n in range(8)]
    files += [photo(8, marks(1, 1, 8), **SLOPPY), photo(9, Image.new("L", (64, 64)))]
    files += [photo(10, marks(1, 1, 3), StudyInstanceUID="")]
    for number, content in enumerate(files):
        (folder / "in" / str(number)).write_bytes(content)
    for out in ("a.csv", "b.csv"):  # the second job must replace the first one's files
        options = ("--out", folder / out, "--dicom-out", folder / "out")
        command("score", folder / "in", "--model", marks_bundle, *options)
    assert "No DICOM result: its StudyInstanceUID" in (folder / "a.csv").read_text()
    studies = {}
    for each in map(pydicom.dcmread, folder.glob("out/*/*.dcm")):
        study = studies.setdefault(int(each.StudyInstanceUID.split(".")[-1]), {})
        assert study.setdefault(each.Modality, each) is each
    return studies


def findings(report):
    groups = highdicom.sr.srread(report.filename).content.get_image_measurement_groups()
    return {
        group.finding_type.meaning: {m.name.meaning: m.value for m in group.get_measurements()}
        for group in groups
        if group.finding_type is not None
    }


def test_the_report_has_predicts_numbers_and_names_the_algorithm(results, marks_model):
    report, prediction = results[1]["SR"], marks_model.predict(marks(1, 1, 1))
    found = findings(report)
    assert found.keys() == {"bright", "dark"}
    for label in (each for each in prediction.labels if each.reliable):
        numbers = found[label.name]
        assert numbers.pop("Probability") == pytest.approx(label.probability, abs=1e-4)
        assert numbers.pop("Threshold") == pytest.approx(label.threshold, abs=1e-4)
        assert sum(numbers.values()) == pytest.approx(label.logit, abs=1e-3)
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    for each in results[1].values():
        assert marks_model.version in each.ManufacturerModelName and each.PatientID == "P1"
        assert "RESEARCH USE" in each.SeriesDescription and each.SeriesInstanceUID != "1.2.3.1.1"


def test_the_capture_shows_the_unaltered_image(results):
    shown = results[1]["OT"].pixel_array[60 : 60 + 384, 8 : 8 + 384, 0]
    assert (shown == np.asarray(marks(1, 1, 1).resize((384, 384), Image.Resampling.LANCZOS))).all()


def test_an_unfamiliar_image_or_an_unreliable_label_gives_no_finding(results, marks_model):
    assert list(results[9]) == ["SR"] and findings(results[9]["SR"]) == {}
    predicted = (marks_model.predict(marks(1, n % 2, n)).predicted for n in range(8))
    assert any("rare" in each for each in predicted)
    assert not any("rare" in findings(study["SR"]) for study in results.values())


def test_sloppy_tags_are_mended_or_left_empty(results):
    for each in results[8].values():
        assert (each.PatientSex, each.PatientName, each.StudyDate) == (
            "M",
            "Müller^Zoë",
            "20250301",
        )
        assert not each.PatientBirthDate and "PatientAge" not in each


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dciodvfy, from dicom3tools")
def test_every_result_passes_dciodvfy(results):
    for each in (each for study in results.values() for each in study.values()):
        verdict = subprocess.run(["dciodvfy", each.filename], capture_output=True).stderr
        assert b"Error" not in verdict and (b"ComprehensiveSR" in verdict or b"SCImage" in verdict)
