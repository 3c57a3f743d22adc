"""What a store keeps, for how long, for whom, and what a deletion leaves."""

import os
import time
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from conceptlens.cases import deleting
from conceptlens.cases.database import Database
from conceptlens.cases.opening import plan_store
from conceptlens.cases.records import GivenVerdict
from conceptlens.cases.sample import reviewed_sample
from conceptlens.errors import InvalidRequest
from helpers import command
from hospital_parts import listening, scan
from listener_bench import Bench
from load import free_port

pytestmark = pytest.mark.filterwarnings("ignore")

DAY = 86_400


def of_patient(id, study, number=0, **options):
    tags = {"PatientID": id, "PatientName": f"Name^{id}", "AccessionNumber": f"{id}-{study}"}
    return scan(study, number, StationName=f"{id}-ROOM", **tags, **options)


def test_a_deleted_patient_leaves_no_byte(bench):
    """They have something in each stage, and SQLite has had to move their rows about."""
    for study in range(30):
        bench.run(of_patient("GONE-1" if study % 3 else "KEPT-2", study))
    bench.store.give_verdict(2, GivenVerdict(labels={}, note="About GONE-1"), "", None)
    bench.pacs.is_away = True
    bench.run(of_patient("GONE-1", 40), of_patient("GONE-1", 41)[:-2000], b"\0" * 128 + b"DICM")
    for id in ("GONE-1", "KEPT-2"):
        bench.inbox.put(of_patient(id, 42))
    abandoned = bench.store.folder.image_file("ab" * 16)
    abandoned.parent.mkdir(exist_ok=True)
    abandoned.write_bytes(b"pixels of GONE-1")
    bench.store.folder.stage(bench.store.folder.pseudonym("patient", "GONE-1"), b"GONE-1")

    done = command("cases", "delete", bench.folder, "--patient", "GONE-1")
    assert "Deleted 22 cases, and 1 file from the inbox" in done.stdout
    assert done.stderr.count("Patient ID can't be read") == 1
    left = bench.bytes_on_disk()
    assert b"GONE-1" not in left and b"1.2.826.7.40" not in left and b"KEPT-2" in left
    bench.pacs.is_away, bench.pacs.results = False, []
    assert [each.PatientID for each in bench.run()] == ["KEPT-2"]
    assert len(list(bench.folder.glob("images/*/*"))) == 2 * 11


def test_a_patient_who_is_deleted_while_being_scored_gets_no_case(bench):
    score = bench.scorer._score

    def score_and_delete(items):
        results = score(items)
        deleting.delete_patient(bench.store, "GONE-1")
        return results

    bench.scorer._score = score_and_delete
    assert not bench.run(of_patient("GONE-1", 1)) and not bench.cases()
    assert b"GONE-1" not in bench.bytes_on_disk()


def test_a_deleted_case_is_taken_out_of_its_studys_unsent_results(bench):
    bench.pacs.is_away = True
    bench.run(scan(1), scan(1, 1, bright=0))
    deleting.delete_case(bench.store, 1)
    bench.pacs.is_away = False
    bench.run()
    assert len(bench.pacs.results) == 2 and "1.2.826.7.1.1.0" not in str(bench.pacs.results)


def test_only_the_tags_that_file_a_study_outlast_its_report(bench):
    bench.run(scan(1, PatientBirthDate="19700101"))
    bench.store.database.forget_deleted(rewrite=True)
    assert b"Roe" not in bench.bytes_on_disk() and b"19700101" not in bench.bytes_on_disk()


def test_verdicts_failures_and_unsent_reports_dont_expire(versions, database, tmp_path):
    with Bench(tmp_path / "store", versions[0], database) as bench:
        bench.run(scan(1), scan(2), scan(3)[:-2000])
        bench.store.give_verdict(1, GivenVerdict(labels={"bright": True}), "", None)
        bench.pacs.is_away = True
        bench.run(scan(4))
        bench.wait(400 * DAY)
        assert deleting.delete_expired(bench.store).cases == 1
        assert [each.name for each in bench.cases()] == ["A1", "A3", "A4"]
        assert bench.store.image(1) and list(bench.folder.glob("failed/*.dcm"))
        assert reviewed_sample(bench.store).population == 3  # the reviewed stand for it still

        manifest, shorter = versions[0].manifest, {"keep_reviewed_days": 30}
        with pytest.raises(InvalidRequest, match="would delete 1 case"):
            plan_store(manifest, bench.folder, database, shorter)
        plan_store(manifest, bench.folder, database, shorter, lambda warning: True).carry_out()
        assert deleting.delete_expired(bench.store).cases == 1
        assert deleting.delete_failed(bench.store).cases == 1
        assert [each.name for each in bench.cases()] == ["A4"]


@pytest.mark.slow
def test_a_refused_command_changes_nothing(marks_bundle, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/1").write_bytes(scan(1))
    (tmp_path / "taken.csv").write_text("mine")
    score = ("score", "in", "--model", marks_bundle, "--out")
    listen = ("listen", "--model", marks_bundle, "--port", free_port())
    command(*score, "r.csv", "--cases", "store", cwd=tmp_path)
    settings = (tmp_path / "store/store.json").read_bytes()
    changes = ("--keep-days", 1e-9, "--review-share", 1)

    def refusal(*arguments):
        said = command(*arguments, cwd=tmp_path, succeeds=False).stderr
        assert (tmp_path / "store/store.json").read_bytes() == settings
        assert not (tmp_path / "new").exists() and not (tmp_path / "taken.csv.job").exists()
        return said

    for store in ("store", "new"):
        wanted = ("--cases", store, *changes, "--yes")
        assert "exists" in refusal(*score, "taken.csv", *wanted)
        assert "TLS needs" in refusal(*listen, *wanted, "--ssl-certfile", "taken.csv")
    assert "would delete 1 case" in refusal(*listen, "--cases", "store", *changes)
    with listening(marks_bundle, tmp_path / "store") as node:
        assert "Another listener" in refusal(*listen, "--cases", "store", *changes, "--yes")
        assert "Can't listen" in refusal(*listen[:3], "--port", node.port, "--cases", "new")
    command(*score, "r.csv", "--cases", "store", *changes, "--yes", cwd=tmp_path)
    assert "Deleted 0" in command("cases", "delete", tmp_path / "store", "--name", "A1").stdout


def test_all_that_a_store_holds_is_its_owners_alone(versions, tmp_path):
    (tmp_path / "store").mkdir(0o755)
    with Bench(tmp_path / "store", versions[0]) as bench:
        bench.run(scan(1), scan(2)[:-2000])
        bench.inbox.put(scan(3), "a name")
        shared = [e.name for e in bench.folder.rglob("[!.]*") if e.stat().st_mode & 0o077]
    assert shared == []


def test_an_abandoned_jobs_files_are_swept(bench):
    name = bench.store.folder.stage("", b"pixels")
    deleting.delete_expired(bench.store)
    assert (bench.store.folder.staging / name).exists()  # its case may be on its way
    os.utime(bench.store.folder.staging / name, (0, time.time() - DAY))
    deleting.delete_expired(bench.store)
    assert not list(bench.store.folder.staging.iterdir())


@pytest.mark.parametrize("kind", ["nfs4", "cifs"])
def test_sqlite_is_refused_on_a_network_drive(bench, kind, tmp_path, monkeypatch):
    mounts = [
        SimpleNamespace(mountpoint=str(e), fstype=k) for e, k in (("/", "ext4"), (tmp_path, kind))
    ]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    with pytest.raises(InvalidRequest, match=f"{kind}.*--database"):
        plan_store(bench.model.manifest, tmp_path / "new")
    assert "Warning" in bench.store.in_words()  # one that exists must go on opening
    with closing(Database(tmp_path, None)) as database, database.reading() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "delete"
