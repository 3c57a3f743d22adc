"""Sends results until the target has taken them. One that is sent twice has the same UID."""

import io
import time
from collections.abc import Sequence
from typing import Any

import pydicom
import sqlalchemy as sa

from ..cases import reporting
from ..cases.store import CaseStore
from ..cases.tables import outbox, studies
from ..dicom.targets import Target
from ..util.logs import log
from .metrics import ListenerMetrics

_AT_ONCE = 20
_AFTER_A_REFUSAL = 600  # seconds; the others go on meanwhile


class Outbox:
    def __init__(self, store: CaseStore, target: Target, metrics: ListenerMetrics) -> None:
        self._database = store.database
        self._target = target
        self._metrics = metrics
        self._faults = 0
        """How often in a row the target has been away."""

    def send_some(self) -> bool:
        """Send a batch of due results, and return whether any were due.

        Raise an `OSError` while the target is away. It may only seem so because of one result, so
        each then gets its turn alone.
        """
        due = sa.select(outbox).where(outbox.c.next_try <= time.time()).order_by(outbox.c.id)
        with self._database.reading() as connection:
            if self._faults:
                count = connection.scalar(sa.select(sa.func.count()).select_from(due.subquery()))
                due = due.offset((self._faults - 1) % (count or 1))
            rows = connection.execute(due.limit(1 if self._faults else _AT_ONCE)).all()
        if not rows:
            return False
        self._faults += 1
        refusals = self._target.store([pydicom.dcmread(io.BytesIO(row.content)) for row in rows])
        self._faults = 0
        self._record(rows, refusals)
        return True

    def _record(self, rows: Sequence[sa.Row[Any]], refusals: Sequence[str | None]) -> None:
        refused = {row.id: why for row, why in zip(rows, refusals, strict=True) if why}
        sent = [row for row in rows if row.id not in refused]
        with self._database.writing() as connection:
            reporting.after_sending(connection, sent)
            for row in rows:
                later = {"next_try": time.time() + _AFTER_A_REFUSAL}
                if (
                    row.id in refused
                    and connection.execute(outbox.update().filter_by(id=row.id), later).rowcount
                ):
                    what = "It" if row.is_report else "Its capture"
                    problem = f"{what} was refused: {refused[row.id]}"
                    reporting.change_study(connection, row.study_id, problem=problem)
        for row in sent:
            if row.is_report:
                self._metrics.time_to_result.observe(time.time() - row.waiting_since)
                log("info", "A study's report was sent.")
        self._metrics.results.labels("sent").inc(len(sent))
        self._metrics.results.labels("refused").inc(len(refused))
        for cause in set(refused.values()):
            log("warning", "The target refused results. They are tried again.", cause=cause)

    def try_refused_again(self) -> None:
        """End the pause of all that has failed, for a restart often follows a repair."""
        with self._database.writing() as connection:
            connection.execute(outbox.update(), {"next_try": 0})
            connection.execute(
                studies.update().where(studies.c.problem.is_not(None)), {"next_try": 0}
            )

    def measure(self) -> None:
        select = sa.select(sa.func.count(), sa.func.min(outbox.c.waiting_since))
        with self._database.reading() as connection:
            count, oldest = connection.execute(select).one()
            self._metrics.failed_reports.set(reporting.count_failed_reports(connection))
        self._metrics.outbox.set(count)
        self._metrics.outbox_age.set(time.time() - oldest if count else 0)
