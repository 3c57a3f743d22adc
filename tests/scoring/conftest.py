import csv

import pytest

from dicoms import dicom
from helpers import COLOURS, command, disc, encoded


@pytest.fixture(scope="session")
def many(tmp_path_factory):
    """Enough files for a job to be interrupted."""
    folder = tmp_path_factory.mktemp("many")
    for number in range(60):
        content = encoded(disc(list(COLOURS)[number % 3], number, side=256))
        (folder / str(number)).mkdir()
        (folder / str(number) / "0.png").write_bytes(content)
        for copy in range(1, 25):
            (folder / str(number) / f"{copy}.png").hardlink_to(folder / str(number) / "0.png")
    return folder


@pytest.fixture(scope="session")
def many_scored(many, bundle, tmp_path_factory):
    out = tmp_path_factory.mktemp("many-scored") / "results.csv"
    command("score", many, "--model", bundle, "--out", out)
    return out


@pytest.fixture(scope="session")
def rows_of():
    def read(path):
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        assert len({row["file"] for row in rows}) == len(rows)
        return {row["file"]: row for row in rows}

    return read


@pytest.fixture(scope="session")
def photo():
    """A DICOM file that the discs model is for, in a study of its own."""

    def make(number, image=None, **tags):
        usual = {"Modality": "XC", "PatientID": f"P{number}", "StudyDate": "20250301"}
        uids = {"StudyInstanceUID": f"1.2.3.{number}", "SeriesInstanceUID": f"1.2.3.{number}.1"}
        return dicom(image or disc("red", number), **{**usual, **uids, **tags})

    return make
