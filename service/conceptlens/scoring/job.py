"""A scoring job: list, score what is still open, write the table. Any step may be cut short."""

import os
import shutil
import sqlite3
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from ..errors import InvalidData, InvalidRequest
from ..pipeline.processes import Stopped
from ..pipeline.records import FileResult, Item, WorkerSpec
from ..pipeline.sources import IF_DELETED, Source, open_source
from ..runtime.differences import advice_for_another_lab, common_differences
from ..runtime.model import Model
from ..util.files import file_digest, make_folder, replacing
from ..util.machine import in_words
from ..util.progress import Reporter
from ..util.text import counted, printable
from .ledger import Ledger
from .pools import Scored, score_here, score_on_cluster
from .studies import study_table
from .summary import Reason, Summary
from .tables import ResultTable, writer_for

if TYPE_CHECKING:
    from ..cases.opening import StorePlan

CHUNK = 32
_MOST_OUT_OF_REACH = 32  # files in a row
_COMMIT_SECONDS = 1
_BLOCK = 2000  # rows of the table in memory


def run_job(
    spec: WorkerSpec,
    model: Model,
    out: Path,
    workers: int,
    cluster: str | None,
    retry_failed: bool,
    reporter: Reporter,
    store: "StorePlan | None" = None,
    studies: Path | None = None,
) -> Summary:
    """Writes the table `out`, and perhaps `studies`. The job's state is in a folder beside it."""
    started = time.monotonic()
    tables = {path: writer_for(path) for path in (out, studies) if path}
    source = open_source(spec)
    folder = out.with_name(f"{out.name}.job")
    if is_new := not folder.is_dir():
        _refuse_foreign(tables, None)
    make_folder(folder)
    try:
        with (
            FileLock(folder / "lock", timeout=0),
            closing(Ledger(folder / "job.sqlite", spec.request())) as ledger,
        ):
            _refuse_foreign(tables, ledger)
            for stale in folder.glob("*.partial"):
                stale.unlink()
            known = sum(ledger.counts().values())
            if retry_failed:
                ledger.forget_failures()
            _list_files(spec, source, ledger, [*tables, folder], reporter)
            if (gone := known - sum(ledger.counts().values())) > 0:
                reporter.note(f"Left out, being no longer there: {counted(gone, 'file')}.")
            is_new = False
            with _keeping_cases(store, reporter) as keep:
                looks = _score(spec, ledger, folder, workers, cluster, keep, reporter)

            reporter.task("Writing the table")
            table = ResultTable(model, spec.request())
            blocks: Iterator[Any] = map(table.block, ledger.rows(_BLOCK))
            contents = {out: (table.columns, blocks)}
            if studies:
                contents[studies] = study_table(table, ledger.rows(_BLOCK, by_study=True))
            for path, (columns, blocks) in contents.items():
                with replacing(path, scratch=folder if path == out else None) as temporary:
                    tables[path](temporary, columns, blocks)
                    ledger.claim_table(file_digest(temporary))
                    _refuse_foreign([path], ledger)
            return _summary(ledger, time.monotonic() - started, common_differences(looks))
    except Timeout:
        raise InvalidRequest(f"Another job is writing {out}.") from None
    except (InvalidData, InvalidRequest):
        if is_new:
            shutil.rmtree(folder)
        raise
    except (OSError, sqlite3.Error, Stopped) as error:
        cause = (in_words(error) if isinstance(error, OSError) else str(error)).rstrip(".")
        raise Stopped(
            f"{cause}. Mend that, then repeat the command: it goes on from here."
        ) from error


@contextmanager
def _keeping_cases(
    plan: "StorePlan | None", reporter: Reporter
) -> Iterator[Callable[[Sequence[FileResult]], None]]:
    """Open the case store, if the job has one, and yield a function that adds results to it."""
    if plan is None:
        yield lambda results: None
        return
    from ..cases import deleting, filing, records  # slow to import

    outcomes: Counter[str] = Counter()

    def keep(results: Sequence[FileResult]) -> None:
        cases = (records.NewCase.model_validate_json(each.case) for each in results if each.case)
        outcomes.update(filing.add_cases(store, [filing.Arrival(case) for case in cases]))

    with closing(plan.carry_out()) as store:
        deleting.delete_expired(store)
        reporter.note(store.in_words())
        yield keep
    if known := outcomes["repeated"] + outcomes["corrected"]:
        reporter.note(f"In the case store already, by UID or content: {counted(known, 'file')}.")


def _refuse_foreign(paths: Iterable[Path], ledger: Ledger | None) -> None:
    """Only a table that this job wrote may be replaced."""
    for path in filter(os.path.lexists, paths):
        if not (ledger and path.is_file() and ledger.wrote_table(file_digest(path))):
            raise InvalidRequest(
                f"{path} exists, and isn't as this job wrote it. Choose a new one."
            )


def _list_files(
    spec: WorkerSpec, source: Source, ledger: Ledger, outputs: list[Path], reporter: Reporter
) -> None:
    places = [*outputs, spec.sheets, spec.dicom_out, spec.cases]
    own = {os.path.realpath(place) for place in places if place}
    advance = reporter.task("Listing")
    for count in ledger.add(source.items(own)):
        advance(count, None)
    for note in source.notes:
        reporter.note(note)
    if not ledger.counts():
        which = " for that query" if spec.query else ""
        raise InvalidData(f"{spec.source} has no files{which}.")


def _keep_tracebacks(
    items: Sequence[Item], results: Sequence[FileResult], log: Path, reporter: Reporter
) -> None:
    for item, result in zip(items, results, strict=True):
        if result.traceback:
            with log.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(f"{item.name}\n{result.traceback}\n\n")
            reporter.note(f"{printable(item.name)} crashed a worker. The traceback is in {log}.")


def _while_in_reach(scored: Scored) -> Scored:
    """Holds back the files that couldn't be opened, until one after them could.

    So a source that is lost stops the job, and those files stay open.
    """
    held: list[tuple[Item, FileResult]] = []
    for items, results in scored:
        settled = []
        for item, result in zip(items, results, strict=True):
            held.append((item, result))
            if not result.out_of_reach:
                settled += held
                held = []
        yield [item for item, _ in settled], [result for _, result in settled]
        if len(held) >= _MOST_OUT_OF_REACH:
            item, result = held[0]
            raise Stopped(
                f"{len(held)} files in a row can't be opened, from {printable(item.name)} on."
                f" {result.reason} {IF_DELETED}"
            )
    yield [item for item, _ in held], [result for _, result in held]


def _score(
    spec: WorkerSpec,
    ledger: Ledger,
    folder: Path,
    workers: int,
    cluster: str | None,
    keep: Callable[[Sequence[FileResult]], None],
    reporter: Reporter,
) -> Sequence[Sequence[str]]:
    """Score the open files, and return how the last unfamiliar ones differ from the model's own."""
    looks: deque[Sequence[str]] = deque(maxlen=1000)
    counts = ledger.counts()
    total = sum(counts.values())
    done = total - counts.get(None, 0)
    if counts.get("scored"):
        reporter.note(f"{done:,} of {total:,} files are done already.")
    if done == total:
        return looks
    advance = reporter.task("Scoring", done)
    chunks = ledger.pending(CHUNK)
    if cluster:
        scored = score_on_cluster(spec, chunks, cluster)
    else:
        scored = score_here(spec, chunks, workers)
    committed = time.monotonic()
    try:
        for items, results in _while_in_reach(scored):
            keep(results)  # first, for adding a case twice does no harm
            ledger.settle(items, results)
            _keep_tracebacks(items, results, folder / "crashes.log", reporter)
            looks.extend(each.differences for each in results if each.familiar is False)
            done += len(items)
            advance(done, total)
            if time.monotonic() - committed > _COMMIT_SECONDS:
                ledger.commit()
                committed = time.monotonic()
    finally:
        scored.close()
        ledger.commit()
    return looks


def _summary(ledger: Ledger, seconds: float, differences: str) -> Summary:
    counts = ledger.counts()
    return Summary(
        files=sum(counts.values()),
        **{status: counts.get(status, 0) for status in ("scored", "skipped", "failed")},
        unfamiliar=ledger.unfamiliar(),
        seconds=seconds,
        reasons=[Reason(status=s, reason=r, files=n) for s, r, n in ledger.commonest_reasons()],
        advice=advice_for_another_lab(ledger.unfamiliar(), counts.get("scored", 0), differences),
    )
