import shutil

import numpy as np
import pytest
from PIL import ImageEnhance

import conceptlens
from conceptlens.errors import InvalidData, InvalidRequest, Unsupported
from helpers import COLOURS, command, disc, marks, trained


def test_evaluating_a_runs_split_gives_the_cards_figures(trained_model, discs_run):
    scores = conceptlens.evaluate(trained_model, discs_run / "split.csv").scores
    card = trained_model.info().metrics
    assert (scores.images, scores.accuracy) == (card.scores.images, card.scores.accuracy)
    assert scores.calibration_error == pytest.approx(card.scores.calibration_error, abs=1e-5)


@pytest.mark.training
def test_a_runs_split_keeps_the_columns_for_subgroups_but_no_patient_id(
    marks_model, marks_bundle, marks_table, tmp_path
):
    trained("clap", marks_table, tmp_path, steps=1, split={"val": 0.25}, editor={"steps_ratio": 0})
    split = tmp_path / "split.csv"
    assert split.read_text("utf-8-sig").startswith("file,group,split,bright,dark,rare,sex\n")
    result = conceptlens.evaluate(str(marks_bundle), split, by="sex")
    held_out = marks_model.info().metrics.scores.images
    assert (result.split, sum(each.scores.images for each in result.subgroups)) == (
        "test",
        held_out,
    )


def test_subgroups_divide_the_images(marks_model, marks_table):
    result = conceptlens.evaluate(marks_model, marks_table, by="SEX")
    assert (result.scores.images, result.scores.groups) == (500, 100)
    assert any("split.csv" in note for note in result.notes)
    assert [(each.value, each.scores.images) for each in result.subgroups] == [
        ("F", 250),
        ("M", 250),
    ]
    with pytest.raises(InvalidData, match="100 different values"):
        conceptlens.evaluate(marks_model, marks_table, by="patient")
    with pytest.raises(InvalidData, match="no 'test' split"):
        conceptlens.evaluate(marks_model, marks_table, split="test")


def test_the_report_is_self_contained_and_keeps_text_as_text(model, discs, tmp_path):
    rows = [f"{discs}/{c}/{i}.png,{c},<script>{i % 2},{i}" for c in COLOURS for i in range(24)]
    (tmp_path / "t.csv").write_text("\n".join(["file,label,site,age", *rows]))
    result = conceptlens.evaluate(model, tmp_path / "t.csv", by=["site", "age"])
    result.save_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;0" in page and "http:" not in page
    assert "Q1: 0 to 5" in page and page.count("<svg") == 4
    assert page.count("data:image/png") == 10 * len(model.info().concepts)


def test_the_report_doesnt_take_an_unknown_label_for_an_absent_one(
    marks_model, marks_table, tmp_path
):
    rows = [f"{marks_table.parent}/{n}.png,{(0, 1, '')[n]},0,{'FMF'[n]}" for n in range(3)]
    (tmp_path / "t.csv").write_text("\n".join(["file,bright,dark,sex", *rows]))
    conceptlens.evaluate(marks_model, tmp_path / "t.csv", by="sex").save_report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "unknown: bright<" in page and "no finding" not in page
    assert "<th>bright</th>" in page and "<th>rare" not in page
    assert page.count("<table") == 5 and "<td>bright</td><td>sex: M</td>" in page


def test_calibration_makes_a_sites_images_familiar_and_keeps_the_names(bundle, tmp_path):
    def dim(colour, seed):
        return ImageEnhance.Brightness(disc(colour, seed)).enhance(0.6)

    for number, colour in enumerate(COLOURS):
        (tmp_path / "site" / colour).mkdir(parents=True)
        for index in range(80):
            dim(colour, 100 * number + index).save(tmp_path / "site" / colour / f"{index}.png")
    old = conceptlens.load(shutil.copytree(bundle, tmp_path / "old"))
    old._model.names.change(old.info().concepts[0].id, {"name": "hue"})
    new = conceptlens.calibrate(tmp_path / "old", tmp_path / "site", tmp_path / "new")

    unseen = [dim("red", 7000 + seed) for seed in range(40)]
    before, after = (each.predict_batch(unseen) for each in (old, new))
    assert np.mean([p.familiar for p in before]) < 0.2 < 0.8 < np.mean([p.familiar for p in after])
    for own, earlier in zip(after[0].concepts, before[0].concepts, strict=True):
        assert own.activation == pytest.approx(earlier.activation, abs=1e-4)
    assert after[0].concepts[0].name == "hue"
    label = after[0].labels[0]
    assert label.baseline + sum(label.contributions.values()) == pytest.approx(
        label.logit, abs=1e-4
    )
    assert new.version != old.version == conceptlens.load(tmp_path / "old").version
    assert "flatter" in new.card()
    with pytest.raises(InvalidRequest, match="already exists"):
        conceptlens.calibrate(old, tmp_path / "site", tmp_path / "old")
    with pytest.raises(Unsupported):
        conceptlens.calibrate(old, tmp_path / "site", tmp_path / "other", sensitivity=0.9)


def test_thresholds_can_be_set_for_a_sensitivity(marks_model, marks_table, tmp_path):
    new = conceptlens.calibrate(marks_model, marks_table, tmp_path / "new", sensitivity=0.9)
    scores = conceptlens.evaluate(new, marks_table, split="all").scores
    assert scores.not_assessed > 0.01
    assert all(0.9 <= label.sensitivity < 0.92 for label in scores.labels[:2])


def test_a_label_that_the_table_cant_calibrate_stays_as_it_was(
    marks_model, marks_bundle, marks_table, tmp_path
):
    rows = [f"{marks_table.parent}/{n}.png,{n % 2},0" for n in range(60)]
    (tmp_path / "t.csv").write_text("\n".join(["file,bright,rare", *rows]))
    done = command(
        "calibrate", tmp_path / "t.csv", "--model", marks_bundle, "--out", tmp_path / "new"
    )
    assert "negatives for dark, rare. These keep" in done.stderr
    new = conceptlens.load(tmp_path / "new")
    before, after = (
        {each.name: each for each in model.predict(marks(1, 1, 1)).labels}
        for model in (marks_model, new)
    )
    for name in ("dark", "rare"):
        assert after[name].logit == pytest.approx(before[name].logit, abs=1e-4)
        assert (after[name].threshold, after[name].reliable) == (before[name].threshold, False)
    assert after["bright"].threshold != before["bright"].threshold
    assert new.info().labels[1].prevalence == marks_model.info().labels[1].prevalence
    assert "| dark (unreliable) | unknown |" in new.card()
