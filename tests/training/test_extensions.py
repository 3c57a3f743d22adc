"""CLAP with unlabelled images and measured concepts."""

import csv
import json
import shutil
from contextlib import closing

import numpy as np
import pytest
import torch

import conceptlens
from conceptlens.errors import InvalidData
from conceptlens_training.core import journal
from conceptlens_training.methods import open_run
from conceptlens_training.methods.clap import loss
from conceptlens_training.methods.clap.config import ClapTraining
from conceptlens_training.methods.clap.data import read_images
from helpers import COLOURS, command, disc, exported, trained
from signs import write_timm_backbone

SMALL = {"batch_size": 16, "editor": {"steps_ratio": 0}}


def ground(image):
    return float(np.asarray(image)[:4].mean())


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Two in three discs have no label, and one in four no measurement of the ground's grey."""
    folder, lines = tmp_path_factory.mktemp("partly"), ["file;label;Ground"]
    for number in range(450):
        colour = list(COLOURS)[number // 3 % 3]
        (image := disc(colour, number)).save(folder / f"{number}.png")
        grey = f"{ground(image):.1f}".replace(".", ",") * bool(number % 4)
        lines.append(f"{number}.png;{colour * (number % 3 == 0)};{grey}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "labels.csv"


@pytest.fixture(scope="module")
def measuring(table):
    settings = {
        "width": 8,
        "concepts": 3,
        "styles": 4,
        "label_weight": 2000,
        "measured": ["Ground"],
    }
    notes = trained(
        "clap",
        table,
        table.with_name("run"),
        steps=200,
        clap=settings,
        augment={"light": 0},
        **SMALL,
    )
    assert any("300 rows have no label and are used" in note for note in notes)
    return conceptlens.load(exported(table.with_name("run"), table.with_name("bundle")))


def test_a_measured_concept_keeps_its_name_and_is_predicted_in_its_units(measuring):
    images = [disc(colour, 5000 + seed) for seed in range(10) for colour in COLOURS]
    predictions = measuring.predict_batch(images)
    assert {(each.concepts[0].id, each.concepts[0].name) for each in predictions} == {
        ("c0", "Ground")
    }
    errors = [p.concepts[0].value - ground(i) for p, i in zip(predictions, images, strict=True)]
    assert np.abs(errors).mean() < 4  # guessing the mean would miss by 10
    assert measuring.info().metrics.concepts[0].error < 4 and "Ground" in measuring.card()
    assert [each.predicted[0] for each in predictions] == list(COLOURS) * 10
    assert predictions[0].concepts[1].value is None


def test_evaluating_the_runs_split_gives_the_measurements_error(measuring, table):
    (found,) = conceptlens.evaluate(measuring, table.with_name("run") / "split.csv").measured
    assert (found.id, found.column) == ("c0", "Ground") and 0 < found.error < 4


def test_a_measured_concept_is_drawn_in_its_units(measuring):
    image, (offset, slope) = disc("red", 1), measuring.info().concepts[0].scale
    own, sheet = measuring.predict(image).concepts[0], measuring.traverse(image, "c0", steps=2)
    assert own.value == pytest.approx(offset + slope * own.activation)
    text = f"{own.value:.4g} ({own.activation:+.2f})"
    assert sheet._sheet.strips[0].tiles[0].lines[0].text == f"input: {text}"
    assert (
        f"from {text} to {offset:.4g} (+0.00)"
        in measuring.intervene(image, {"c0": 0})._sheet.notes[0]
    )


def test_batch_scores_hold_the_measured_value_and_the_name(measuring, table, tmp_path):
    (tmp_path / "list.txt").write_text(str(table.with_name("7.png")))
    command(
        "score",
        tmp_path / "list.txt",
        "--model",
        measuring._model.folder,
        "--out",
        tmp_path / "t.csv",
    )
    (row,) = csv.DictReader((tmp_path / "t.csv").read_text("utf-8-sig").splitlines())
    expected = measuring.predict(table.with_name("7.png")).concepts[0].value
    assert (row["name.c0"], float(row["value.c0"])) == ("Ground", pytest.approx(expected, abs=1e-3))


def test_further_training_needs_no_column_for_a_measured_concept(measuring, discs, tmp_path):
    trained("clap", discs, tmp_path / "run", start=str(measuring._model.folder), steps=2)
    units = (
        open_run(run).load("model", "best")["units"]
        for run in (tmp_path / "run", measuring._model.folder.with_name("run"))
    )
    torch.testing.assert_close(*units)


def test_unlabelled_images_change_what_is_learned_by_the_papers_loss_alone(table, tmp_path):
    weights = []
    for name, grey in (("a", 0), ("b", 255)):
        rows = [
            f"{table.parent}/{n}.png,{list(COLOURS)[n // 3 % 3]},{'val' if n > 40 else 'train'}"
            for n in range(60)
        ]
        disc("red", 1).point(lambda _, grey=grey: grey).save(tmp_path / f"{name}.png")
        (tmp_path / "t.csv").write_text(
            "\n".join(["file,label,split", *rows, f"{name}.png,,train"])
        )
        trained(
            "clap",
            tmp_path / "t.csv",
            tmp_path / name,
            steps=2,
            clap={"width": 4, "consistency": 0},
            **SMALL,
        )
        weights.append(
            open_run(tmp_path / name).load("model", "last")["networks/decoder.mix.weight"]
        )
        assert (
            "consistency"
            not in json.loads((tmp_path / name / "log.jsonl").read_text().splitlines()[0])["loss"]
        )
    assert not torch.equal(*weights)


def test_consistency_counts_only_sure_guesses():
    logits, guessed = torch.zeros(2, 2), torch.tensor([[5.0, 0], [0.5, 0]])
    assert loss.consistency(logits, guessed, True, 0).item() == pytest.approx(np.log(2) / 2)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "-2e1", ""], [1.5, -20, np.nan]),
        (["1,250", "0,5", "n/a"], [1.25, 0.5, np.nan]),
        (["yes", "No", "\u22123"], [1, 0, -3]),
        (["1", "0", "1"], [1, 0, 1]),
        (["1,250", "7", "8"], None),
        (["3 mm", "7", "8"], None),
        (["inf", "7", "8"], None),
    ],
)
def test_measurements_are_read_as_people_write_them_or_refused(table, tmp_path, cells, expected):
    rows = [f"{table.parent}/{n}.png;{n % 2};{cell}" for n, cell in enumerate(cells)]
    (tmp_path / "t.csv").write_text("\n".join(["file;sick;size", *rows]), "utf-8")
    config = ClapTraining(clap={"measured": ["Size"]})
    if expected is None:
        with pytest.raises(InvalidData, match=f"{cells[0]!r} for 0.png"):
            read_images(tmp_path / "t.csv", config, parent=None)
        return
    source = read_images(tmp_path / "t.csv", config, parent=None)
    assert source.dataset.labels == ["sick"]
    np.testing.assert_equal(source.arrays(source.dataset)["measured"][:, 0], expected)


def test_a_training_sheet_names_its_concepts_and_frames(tmp_path, monkeypatch):
    rows = []
    monkeypatch.setattr(
        journal, "lay_out", lambda given, *_, **__: rows.extend(given) or disc("red", 1)
    )
    first, second = (journal.concept_title(index, ["Ground"]) for index in (0, 1))
    with closing(journal.Journal(tmp_path, "model", 0)) as log:
        log.sheet(1, {first: torch.zeros(3, 3, 8, 8), second: {"slot 2": torch.zeros(3, 8, 8)}})
    texts = {row.title: [tile.lines[0].text for tile in row.tiles] for row in rows}
    assert texts == {"c0: Ground": ["low", "", "high"], "c1": ["slot 2"]}


def test_clap_starts_from_a_pretrained_backbone_which_its_bundle_then_holds(discs, tmp_path):
    backbone = write_timm_backbone(tmp_path / "backbone")
    clap = {"width": 8, "backbone": str(backbone), "backbone_size": 64}
    trained("clap", discs, tmp_path / "run", steps=60, clap=clap, **SMALL)
    run = open_run(tmp_path / "run")
    first, tuned = run.load("backbone", "initial"), run.load("model", "best")
    stem = "pretrained.conv_stem.weight"
    moved = (tuned[f"backbone.pretrained.{stem}"] - first[f"backbone.{stem}"]).norm()
    assert 0 < moved < 0.5 * first[f"backbone.{stem}"].norm()
    model = conceptlens.load(exported(tmp_path / "run", tmp_path / "tuned"))
    assert str(tmp_path) not in (tmp_path / "tuned/manifest.json").read_text()
    where = model.locate(disc("red", 1), concept=model.info().concepts[0].id)
    assert np.shape(where.cells) == (4, 4)
    assert where.value == pytest.approx(where.offset + np.sum(where.cells), abs=1e-3)
    shutil.rmtree(backbone)
    trained("clap", discs, tmp_path / "on", start=str(tmp_path / "tuned"), steps=2)
    again = open_run(tmp_path / "on").load("model", "best")[f"backbone.pretrained.{stem}"]
    assert (again - tuned[f"backbone.pretrained.{stem}"]).norm() < 0.2 * moved
