"""Data sets in the forms in which people publish them, with generated images."""

import csv
import json
import shutil
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw

from conceptlens.errors import InvalidData
from conceptlens.images import Preprocessing
from conceptlens.labels import Columns, read_dataset
from conceptlens.labels.loading import ImageStream
from dicoms import dicom
from helpers import command


def scan(seed, size=(96, 80)):
    """Smooth, and unlike any other."""
    coarse = np.random.default_rng(seed).integers(30, 220, (6, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def mask(seed):
    image = Image.new("L", (96, 80))
    ImageDraw.Draw(image).circle((40 + seed % 9, 40), 20, 255)
    return image


def save(root, paths, draw=scan, first=0):
    for seed, path in enumerate(paths, first):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        draw(seed).save(root / path)


def write(path, *rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def each_of(pattern):
    return [pattern.format(c=name, n=n) for name in ("benign", "malignant") for n in range(4)]


def counts(dataset):
    return dict(zip(dataset.labels, (dataset.targets == 1).sum(0).tolist(), strict=True))


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("{c}/{c} ({n}).png", "{c}/{c} ({n})_mask.png"),
        ("{c}/{c} ({n}).png", "{c}/{c} ({n})_mask_1.png"),
        ("{c}/{n}.jpg", "{c}/mask_{n}.png"),
        ("{c}/IMD{n}.bmp", "{c}/IMD{n}_lesion.bmp"),
        ("{c}/{n}.jpg", "{c}/{n}-GT.jpg"),
        ("{c}/{n}.jpg", "{c}/{n}.png"),
        ("{c}/images/{n}.png", "{c}/masks/{n}.png"),
        ("images/{c}/{n}.png", "masks/{c}/{n}.png"),
        ("{c}/{c}{n}.png", "Ground Truth/{c}{n}_segmentation.png"),
        ("train/{c}/{n}.png", "train_masks/{c}/{n}.png"),
    ],
)
def test_masks_are_taken_as_masks(tmp_path, images, masks):
    save(tmp_path, each_of(images))
    save(tmp_path, each_of(masks), mask)
    dataset = read_dataset(tmp_path)
    assert counts(dataset) == {"benign": 4, "malignant": 4}
    assert dataset.files == [tmp_path / each for each in each_of(images)]
    assert dataset.masks == [(tmp_path / each,) for each in each_of(masks)]


def test_photographs_of_masks_and_further_views_are_images(tmp_path):
    save(
        tmp_path, [f"{c}/{n}{v}.png" for c in ("mask", "face") for n in "12" for v in ("", "_left")]
    )
    assert counts(read_dataset(tmp_path)) == {"face": 4, "mask": 4}


@pytest.mark.parametrize(
    "pattern",
    [
        "{s}_images/{c}/{n}.png",
        "Study/{s}Set/{c}/{n}.png",
        "seg_{s}/seg_{s}/{c}/{n}.png",
        "data/{s}/images/{c}/{n}.png",
        "{c}/{s}/{n}.png",
    ],
)
def test_splits_and_wrappers_are_no_classes(tmp_path, pattern):
    for split in ("train", "test"):
        save(tmp_path, each_of(pattern.replace("{s}", split)))
    dataset = read_dataset(tmp_path)
    assert counts(dataset) == {"benign": 8, "malignant": 8}
    assert sorted(dataset.splits) == ["test"] * 8 + ["train"] * 8


@pytest.mark.parametrize(
    "names",
    [
        ("train_images", "test_images"),
        ("images_001", "images_002"),
        ("patient1", "patient2"),
        ("fold0", "fold1"),
    ],
)
def test_folders_that_only_hold_images_are_refused_without_a_table(tmp_path, names):
    save(tmp_path, [f"{name}/{n}.png" for name in names for n in range(3)])
    with pytest.raises(InvalidData, match="neither a table"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "header", [("id_code", "diagnosis"), ("Id", "Category"), ("scan", "level")]
)
def test_a_competitions_folder_is_read_by_its_training_table(tmp_path, header):
    save(tmp_path, [f"{split}_images/{n}.png" for split in ("train", "test") for n in range(12)])
    write(tmp_path / "train.csv", header, *([n, n % 3] for n in range(12)))
    write(tmp_path / "test.csv", header[:1], *([n] for n in range(12)))
    write(tmp_path / "sample_submission.csv", header, *([n, 0] for n in range(12)))
    dataset = read_dataset(tmp_path)
    assert counts(dataset) == {"0": 4, "1": 4, "2": 4} and not any(dataset.splits)
    assert {file.parent.name for file in dataset.files} == {"train_images"}


@pytest.mark.parametrize("patient", ["{p}", "Patient_{p}"])
def test_a_folder_for_each_patient_gives_the_groups(tmp_path, patient):
    save(tmp_path, [f"{patient.format(p=100 + p)}/{c}/1.png" for p in range(12) for c in "01"])
    dataset = read_dataset(tmp_path)
    assert counts(dataset) == {"0": 12, "1": 12} and len(set(dataset.groups)) == 12


def test_a_table_that_lists_a_folder_gives_way_to_its_masks_and_its_classes(tmp_path):
    images, masks = each_of("{c}/{n}.png"), each_of("{c}/{n}_mask.png")
    save(tmp_path, images)
    save(tmp_path, masks, mask)
    for column, cell in (("label", lambda path: path.split("/")[0]), ("width", lambda path: 96)):
        write(tmp_path / "files.csv", ["path", column], *([e, cell(e)] for e in images + masks))
        dataset = read_dataset(tmp_path)
        assert counts(dataset) == {"benign": 4, "malignant": 4} and all(dataset.masks)


def test_label_studios_export(tmp_path):
    save(tmp_path, [f"photos/leaf {n}.png" for n in range(12)])
    choices = ["scab", "rust", '{"choices": ["scab", "rust"]}']
    rows = ([n, 1, choices[n % 3], f"/data/upload/3/{n:08x}-leaf%20{n}.png"] for n in range(12))
    write(tmp_path / "project-3.csv", ["annotation_id", "annotator", "choice", "image"], *rows)
    assert counts(read_dataset(tmp_path)) == {"rust": 8, "scab": 8}


def test_roboflows_export_has_a_table_in_each_split(tmp_path):
    for split in ("train", "valid", "test"):
        names = [f"{split}{n // 2}_jpg.rf.{n:032x}.jpg" for n in range(5)]
        save(tmp_path / split, names)
        rows = [[name, n % 2, 1 - n % 2, 0] for n, name in enumerate(names[:4])]
        header = ["filename", " rust", " scab", " Unlabeled"]
        write(tmp_path / split / "_classes.csv", header, *rows, [names[4], 0, 0, 1])
    dataset = read_dataset(tmp_path)
    assert (counts(dataset), dataset.task) == ({"rust": 6, "scab": 6}, "exclusive")
    assert dataset.splits == ["train"] * 4 + ["val"] * 4 + ["test"] * 4
    assert len(set(dataset.groups)) == 6


@pytest.fixture
def table(tmp_path):
    """Reads a table of twelve images, whose cells are those given, in turn."""
    save(tmp_path, [f"{n}.png" for n in range(12)])

    def read(columns, expected=(), **chosen):
        rows = ([f"{n}.png", *(own[n % len(own)] for own in columns.values())] for n in range(12))
        path = write(tmp_path / "t.csv", ["image", *columns], *rows)
        return read_dataset(path, Columns(**chosen), expected=expected)

    return read


@pytest.mark.parametrize(
    "both",
    ['{"choices": ["scab", "rust"]}', '[{"choices":["scab","rust"]}]', "('scab', 'rust')"]
    + ["scab;rust", "scab, rust", "[scab, rust]", '{"scab": true, "rust": true, "rot": false}'],
)
def test_a_cell_with_several_labels_has_each(table, both):
    dataset = table({"choice": ["scab", "rust", both]})
    assert (counts(dataset), dataset.task) == ({"rust": 8, "scab": 8}, "multilabel")


@pytest.mark.parametrize("joiner", [" ", "+", "_", " and ", "/"])
def test_a_class_that_is_made_of_others_is_asked_about(table, joiner):
    columns = {"label": ["scab", "rust", both := f"scab{joiner}rust"]}
    with pytest.raises(InvalidData, match="line 4.*--label-separator"):
        table(columns)
    assert counts(table(columns, separator=joiner)) == {"rust": 8, "scab": 8}
    assert counts(table(columns, separator="none"))[both] == 4
    assert counts(table(columns, expected=["scab", "rust", both]))[both] == 4


def test_so_is_a_class_folder(tmp_path):
    save(tmp_path, ["scab/1.png", "rust/1.png", "scab+rust/1.png"])
    with pytest.raises(InvalidData, match="--label-separator"):
        read_dataset(tmp_path)
    assert counts(read_dataset(tmp_path, Columns(separator="+"))) == {"rust": 2, "scab": 2}


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"label": ["leaf"], "kind": ["scab", "rust"]}, "'leaf' in every row"),
        (
            {"diagnosis": ["unknown", "unknown", "nevus"]},
            "8 of 12 rows that the answer isn't known",
        ),
        ({"diagnosis": ["nevus", "melanoma"], "target": [0, 1]}, "'diagnosis' or 'target'"),
        ({"tumour": ["glioma", "none"], "smoker": [0, 0, 1]}, "'smoker' or 'tumour'"),
        ({"category": ["a", "b"], "x": [0, 1], "y": [1, 1, 0]}, "'category' or 'x' or 'y'"),
    ],
)
def test_a_doubtful_label_column_is_asked_about(table, columns, cause):
    with pytest.raises(InvalidData, match=f"{cause}.*--label-column"):
        table(columns)
    assert table(columns, labels=list(columns)[-1:]).labels


def test_a_models_labels_settle_the_column_and_sex_is_no_label(table):
    columns = {"diagnosis": ["nevus", "unknown"], "dx": ["benign", "malignant"]}
    assert table(columns, expected=["benign", "malignant"]).labels == ["benign", "malignant"]
    assert table({"sex": [0, 1], "cancer": [0, 0, 1]}).labels == ["cancer"]
    assert counts(table({"label": ["a", "b", "Unknown"]})) == {"a": 4, "b": 4}


def test_blanks_are_absent_where_a_table_marks_only_what_is_there(table):
    ticks = {"rust": [1, "", ""], "scab": ["", 1, 1, ""]}
    assert not np.isnan(table(ticks).targets).any()
    assert np.isnan(table(ticks, blank="unknown").targets).any()
    assert np.isnan(table(ticks | {"rot": [0, 1]}).targets).any()


def read_all(dataset):
    stream = ImageStream(dataset, Preprocessing(size=64, channels=3))
    list(stream)
    return stream.readable()


def test_copies_are_found_in_other_formats_and_sizes_and_join_their_groups(tmp_path):
    save(tmp_path, [f"{'ab'[n % 2]}/{n}.png" for n in range(60)])
    shutil.copy(tmp_path / "a/0.png", tmp_path / "a/same.png")
    scan(2).save(tmp_path / "a/again.jpg", quality=80)
    scan(4).resize((200, 167)).save(tmp_path / "b/larger.bmp")
    dataset = read_all(read_dataset(tmp_path))
    found = sorted(sorted(dataset.files[row].stem for row in rows) for rows in dataset.copied())
    assert found == [["0", "same"], ["2", "again"], ["4", "larger"]]
    assert len(set(dataset.group_numbers())) == 60
    assert "different labels: a/4.png = b/larger.bmp." in dataset.notes[-1]


def test_drawings_that_differ_a_little_are_no_copies(tmp_path):
    def drawing(seed):
        noise = np.random.default_rng(seed).normal(0, 3, (80, 96))
        return Image.fromarray((np.asarray(mask(0)) * 0.6 + 50 + noise).astype(np.uint8))

    save(tmp_path, [f"{'ab'[n % 2]}/{n}.png" for n in range(40)], drawing)
    assert not read_all(read_dataset(tmp_path)).copied()


def test_inspect_says_all_of_it_and_draws_each_label_without_torch(tmp_path):
    save(tmp_path / "data/images", [f"{n}.png" for n in range(6)])
    save(tmp_path / "data/masks", [f"{n}.png" for n in range(6)], mask)
    shutil.copy(tmp_path / "data/images/0.png", tmp_path / "data/images/2.png")
    (tmp_path / "data/images/5.png").write_bytes(b"\x89PNG")
    rows = ([n, "ab"[n % 2], f"masks/{n}.png", f"p{n // 2}", 50] for n in range(6))
    write(tmp_path / "data/cases.csv", ["scan", "diagnosis", "mask", "patient", "age"], *rows)
    without_torch = (
        "import sys; sys.modules['torch'] = None; from conceptlens.cli import main; main()"
    )
    program = [sys.executable, "-c", without_torch]
    said = command("inspect", "data", "--out", "sheet.png", program=program, cwd=tmp_path).stdout
    for part in (
        "6 images, from data/cases.csv",
        "images in 'scan'; labels in 'diagnosis'; groups in 'patient'; masks in 'mask'",
        "Ignored columns: age.",
        "a 3, b 3",
        "Groups: 3.",
        "Masks: 6",
        "unreadable: 1 file. The first, data/images/5.png",
        "images/0.png = images/2.png",
    ):
        assert part in " ".join(said.split())
    assert Image.open(tmp_path / "sheet.png").height > 2 * 160


def test_views_that_a_model_isnt_for_are_left_out_by_tag_or_by_column(tmp_path):
    views = [("PA", ""), ("LL", ""), ("", "Lateral"), ("", "Frontal")]
    for n, (tag, _) in enumerate(views):
        (tmp_path / f"{n}.dcm").write_bytes(dicom(scan(n).convert("L"), ViewPosition=tag))
    rows = ([f"{n}.dcm", "Mass", cell] for n, (_, cell) in enumerate(views))
    write(tmp_path / "t.csv", ["file", "label", "Frontal/Lateral"], *rows)
    result = json.loads(command("inspect", tmp_path, "--model", "chest", "--json").stdout)
    assert [each["file"][-5:] for each in result["left_out"]] == ["1.dcm", "2.dcm"]
