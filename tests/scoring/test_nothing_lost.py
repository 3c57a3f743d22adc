import contextlib
import os
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
import time

import psutil
import pytest

from conceptlens.errors import InvalidRequest
from conceptlens.pipeline.records import Request
from conceptlens.scoring.ledger import _refuse_changes
from helpers import command, disc, encoded, free_port

SCORE = [sys.executable, "-m", "conceptlens", "score"]


def wait_for_progress(process, out):
    """Until the job has committed some rows."""
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.02)
        with contextlib.suppress(sqlite3.Error):
            uri = f"file:{out}.job/job.sqlite?mode=ro"
            with contextlib.closing(sqlite3.connect(uri, uri=True)) as db:
                if db.execute("SELECT count(status) FROM files").fetchone()[0]:
                    return
    pytest.fail("the job made no progress that could be seen")


@pytest.fixture
def assert_whole(many_scored, rows_of):
    def check(out):
        rows, expected = rows_of(out), rows_of(many_scored)
        assert list(rows) == list(expected) and len(rows) == 1500
        for name, row in rows.items():
            assert (row["status"], row["predicted"]) == ("scored", expected[name]["predicted"])
            wanted = float(expected[name]["probability.red"])
            assert float(row["probability.red"]) == pytest.approx(wanted, abs=1e-4)

    return check


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_job_goes_on(many, bundle, assert_whole, tmp_path, stop, status):
    arguments = [many, "--model", bundle, "--out", tmp_path / "r.csv"]
    process = subprocess.Popen(
        [*SCORE, *arguments, "--workers", "1"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for_progress(process, tmp_path / "r.csv")
    process.send_signal(signal.SIGSTOP)
    assert "Another job" in command("score", *arguments, succeeds=False).stderr
    process.send_signal(stop)
    process.send_signal(signal.SIGCONT)
    assert process.wait(30) == status and not (tmp_path / "r.csv").exists()
    assert "done already" in command("score", *arguments).stderr
    assert_whole(tmp_path / "r.csv")


def test_a_job_goes_on_after_a_full_disk(many, bundle, assert_whole, tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a mount namespace, for a small disk")
    (tmp_path / "disk").mkdir()
    job = shlex.join([*SCORE, str(many), "--model", str(bundle), "--out", "disk/r.csv"])
    script = (
        f"mount -t tmpfs -o size=80k none disk && ! {job} && mount -o remount,size=300k disk"
        f" && ! {job} && mount -o remount,size=9m disk && {job} && cp disk/r.csv ."
    )
    done = command("-rm", "sh", "-c", script, program=["unshare"], cwd=tmp_path)
    assert "disk is full" in done.stderr and "No space left" in done.stderr
    assert_whole(tmp_path / "r.csv")


def test_a_cluster_gives_the_same_table_though_a_worker_dies_and_is_left_clean(
    many, bundle, assert_whole, tmp_path
):
    port, dask = free_port(), [sys.executable, "-m", "dask"]
    address, local = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    local += ["--dashboard-address", "127.0.0.1:0"]
    worker = [*dask, "worker", address, *local, "--nthreads", "1", "--no-nanny"]
    commands = [[*dask, "scheduler", *local, "--port", str(port)], worker, worker]
    cluster = [
        subprocess.Popen(each, cwd=tmp_path, stderr=subprocess.PIPE, text=True) for each in commands
    ]
    try:
        for each in cluster[1:]:
            assert any("Registered to" in line for line in each.stderr)
        arguments = [many, "--model", bundle, "--out", tmp_path / "r.csv", "--cluster", address]
        job = subprocess.Popen([*SCORE, *arguments])
        cluster.append(job)
        wait_for_progress(job, tmp_path / "r.csv")
        cluster[1].kill()
        assert job.poll() is None and job.wait(120) == 0
        assert not psutil.Process(cluster[2].pid).children()
    finally:
        for each in cluster:
            each.kill()
    assert_whole(tmp_path / "r.csv")


POISON = """
import os, re, PIL.Image
real = PIL.Image.open
def poisoned(file, **options):
    if file.getvalue().endswith(b"crash"):
        os.abort()
    if file.getvalue().endswith(b"hang"):
        re.match("(a+)+b", "a" * 99)  # holds the GIL, as a native decoder may
    return real(file, **options)
PIL.Image.open = poisoned
"""


def test_a_file_that_crashes_or_hangs_a_decoder_fails_alone(bundle, rows_of, tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("a", "crash", "d", "hang", "z"):
        (tmp_path / "in" / name).write_bytes(encoded(disc("red", 1)) + name.encode())
    (tmp_path / "sitecustomize.py").write_text(POISON)
    arguments = ["score", tmp_path / "in", "--model", bundle, "--out", tmp_path / "r.csv"]
    with pytest.MonkeyPatch.context() as poisoned:
        poisoned.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        command(*arguments, "--file-seconds", 3, succeeds=False)
    statuses = [row["status"] for row in rows_of(tmp_path / "r.csv").values()]
    assert statuses == ["scored", "failed", "scored", "failed", "scored"]
    crashes = (tmp_path / "r.csv.job/crashes.log").read_text()
    assert "Aborted" in crashes and "Timeout" in crashes and crashes.count("in poisoned") == 2

    disc("blue", 1).save(tmp_path / "in/new.png")
    command(*arguments, "--retry-failed")
    assert [row["status"] for row in rows_of(tmp_path / "r.csv").values()] == ["scored"] * 6


def test_results_are_never_mixed_or_overwritten(many, many_scored, bundle, tmp_path):
    def refusal(out, *options):
        return command("score", many, "--out", out, *options, succeeds=False).stderr

    shutil.copytree(many_scored.parent, tmp_path, dirs_exist_ok=True)
    assert "another model version" in refusal(tmp_path / "results.csv", "--model", "tomato")
    for name in ("results.csv", "theirs.csv"):
        (tmp_path / name).write_text("my notes")
        assert "Choose a new" in refusal(tmp_path / name, "--model", bundle)
        assert (tmp_path / name).read_text() == "my notes"
    assert not (tmp_path / "theirs.csv.job").exists()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ({"tags": ("PatientID", "StudyDate")}, {}, "--tags PatientID,StudyDate,"),
        ({"query": {"Modality": "DX"}}, {}, "--query Modality=DX,"),
        ({"any_use": True}, {}, "--any-use,"),
        ({}, {"dicom_out": "out"}, "no --dicom-out,"),
    ],
)
def test_a_changed_option_is_named_as_it_was_typed(old, new, words, tmp_path):
    requests = (Request(source="in", model_version="1", **each) for each in (old, new))
    with pytest.raises(InvalidRequest, match=f"begun with {words}"):
        _refuse_changes(*requests, tmp_path)


@pytest.mark.parametrize("listed_in", ["folder", "table"])
def test_a_source_that_is_lost_stops_the_job(many, bundle, rows_of, tmp_path, listed_in):
    source = images = shutil.copytree(many, tmp_path / "in/images", copy_function=os.link)
    if listed_in == "table":
        source = tmp_path / "in/list.csv"
        names = (str(file.relative_to(source.parent)) for file in images.glob("*/*"))
        source.write_text("\n".join(["file", *names]))
    arguments = [source, "--model", bundle, "--out", tmp_path / "r.csv"]
    process = subprocess.Popen([*SCORE, *arguments, "--workers", "1"], stderr=subprocess.PIPE)
    wait_for_progress(process, tmp_path / "r.csv")
    images.rename(tmp_path / "away")
    if listed_in == "folder":
        images.mkdir()  # as a mount point stays
    assert b"repeat the command" in process.communicate()[1] and process.returncode == 1
    assert "repeat the command" in command("score", *arguments, succeeds=False).stderr
    (tmp_path / "away").replace(images)
    command("score", *arguments)
    assert [row["status"] for row in rows_of(tmp_path / "r.csv").values()] == ["scored"] * 1500


FAULTS = """
import PIL.Image
real = PIL.Image.open
def faulty(file, **options):
    if file.getvalue().endswith(b"memory"):
        raise MemoryError
    if file.getvalue().endswith(b"bug"):
        return misspelt
    return real(file, **options)
PIL.Image.open = faulty
"""


def test_our_faults_and_the_machines_arent_blamed_on_the_file(bundle, rows_of, tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("bug", "memory", "sound"):
        (tmp_path / "in" / name).write_bytes(encoded(disc("red", 1)) + name.encode())
    (tmp_path / "sitecustomize.py").write_text(FAULTS)
    with pytest.MonkeyPatch.context() as faulty:
        faulty.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        out = ["--out", tmp_path / "r.csv"]
        command("score", tmp_path / "in", "--model", bundle, *out, succeeds=False)
    bug, memory, sound = (row["reason"] for row in rows_of(tmp_path / "r.csv").values())
    assert "isn't the file's fault" in bug and "ran out of memory" in memory and not sound
    assert "NameError" in (tmp_path / "r.csv.job/crashes.log").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--dicom-out", "dicom://localhost"], "dicom://AE@HOST:PORT"),
        (["--model=ecr"], "several times"),
    ],
)
def test_an_option_that_would_be_misread_is_refused(many, tmp_path, options, cause):
    arguments = ["score", many, "--model", "tomato", "--out", "r.csv", *options]
    assert cause in command(*arguments, succeeds=False, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())
