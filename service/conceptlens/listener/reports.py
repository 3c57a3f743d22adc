"""Makes one result for each study that has settled, and puts it into the outbox."""

import json
import time
from collections import defaultdict
from functools import partial
from typing import Any

import sqlalchemy as sa

from ..cases import filing
from ..cases.records import CaseMetadata, NewCase
from ..cases.store import CaseStore
from ..cases.tables import answers, cases, outbox, studies
from ..cases.worklist import moment_of
from ..dicom import NoDicomResult, as_file
from ..dicom.findings import ImageReport, ImageSource, ReportedImage
from ..dicom.results import Predecessor, Results
from ..errors import MachineFault
from ..pipeline.cases import unscored_answer
from ..pipeline.processes import Stopped
from ..pipeline.records import Item, status_of
from ..runtime.results import ModelId
from ..util.logs import describe_failure, log
from .inbox import Inbox
from .metrics import ListenerMetrics
from .scoring import Score

Row = sa.Row[Any]

_AT_ONCE = 50
_AFTER_A_MACHINE_FAULT, _AFTER_A_FAILURE = 10, 600  # seconds; the other studies go on meanwhile
_CURRENT_CASES = (
    sa.select(cases, answers.c.report, answers.c.source)
    .join(answers, answers.c.case_id == cases.c.id)
    .where(cases.c.study_id == sa.bindparam("study_id"), cases.c.state != "replaced")
    .order_by(cases.c.received, cases.c.id)
)


def _is_unchanged(row: Row, connection: sa.Connection) -> bool:
    same = sa.select(cases.c.state).filter_by(id=row.id, last_arrival=row.last_arrival)
    return connection.scalar(same) not in (None, "replaced")


def _reported_image(row: Row) -> ReportedImage:
    if row.report:
        report = ImageReport.model_validate_json(row.report)
    else:
        reason = f"{row.headline}. {row.why_not}"
        report = ImageReport(
            status=row.status, why_not=row.why_not, headline=row.headline, reason=reason
        )
    return ReportedImage(ImageSource.model_validate_json(row.source or "{}"), report, row.image)


class Reporter:
    def __init__(
        self,
        store: CaseStore,
        inbox: Inbox,
        model: ModelId,
        score: Score,
        settle: float,
        metrics: ListenerMetrics,
    ) -> None:
        self._store = store
        self._inbox = inbox
        self._model = model
        self._score = score
        self._settle = settle
        self._metrics = metrics

    def report_settled(self) -> bool:
        """Report the studies that are due, and return whether there were any.

        A study waits for all that arrived within its settling time.
        """
        scored_until, held_back = self._inbox.progress()
        select = sa.select(studies).where(
            studies.c.waiting_since.is_not(None),
            studies.c.last_arrival < scored_until - self._settle,
            studies.c.next_try <= time.time(),
            studies.c.uid.not_in(held_back),
        )
        with self._store.database.reading() as connection:
            due = connection.execute(
                select.order_by(studies.c.waiting_since, studies.c.id).limit(_AT_ONCE)
            ).all()
        for study in due:
            try:
                self._report(study)
            except (OSError, MemoryError, MachineFault, Stopped):
                self._postpone(
                    study, "The machine failed while it was written.", _AFTER_A_MACHINE_FAULT
                )
                raise
            except Exception as error:  # highdicom raises many kinds; the other studies must go on
                self._metrics.results.labels("unwritable").inc()
                log("error", "A study's result can't be written.", **describe_failure(error))
                cause = (
                    error if isinstance(error, NoDicomResult) else "the log says where it failed."
                )
                self._postpone(study, f"It can't be written: {cause}", _AFTER_A_FAILURE)
        return bool(due)

    def _postpone(self, study: Row, problem: str, seconds: float) -> None:
        with self._store.database.writing() as connection:
            unchanged = studies.update().filter_by(id=study.id, changes=study.changes)
            connection.execute(unchanged, {"problem": problem, "next_try": time.time() + seconds})

    def _report(self, study: Row) -> None:
        if not study.header:
            raise NoDicomResult("its patient's tags weren't kept. Send one of its images again.")
        rows = self._cases_to_report(study)
        if stale := [row for row in rows if self._needs_scoring(row)]:
            self._score_again(study, stale)
            return  # it is still due
        images = [_reported_image(row) for row in rows]
        images = [image for image in images if image.source.is_image] or images
        earlier = [Predecessor(**each) for each in study.reports]
        results = Results(json.loads(study.header), self._model, images, True, earlier)
        report = results.report()
        files = [as_file(report)]
        if (leading := results.answer.leading) is not None:
            sheet = self._store.folder.sheet_file(images[leading].picture, self._model.version)
            if sheet.exists():
                files.append(as_file(results.compressed_capture(sheet.read_bytes())))
        this = Predecessor(
            series=report.SeriesInstanceUID, instance=report.SOPInstanceUID, number=results.number
        )
        with self._store.database.writing() as connection:
            unchanged = studies.update().filter_by(id=study.id, changes=study.changes)
            reported = {"waiting_since": None, "reports": [this.model_dump(), *study.reports]}
            if not connection.execute(unchanged, reported).rowcount:
                return  # it was deleted, or another image has come
            for position, content in enumerate(files):
                row = {"study_id": study.id, "waiting_since": study.waiting_since}
                row |= {"next_try": time.time(), "is_report": position == 0, "content": content}
                connection.execute(outbox.insert(), row)

    def _cases_to_report(self, study: Row) -> list[Row]:
        """Return one case for each of the study's images: that of our version, if it has one."""
        by_image = defaultdict(list)
        with self._store.database.reading() as connection:
            for row in connection.execute(_CURRENT_CASES, {"study_id": study.id}):
                by_image[row.image].append(row)
        return [
            max(
                own,
                key=lambda row: (
                    row.version == self._model.version,
                    row.state != "unscored",
                    row.id,
                ),
            )
            for own in by_image.values()
        ]

    def _needs_scoring(self, row: Row) -> bool:
        """A report speaks for one version, so what another one answered is answered again."""
        return row.state != "unscored" and not (row.report and row.version == self._model.version)

    def _score_again(self, study: Row, rows: list[Row]) -> None:
        """Score those cases' stored files. The files don't say whose they are; the cases do."""
        for row in rows:
            file = self._store.folder.image_file(row.image)
            (result,) = self._score([Item("", str(file.absolute()))])
            if result.machine_fault:
                raise MachineFault(result.reason)
            metadata = CaseMetadata(
                **{name: getattr(row, name) for name in ("image", "instance", "tags", "name")},
                date=moment_of(row.date),
                patient=row.patient,
                issuer=study.issuer,
                study=study.uid,
                station=row.station,
                source=row.source,
            )
            if result.case:
                case = NewCase.model_validate_json(result.case).model_copy(
                    update={"metadata": metadata}
                )
            else:
                answer = unscored_answer(self._model, status_of(result), result.reason)
                case = NewCase(metadata=metadata, answer=answer)
            arrival = filing.Arrival(case, row.last_arrival, partial(_is_unchanged, row))
            filing.add_cases(self._store, [arrival])
