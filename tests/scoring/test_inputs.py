import json
import os
import shutil
import zipfile

import numpy as np
import pyarrow.parquet
import pytest

from conceptlens.pipeline.sources import Folder
from dicoms import dicom
from helpers import command, disc, encoded

ODD = '=cmd|"a",\nb.png'


@pytest.fixture
def archive(tmp_path, photo):
    files = {
        "a/red.png": encoded(disc("red", 1)),
        "a/IM_0001": photo(2, AccessionNumber="+1", PatientName="SECRET"),
        "a/cut.png": encoded(disc("red", 1))[:500],
        "b/ct.dcm": photo(3, Modality="CT"),
        "b/cine.dcm": dicom(np.zeros((2, 8, 8), np.uint8), Modality="XC"),
        "b/.DS_Store": b"\0\0\0\1Bud1",
        ODD: encoded(disc("blue", 4)),
    }
    for name, content in files.items():
        (tmp_path / "archive" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "archive" / name).write_bytes(content)
    return tmp_path / "archive"


EXPECTED = {
    ODD: "scored",
    "a/IM_0001": "scored",
    "a/cut.png": "failed",
    "a/red.png": "scored",
    "b/.DS_Store": "skipped",
    "b/cine.dcm": "failed",
    "b/ct.dcm": "skipped",
}


def scored(source, bundle, out, *options):
    done = command("score", source, "--model", bundle, "--out", out, *options, succeeds=False)
    assert done.returncode == 3, done.stderr
    return done


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_every_file_has_a_row_with_predicts_numbers(archive, bundle, model, tmp_path):
    done = scored(archive, bundle, tmp_path / "r.jsonl", "--json")
    rows = json_lines(tmp_path / "r.jsonl")
    assert [(row["file"], row["status"]) for row in rows] == list(EXPECTED.items())
    assert all((row["status"] == "scored") == (row["reason"] is None) for row in rows)
    assert "'CT'" in rows[-1]["reason"] and rows[-1]["StudyInstanceUID"] == "1.2.3.3"
    assert "SECRET" not in (tmp_path / "r.jsonl").read_text()
    summary = json.loads(done.stdout)
    assert [summary[key] for key in ("files", "scored", "skipped", "failed")] == [7, 3, 2, 2]

    for row in (row for row in rows if row["status"] == "scored"):
        prediction = model.predict(archive / row["file"])
        expected = {f"activation.{each.id}": each.activation for each in prediction.concepts}
        for label in prediction.labels:
            expected[f"probability.{label.name}"] = label.probability
            expected |= {
                f"contribution.{label.name}.{c}": x for c, x in label.contributions.items()
            }
        assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-4)
        assert ([row["predicted"]], row["familiar"]) == (prediction.predicted, prediction.familiar)


@pytest.mark.slow
def test_csv_keeps_text_as_text_and_parquet_keeps_it_exact(archive, bundle, rows_of, tmp_path):
    for name in ("r.csv", "r.parquet"):
        scored(archive, bundle, tmp_path / name, "--tags", "accessionnumber", "--any-use")
    rows = rows_of(tmp_path / "r.csv")
    assert rows[f"'{ODD}"]["predicted"] == "blue" and rows["a/IM_0001"]["AccessionNumber"] == "'+1"
    assert rows["b/ct.dcm"]["status"] == "scored"
    assert "outside_intended_use" in rows["b/ct.dcm"]["warnings"]
    table = pyarrow.parquet.read_table(tmp_path / "r.parquet").to_pylist()
    assert (table[0]["file"], table[1]["AccessionNumber"]) == (ODD, "+1")
    assert table[1]["probability.red"] == float(rows["a/IM_0001"]["probability.red"])


@pytest.mark.slow
def test_links_pipes_odd_names_and_own_outputs_dont_disturb(archive, bundle, rows_of, tmp_path):
    (tmp_path / "outside").mkdir()
    disc("green", 1).save(tmp_path / "outside" / os.fsdecode(b"caf\xe9.png"))
    links = {"loop": archive, "up": tmp_path, "x": tmp_path / "outside", "y": tmp_path / "outside"}
    for name, target in {**links, "dangling": tmp_path / "gone", "self": archive / "self"}.items():
        (archive / name).symlink_to(target)
    os.mkfifo(archive / "pipe")
    for _ in range(2):
        scored(archive, bundle, archive / "r.csv", "--sheets", archive / "sheets")
        rows = rows_of(archive / "r.csv")
        assert {name: rows[name]["status"] for name in rows.keys() - {*EXPECTED, f"'{ODD}"}} == {
            **dict.fromkeys(["loop", "up", "y", "pipe"], "skipped"),
            **dict.fromkeys(["dangling", "self"], "failed"),
            r"x/caf\xe9.png": "scored",
        }
    sheets = {archive / "sheets" / row["sheet"] for row in rows.values() if row["sheet"]}
    assert sheets == set(archive.glob("sheets/*/*.png"))
    assert not any(b"SYNTHETIC" in each.read_bytes() for each in sheets)
    command("score", archive / "sheets", "--model", bundle, "--out", tmp_path / "s.csv")
    assert ["own results" in row["reason"] for row in rows_of(tmp_path / "s.csv").values()] == [
        True
    ] * 4


def test_an_unreadable_folder_is_a_failed_row(archive, monkeypatch):
    scan = os.scandir

    def refusing(path):  # permissions don't stop root, which CI runs as
        if str(path).endswith("/a"):
            raise PermissionError(13, "Permission denied")
        return scan(path)

    monkeypatch.setattr(os, "scandir", refusing)
    items = {item.name: item for item in Folder(archive).items(set())}
    assert items["a/"].status == "failed" and "b/ct.dcm" in items


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.slow
def test_a_zip_scores_like_its_folder(archive, bundle, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as packed:
        for name in reversed(EXPECTED):
            packed.write(archive / name, name)
        packed.write(archive / ODD, "a/red.png")
        packed.write(archive / "a/red.png", "a/red.png (2)")
        packed.writestr("bomb", bytes(129 * 2**20))
    scored(tmp_path / "a.zip", bundle, tmp_path / "r.jsonl")
    rows = {row["file"]: row for row in json_lines(tmp_path / "r.jsonl")}
    assert {name: rows[name]["status"] for name in EXPECTED} == EXPECTED
    assert [rows[name]["predicted"] for name in ("a/red.png", "a/red.png (3)")] == ["red", "blue"]
    assert rows["a/red.png (2)"]["predicted"] == "red"
    assert "128 MiB" in rows["bomb"]["reason"]


@pytest.mark.parametrize(
    ("name", "text"),
    [("t.csv", "ward;Path\n1;a/red.png\n2;absent.png\n"), ("t.txt", "a/red.png\r\nabsent.png\r\n")],
)
def test_a_table_of_paths_with_slots_for_an_icsn(archive, rows_of, tmp_path, name, text):
    (archive / name).write_text(text)
    scored(archive / name, "ecr", tmp_path / "r.csv")
    rows = rows_of(tmp_path / "r.csv")
    assert rows["a/red.png"]["name.c0"] == "colour"
    assert rows["a/red.png"]["slot_name.c0"].endswith("(model-labelled)")
    assert rows["a/red.png"]["slot.c0"].isdigit() and rows["absent.png"]["status"] == "failed"


@pytest.mark.parametrize("source", ["in", "in.zip", "in/paths.txt"])
@pytest.mark.slow
def test_a_file_that_was_replaced_is_scored_again(bundle, rows_of, source, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/paths.txt").write_text("a.png\nb.png")
    disc("green", 1).save(tmp_path / "in/b.png")
    for colour in ("red", "blue"):
        disc(colour, 1).save(tmp_path / "in/a.png")
        shutil.make_archive(tmp_path / "in", "zip", tmp_path / "in")
        done = command("score", source, "--model", bundle, "--out", "r.csv", cwd=tmp_path)
        assert rows_of(tmp_path / "r.csv")["a.png"]["predicted"] == colour
    assert "files are done already" in done.stderr


def test_the_explanation_is_the_predictions_reason_and_outputs_are_private(
    bundle, model, photo, rows_of, tmp_path
):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a").write_bytes(photo(1, Modality="CT"))
    options = ("--out", "r.csv", "--any-use", "--sheets", "sheets", "--dicom-out", "results")
    command("score", "in", "--model", bundle, *options, cwd=tmp_path)
    reason = model.predict(tmp_path / "in/a").reason
    assert rows_of(tmp_path / "r.csv")["a"]["explanation"] == reason and "'CT'" in reason
    written = [each for each in tmp_path.rglob("*") if "job" not in each.parent.name]
    assert {each.name for each in written if each.stat().st_mode & 0o077} <= {"in", "a"}
