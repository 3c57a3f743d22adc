"""Sends results until the target has taken them. One that is sent twice has the same UID."""

import io
import time

import pydicom
import sqlalchemy as sa

from ..cases.store import CaseStore
from ..cases.tables import outbox
from ..dicom.targets import Target
from ..logs import log
from .metrics import ListenerMetrics

_AT_ONCE = 20
_AFTER_A_REFUSAL = 600  # seconds; the others go on meanwhile


class Outbox:
    def __init__(self, store: CaseStore, target: Target, metrics: ListenerMetrics) -> None:
        self._database = store.database
        self._target = target
        self._metrics = metrics

    def send_some(self) -> bool:
        """Whether there were any. Raises an `OSError` while the target is away."""
        select = sa.select(outbox).where(outbox.c.next_try <= time.time())
        with self._database.reading() as connection:
            rows = connection.execute(select.order_by(outbox.c.id).limit(_AT_ONCE)).all()
        if not rows:
            return False
        taken = self._target.store([pydicom.dcmread(io.BytesIO(row.content)) for row in rows])
        sent = [row for row, is_taken in zip(rows, taken, strict=True) if is_taken]
        with self._database.writing() as connection:
            connection.execute(outbox.delete().where(outbox.c.id.in_([row.id for row in sent])))
            refused = outbox.update().where(outbox.c.id.in_([row.id for row in rows]))
            connection.execute(refused, {"next_try": time.time() + _AFTER_A_REFUSAL})
        for row in sent:
            if row.is_report:
                self._metrics.time_to_result.observe(time.time() - row.waiting_since)
        self._metrics.results.labels("sent").inc(len(sent))
        if refusals := len(rows) - len(sent):
            self._metrics.results.labels("refused").inc(refusals)
            log("warning", "The target refused results. They are tried again.", results=refusals)
        return True

    def measure(self) -> None:
        select = sa.select(sa.func.count(), sa.func.min(outbox.c.waiting_since))
        with self._database.reading() as connection:
            count, oldest = connection.execute(select).one()
        self._metrics.outbox.set(count)
        self._metrics.outbox_age.set(time.time() - oldest if count else 0)
