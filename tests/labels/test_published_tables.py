"""The layouts in which the large chest X-ray sets are published, with made-up content."""

import gzip

import numpy as np
import pytest

from conceptlens.labels import Columns, paths, read_dataset
from layouts import write_chexpert, write_mimic, write_nih, write_padchest


@pytest.mark.parametrize("folder", ["CheXpert-v1.0-small", "renamed"])
def test_chexpert(tmp_path, folder):
    table = write_chexpert(tmp_path / folder, 40)
    dataset = read_dataset(table)
    assert (len(dataset.files), len(set(dataset.groups))) == (40, 20)
    assert dataset.files[3] == table.parent / "train/patient00001/study2/view1_frontal.jpg"
    notes = " ".join(dataset.notes)
    assert "Blank and so absent" in notes and "-1 or N/A and so unknown: 10 label cells" in notes
    unknown = read_dataset(table, Columns(blank="unknown"))
    assert np.isnan(dataset.targets).sum() == 10 < np.isnan(unknown.targets).sum()


def test_files_that_share_a_name_are_found_in_linear_time(tmp_path, monkeypatch):
    table, plain, compared = write_chexpert(tmp_path, 1000), paths._plain, []
    monkeypatch.setattr(paths, "_plain", lambda text: compared.append(text) or plain(text))
    assert len(read_dataset(table).files) == 1000 and 1000 < len(compared) < 12 * 1000


def test_mimic(tmp_path):
    table = write_mimic(tmp_path, 40)
    with gzip.open(table, "at") as file:
        file.write("10000099,59999999,1.0,,\n")
    dataset = read_dataset(table)
    assert (len(dataset.files), len(set(dataset.groups))) == (40, 10)
    np.testing.assert_array_equal(dataset.targets[::2], dataset.targets[1::2])
    assert "the study has no folder: 1 row (line 22)" in " ".join(dataset.notes)


def test_padchest(tmp_path):
    dataset = read_dataset(write_padchest(tmp_path, 40))
    assert dataset.labels == ["COPD signs", "normal", "pleural effusion"]
    assert dataset.targets[:3].tolist() == [[0, 1, 0], [1, 0, 1], [0, 0, 1]]
    assert len(dataset.files) == 30 and "10 rows have no label" in dataset.notes[-1]


def test_nih(tmp_path):
    dataset = read_dataset(write_nih(tmp_path, 40))
    assert (len(dataset.files), dataset.labels) == (40, ["Effusion", "Mass"])
