import numpy as np
import pytest

from conceptlens.errors import InvalidData
from conceptlens.images import Preprocessing
from conceptlens.labels import read_dataset
from conceptlens.labels.loading import ImageStream
from dicoms import dicom


def make(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root


def test_class_folders_ignore_hidden_files_and_link_loops(tmp_path):
    make(tmp_path, "b/1.png", "a/deep/2.png", "a/.DS_Store", "a/._2.png", "__MACOSX/a/x", "x.txt")
    (tmp_path / "a" / "loop").symlink_to(tmp_path / "a")
    (tmp_path / "counts.csv").write_text("class,count\na,1")
    dataset = read_dataset(tmp_path)
    assert (dataset.labels, [file.name for file in dataset.files]) == (
        ["a", "b"],
        ["2.png", "1.png"],
    )


def test_split_folders_give_the_splits(tmp_path):
    dataset = read_dataset(make(tmp_path, "Train/a/1", "Train/b/2", "valid/a/3", "test/b/4"))
    splits = {file.name: split for file, split in zip(dataset.files, dataset.splits, strict=True)}
    assert splits == {"1": "train", "2": "train", "3": "val", "4": "test"}


@pytest.mark.parametrize(
    ("paths", "cause"), [(["train/a/1", "a/2"], "split folders beside"), (["1.png"], "neither")]
)
def test_unclear_layouts_are_refused(tmp_path, paths, cause):
    with pytest.raises(InvalidData, match=cause):
        read_dataset(make(tmp_path, *paths))


def test_dicom_is_grouped_by_patient_and_unreadable_files_are_reported(tmp_path):
    make(tmp_path, "a/1", "a/2", "b/3", "b/empty")
    for path, patient in (("a/1", "x"), ("a/2", "y"), ("b/3", "x")):
        (tmp_path / path).write_bytes(dicom(np.eye(8, dtype=np.uint8), PatientID=patient))
    stream = ImageStream(read_dataset(tmp_path), Preprocessing(size=64, channels=1))
    assert sum(map(len, stream)) == 3
    assert stream.readable().groups == ["x", "y", "x"]
    assert "empty: The file is empty" in stream.readable().notes[0]


def test_only_spellings_of_one_name_are_one_class_and_that_is_said(tmp_path):
    names = ["1_11", "11_1", "normal", "normal.", "\uff4eormal", "Normal"]
    dataset = read_dataset(make(tmp_path, "normal/2", "loose.png", *(f"{n}/1" for n in names)))
    assert dataset.labels == ["11_1", "1_11", "normal"]
    merged, loose = dataset.notes
    assert "'normal.' as 'normal' (1 image)" in merged and "1 file, such as" in loose
