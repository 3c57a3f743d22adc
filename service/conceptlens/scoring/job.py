"""A scoring job: list, score what is still open, write the table. Any step may be cut short."""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import InvalidData, InvalidRequest
from ..explain.predictor import Predictor
from ..explain.results import Result
from ..files import file_digest, replacing
from ..progress import Reporter
from . import tables
from .lanes import Stopped
from .ledger import Ledger
from .pools import score_here, score_on_cluster
from .sources import open_source
from .task import Task

CHUNK = 32
_COMMIT_SECONDS = 1
_BLOCK = 2000  # rows of the table in memory


class Reason(Result):
    status: str
    reason: str
    files: int


class Summary(Result):
    files: int
    scored: int
    skipped: int
    failed: int
    unfamiliar: int
    """Of the scored."""
    seconds: float
    """Of this run of the command."""
    reasons: list[Reason]
    """The commonest."""


def run_job(
    task: Task,
    predictor: Predictor,
    out: Path,
    workers: int,
    cluster: str | None,
    retry_failed: bool,
    reporter: Reporter,
) -> Summary:
    started, write = time.monotonic(), tables.writer_for(out)
    source, job = open_source(task.request, task.token), out.with_name(f"{out.name}.job")
    if not job.is_dir():
        _refuse_foreign(out, None)
    job.mkdir(parents=True, exist_ok=True)
    try:
        with (
            FileLock(job / "lock", timeout=0),
            closing(Ledger(job / "job.sqlite", task.request)) as ledger,
        ):
            _refuse_foreign(out, ledger)
            for stale in job.glob("*.partial"):
                stale.unlink()
            if retry_failed:
                ledger.forget_failures()
            outputs = (out, job, task.request.sheets, task.request.dicom_out)
            advance = reporter.task("Listing")
            for count in ledger.add(source.items({os.path.realpath(p) for p in outputs if p})):
                advance(count, None)
            if not ledger.counts():
                raise InvalidData(
                    f"{task.request.source} has no files"
                    + " for that query." * bool(task.request.query)
                )
            _score(task, ledger, workers, cluster, reporter)

            reporter.task("Writing the table")
            blocks = (
                tables.to_block(predictor, task.request, rows) for rows in ledger.rows(_BLOCK)
            )
            with replacing(out, scratch=job) as temporary:
                write(temporary, tables.columns_of(predictor, task.request), blocks)
                ledger.claim_table(file_digest(temporary))
                _refuse_foreign(out, ledger)
            return _summary(ledger, time.monotonic() - started)
    except Timeout:
        raise InvalidRequest(f"Another job is writing {out}.") from None
    except (OSError, sqlite3.Error, Stopped) as error:
        cause = str(error).rstrip(".")
        raise Stopped(
            f"{cause}. Mend that, then repeat the command: it goes on from here."
        ) from error


def _refuse_foreign(out: Path, ledger: Ledger | None) -> None:
    if os.path.lexists(out) and not (
        ledger and out.is_file() and ledger.wrote_table(file_digest(out))
    ):
        raise InvalidRequest(f"{out} exists, and isn't as this job wrote it. Choose a new --out.")


def _score(
    task: Task, ledger: Ledger, workers: int, cluster: str | None, reporter: Reporter
) -> None:
    counts = ledger.counts()
    total = sum(counts.values())
    done = total - counts.get(None, 0)
    if counts.get("scored"):
        reporter.note(f"{done:,} of {total:,} files are done already.")
    if done == total:
        return
    advance, chunks = reporter.task("Scoring", done), ledger.pending(CHUNK)
    scored = (
        score_on_cluster(task, chunks, cluster) if cluster else score_here(task, chunks, workers)
    )
    committed = time.monotonic()
    try:
        for items, rows in scored:
            ledger.settle(items, rows)
            done += len(items)
            advance(done, total)
            if time.monotonic() - committed > _COMMIT_SECONDS:
                ledger.commit()
                committed = time.monotonic()
    finally:
        scored.close()
        ledger.commit()


def _summary(ledger: Ledger, seconds: float) -> Summary:
    counts = ledger.counts()
    return Summary(
        files=sum(counts.values()),
        **{status: counts.get(status, 0) for status in ("scored", "skipped", "failed")},
        unfamiliar=ledger.unfamiliar(),
        seconds=seconds,
        reasons=[Reason(status=s, reason=r, files=n) for s, r, n in ledger.commonest_reasons()],
    )
