"""What users stored with a release opens whole, and the names that their programs use exist."""

import contextlib
import csv
import json
import sqlite3

import pytest

import conceptlens
from conceptlens_training.core.feedback import Feedback
from helpers import command, serving
from releases.commands import PROBES, SCORING, TRAININGS
from releases.names import public_names


def probabilities(bundle, image):
    return {each.name: each.probability for each in conceptlens.load(bundle).predict(image).labels}


def test_each_bundle_gives_its_recorded_probabilities(stored, recorded):
    bundles = list((stored / "bundles").iterdir())
    assert bundles
    for bundle in bundles:
        found = probabilities(bundle, stored / PROBES[bundle.name])
        assert found == pytest.approx(recorded[bundle.name], abs=1e-3)


def test_names_can_be_added_to_a_releases_own(stored):
    command("name", "c2", "size", "--model", stored / "bundles/measuring")
    concepts = conceptlens.load(stored / "bundles/measuring").info().concepts
    assert [each.name for each in concepts[:3]] == ["ground", "hue", "size"]
    assert (concepts[1].note, concepts[1].model_labelled) == ("checked", True)


def test_feedback_opens_with_all_its_rules(stored):
    for file in (stored / "feedback").iterdir():
        rules = [rule.rule for rule in Feedback.model_validate_json(file.read_bytes()).rules]
        assert rules == [rule["rule"] for rule in json.loads(file.read_text())["rules"]] != []


@pytest.mark.training
def test_unfinished_runs_resume(stored):
    names = [name for name in TRAININGS if (stored / "runs" / name).exists()]
    assert len(names) >= 2
    for name in names:
        done = command(*TRAININGS[name].split(), "--out", f"runs/{name}", cwd=stored)
        assert "resuming" in done.stderr


@pytest.mark.training
@pytest.mark.parametrize(("run", "bundle"), [("finished", "measuring"), ("signs", "signs")])
def test_a_finished_run_exports_the_recorded_model(stored, recorded, run, bundle):
    if bundle not in recorded:
        pytest.skip("this release had no parts model")
    command("export", f"runs/{run}", "--out", f"again/{bundle}", cwd=stored)
    found = probabilities(stored / "again" / bundle, stored / PROBES[bundle])
    assert found == pytest.approx(recorded[bundle], abs=5e-3)


def test_an_unfinished_scoring_job_goes_on_to_the_recorded_numbers(stored):
    with contextlib.closing(sqlite3.connect(stored / "jobs/r.csv.job/job.sqlite")) as db, db:
        request = json.loads(db.execute("SELECT request FROM job").fetchone()[0])
        request["source"] = str(stored / "data/archive")  # a job knows its folder by its path
        db.execute("UPDATE job SET request = ?", [json.dumps(request)])
    assert "4 of 8 files are done already" in command(*SCORING.split(), cwd=stored).stderr
    found, expected = (
        list(csv.DictReader((stored / "jobs" / name).read_text("utf-8-sig").splitlines()))
        for name in ("r.csv", "expected.csv")
    )
    for row, old in zip(found, expected, strict=True):
        assert row.keys() >= old.keys()
        assert [row[name] for name in ("file", "status", "PatientID")] == [
            old[name] for name in ("file", "status", "PatientID")
        ]
        for name in (name for name in old if name.startswith("probability.") and old[name]):
            assert float(row[name]) == pytest.approx(float(old[name]), abs=1e-3)


@pytest.mark.slow
def test_the_names_that_programs_use_still_exist(stored, recorded):
    with serving(stored / "bundles/measuring") as server:
        assert set(recorded["names"]) - public_names(server) == set()
