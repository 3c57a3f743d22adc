"""What users stored with a release opens whole, and training gives the release's losses."""

import contextlib
import csv
import json
import sqlite3

import pytest

import conceptlens
from helpers import command
from releases import recording
from releases.holding import assert_holds, recorded

# On one machine the losses agree to the last bit. Another CPU rounds otherwise, and each step
# magnifies that.
LOSSES = {"absolute": 0.01, "relative": 0.03}


def rows_of(table):
    def value(cell):
        with contextlib.suppress(ValueError):
            return float(cell)
        return cell

    with table.open(encoding="utf-8-sig", newline="") as file:
        return [{name: value(cell) for name, cell in row.items()} for row in csv.DictReader(file)]


@pytest.mark.training
@pytest.mark.parametrize("name", recording.TRAININGS)
def test_a_seed_gives_the_recorded_losses(release, stored, name):
    _, found = recording.train(name, stored, f"new/{name}")
    assert_holds(found, recorded(release, "trainings")[name], **LOSSES)


@pytest.mark.training
@pytest.mark.parametrize("name", recording.UNFINISHED)
def test_an_unfinished_run_resumes_to_the_recorded_losses(release, stored, name):
    done, found = recording.train(name, stored, f"runs/{name}")
    assert "resuming" in done.stderr
    assert_holds(found, recorded(release, "trainings")[name], **LOSSES)


@pytest.mark.training
def test_a_finished_run_exports_the_recorded_model(release, stored):
    command("export", "runs/finished", "--out", "again", cwd=stored)
    expected = recorded(release, "answers")["measuring"]["POST /predict?model=measuring"]["body"]
    found = conceptlens.load(stored / "again").predict(stored / "probes/disc.png")
    assert_holds(found.model_dump()["labels"], expected["labels"])
    assert found.concepts[0].value == pytest.approx(expected["concepts"][0]["value"], abs=0.01)


def test_an_unfinished_scoring_job_goes_on_to_the_recorded_table(stored):
    with contextlib.closing(sqlite3.connect(stored / "jobs/r.csv.job/job.sqlite")) as db, db:
        request = json.loads(db.execute("SELECT request FROM job").fetchone()[0])
        request["source"] = str(stored / "data/archive")  # a job knows its folder by its path
        db.execute("UPDATE job SET request = ?", [json.dumps(request)])
    done = command(*recording.SCORING.split(), cwd=stored)
    assert "200 of 400 files are done already" in done.stderr
    arguments = recording.SCORING.split()
    model = conceptlens.load(stored / arguments[arguments.index("--model") + 1])
    reliable = [label.name for label in model.info().labels if label.reliable]
    found, expected = rows_of(stored / "jobs/r.csv"), rows_of(stored / "jobs/expected.csv")
    assert list(found[0])[: len(expected[0])] == list(expected[0])
    for row in expected:  # a corrected result: what isn't assessed is no longer listed
        listed = [name for name in row["predicted"].split("|") if name in reliable]
        row["predicted"] = "|".join(listed) if row["familiar"] == "true" else ""
    assert_holds(found, expected)


def test_names_can_be_added_to_a_releases_own(stored):
    command("name", "c2", "size", "--model", stored / "bundles/measuring")
    names = [each.name for each in conceptlens.load(stored / "bundles/measuring").info().concepts]
    assert names[:3] == ["ground", "hue", "size"]
