"""A case store of format 1 opens whole, and a listener goes on where the earlier one stopped."""

import json
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command as alembic
from alembic.config import Config
from filelock import FileLock

from conceptlens.cases import database as database_module
from conceptlens.cases.opening import open_store
from conceptlens.errors import InvalidRequest
from helpers import ROOT, marks, unpack
from hospital_parts import evidence, predecessors, reports, results_in, scan, summary
from listener_bench import Bench

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def stored(tmp_path):
    return unpack(ROOT / "tests/releases/33f5460/stored.tar.xz", tmp_path)


def move_to_postgres(store, url):
    """Puts the release's rows into tables that its own migration makes."""
    source = sa.create_engine(f"sqlite:///{store}/cases.sqlite")
    target = sa.create_engine(url.replace("://", "+psycopg://"))
    settings = Config()
    settings.set_main_option("script_location", f"{database_module.__file__[:-11]}migrations")
    with source.connect() as old, target.begin() as new:
        settings.attributes["connection"] = new
        alembic.upgrade(settings, "0001")
        (tables := sa.MetaData()).reflect(old)
        for table in tables.sorted_tables:
            rows = [dict(row) for row in old.execute(table.select()).mappings()]
            if rows and table.name != "alembic_version":
                new.execute(sa.Table(table.name, sa.MetaData(), autoload_with=new).insert(), rows)
        new.execute(sa.text("SELECT setval('cases_id_seq', max(id)) FROM cases"))
    target.dispose()
    fields = json.loads((store / "store.json").read_text())
    (store / "store.json").write_text(json.dumps(fields | {"database": url}))


def test_cases_and_verdicts_stay_and_every_study_gets_its_report(stored, database, marks_model):
    if database:
        move_to_postgres(stored / "store", database)
    with Bench(stored / "store", marks_model._model, database) as bench:
        unreliable = []
        for old in json.loads((stored / "recorded.json").read_text())["cases"]:
            case = bench.store.case(old["id"]).model_dump(mode="json")
            (today,) = bench.model.predict([bench.model.read(bench.store.image(old["id"]))])
            prediction, before = case.pop("prediction"), old.pop("prediction")
            assert prediction["assessment"] == today.assessment.model_dump()
            assert (prediction["reason"], prediction["labels"]) == (today.reason, before["labels"])
            assert all(verdict.pop("concepts") == {} for verdict in case["verdicts"])
            if case["verdicts"] and set(case["verdicts"][-1]["labels"].values()) == {None}:
                old["state"] = "undecided"
            assert {name: case[name] for name in old} == old | {"uncertain": []}
            unreliable += old["uncertain"]
        assert set(unreliable) == {"rare"}  # its report never called it uncertain
        assert not bench.cases(answer="uncertain") and not bench.cases(finding="rare")
        assert [each.id for each in bench.cases(answer="none")] == [3]

        sent = {each.AccessionNumber: each for each in bench.run()}
        assert sent.keys() == {"A2", "A3", "A4", "A5"}
        assert summary(sent["A3"]).startswith("Finding: bright.")
        assert summary(sent["A4"]).startswith("Incomplete")

        count = len(bench.cases())
        assert len(bench.run(scan(1), scan(2))) == 4 and len(bench.cases()) == count
        late = bench.run(scan(1, 2, image=marks(0, 1, 9)))[-1]
        (first,) = reports(results_in(stored / "sent"))
        assert predecessors(late) == [first.SOPInstanceUID] and len(evidence(late)) == 3
    if not database:
        assert not [e for e in (stored / "store").glob("[!.]*") if e.stat().st_mode & 0o077]


def test_a_store_isnt_changed_under_an_earlier_releases_listener(stored):
    with FileLock(stored / "store/.listener.lock"), pytest.raises(InvalidRequest, match="Stop it"):
        open_store(stored / "store")
    with closing(open_store(stored / "store")) as store:
        assert store.info().waiting_images == 1
