"""Makes one result for each study that has settled, and puts it into the outbox."""

import json
import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from pydicom import Dataset

from ..cases.store import CaseStore
from ..cases.tables import answers, cases, outbox, studies
from ..dicom import as_file
from ..dicom.findings import ImageReport
from ..dicom.results import Predecessor, Results
from ..dicom.summary import leading
from ..logs import describe_failure, log
from .inbox import Inbox
from .metrics import ListenerMetrics

_AT_ONCE = 50
_REPORTED = {"header": None, "waiting_since": None, "last_arrival": None}


def _images_of(connection: sa.Connection, study: str) -> Sequence[Any]:
    select = (
        sa.select(cases.c.image, cases.c.version, answers.c.report)
        .join(answers, answers.c.case_id == cases.c.id)
        .where(cases.c.study == study, answers.c.report.is_not(None))
    )
    return connection.execute(select.order_by(cases.c.id)).all()


class Reporter:
    def __init__(
        self, store: CaseStore, inbox: Inbox, settle: float, metrics: ListenerMetrics
    ) -> None:
        self._store = store
        self._inbox = inbox
        self._settle = settle
        self._metrics = metrics

    def report_settled(self) -> bool:
        """Whether there were any. A study waits for all that arrived within its settling time."""
        limit = self._inbox.scored_until() - self._settle
        select = sa.select(studies).where(studies.c.last_arrival < limit)
        with self._store.database.reading() as connection:
            due = connection.execute(select.order_by(studies.c.last_arrival).limit(_AT_ONCE)).all()
        for study in due:
            self._report(study, limit)
        return bool(due)

    def _report(self, study: sa.Row[Any], limit: float) -> None:
        own = studies.c.study == study.study
        with self._store.database.reading() as connection:
            images = _images_of(connection, study.study)
        update: dict[str, Any] = dict(_REPORTED)
        try:
            results, update["last_report"] = self._results(study, images)
            files = [as_file(each) for each in results]
        except (OSError, MemoryError):
            raise
        except Exception as error:  # highdicom raises many kinds; the other studies must go on
            self._metrics.results.labels("unwritable").inc()
            log("error", "A study's result can't be written.", **describe_failure(error))
            files = []
        with self._store.database.writing() as connection:
            latest = connection.scalar(
                sa.select(studies.c.last_arrival).where(own).with_for_update()
            )
            if latest is None or latest >= limit or _images_of(connection, study.study) != images:
                return  # it was deleted, or another image has come
            for position, content in enumerate(files):
                row = {"study": study.study, "waiting_since": study.waiting_since}
                row |= {"next_try": time.time(), "is_report": position == 0, "content": content}
                connection.execute(outbox.insert(), row)
            connection.execute(studies.update().where(own), update)

    def _results(
        self, study: sa.Row[Any], rows: Sequence[sa.Row[Any]]
    ) -> tuple[list[Dataset], str]:
        """The report and perhaps a capture; and how a later report will name this one."""
        latest = list({row.image: row for row in rows}.values())  # of several model versions
        images = [ImageReport.model_validate_json(row.report) for row in latest]
        earlier = Predecessor.model_validate_json(study.last_report) if study.last_report else None
        results = Results(json.loads(study.header), images, whole_study=True, predecessor=earlier)
        report = results.report()
        objects = [report]
        shown = latest[images.index(leading(images))]
        sheet = self._store.folder.sheet_file(shown.image, shown.version)
        if sheet.exists():  # an image that wasn't assessed has none
            objects.append(results.compressed_capture(sheet.read_bytes()))
        this = Predecessor(
            series=report.SeriesInstanceUID, instance=report.SOPInstanceUID, number=results.number
        )
        return objects, this.model_dump_json()
