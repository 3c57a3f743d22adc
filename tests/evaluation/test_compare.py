import json

import pytest

import conceptlens
from helpers import command


def test_two_models_differ_in_paired_figures_and_in_cases(
    marks_bundle, marks_model, marks_table, tmp_path
):
    blunt = tmp_path / "blunt"
    conceptlens.calibrate(marks_model, marks_table, blunt, labels={"dark": "sensitivity:0.5"})
    models = ("--model", marks_bundle, "--model", blunt, "--split", "all")
    done = command("compare", marks_table, *models, "--json", "--report", tmp_path / "r.html")
    result = json.loads(done.stdout)
    by_name = {(each["measure"], each["label"]): each for each in result["differences"]}
    lost = by_name["sensitivity", "dark"]
    own = conceptlens.evaluate(marks_model, marks_table).scores.labels[1].sensitivity
    assert (lost["first"], lost["second"]) == pytest.approx((own, 0.5), abs=0.01)
    assert lost["interval"][0] < lost["difference"] < lost["interval"][1] < 0
    assert by_name["auroc", "dark"]["interval"] == pytest.approx([0, 0], abs=1e-3)
    assert (result["images"], result["groups"]) == (500, 100)
    missed = [c for c in result["changed"] if "dark" in c["first"] and "dark" not in c["second"]]
    assert len(missed) == pytest.approx(250 * (own - 0.5), abs=5)
    assert result["changed"][0]["gained"] < 0
    page = (tmp_path / "r.html").read_text()
    assert "data:image/png" in page and "<script" not in page


def test_models_of_different_questions_are_refused(bundle, marks_bundle, marks_table):
    models = ("--model", marks_bundle, "--model", bundle)
    assert "different questions" in command("compare", marks_table, *models, succeeds=False).stderr
