"""Keeps track of which studies need a report, and of what has become of their reports.

A study is due from any change to its images until its report is in the outbox. Whatever makes it
due also takes its unsent results out of the outbox, for those are then out of date.
"""

import json
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from .records import CaseMetadata, FailedReport, ReportStatus
from .tables import cases, outbox, studies

FILING_TAGS = ("PatientID", "IssuerOfPatientID", "StudyInstanceUID", "AccessionNumber", "StudyDate")
"""The tags by which a PACS files a study. They stay after its report is sent, so that the report
can still be withdrawn when its images turn out to be another patient's."""

_MOST_LISTED = 10
_STUDY = sa.select(studies).where(studies.c.id == sa.bindparam("study_id"))
_CANDIDATES = sa.select(studies.c.id, studies.c.issuer).where(
    studies.c.uid == sa.bindparam("uid"), studies.c.patient == sa.bindparam("patient")
)
_CHANGE = studies.update().where(studies.c.id == sa.bindparam("study_id"))
_DROP_UNSENT = outbox.delete().where(outbox.c.study_id == sa.bindparam("study_id"))

HAS_UNSENT = sa.exists().where(outbox.c.study_id == studies.c.id)
HAS_CASES = sa.exists().where(cases.c.study_id == studies.c.id)
IS_PENDING = studies.c.waiting_since.is_not(None) | HAS_UNSENT


def study_row(connection: sa.Connection, id: int) -> sa.Row[Any] | None:
    return connection.execute(_STUDY, {"study_id": id}).first()


def change_study(connection: sa.Connection, id: int, **changes: Any) -> None:
    connection.execute(_CHANGE, {"study_id": id, **changes})


def study_of(connection: sa.Connection, metadata: CaseMetadata, arrival: float) -> int | None:
    """Return the id of an image's study, which is added if it is new."""
    if not metadata.study:
        return None
    identity = {"uid": metadata.study, "patient": metadata.patient}
    for id, issuer in connection.execute(_CANDIDATES, identity).all():
        if issuer is None:
            change_study(connection, id, issuer=metadata.issuer)
        if issuer in (None, metadata.issuer):
            return int(id)
    new = {"issuer": metadata.issuer, "last_arrival": arrival, "changes": 0, "next_try": 0}
    return connection.scalar(
        studies.insert().returning(studies.c.id), identity | new | {"reports": []}
    )


def make_due(
    connection: sa.Connection,
    id: int,
    arrival: float,
    header: str | None = None,
    is_image: bool = True,
) -> None:
    """Note that a study has changed. A study that no listener reports isn't affected.

    What isn't an image never replaces a report, or two nodes could answer each other for ever.
    """
    study = study_row(connection, id)
    if study is None or not (header or study.header or study.reports):
        return
    if study.reports and not is_image:
        return
    is_newest = (is_image and arrival >= study.last_arrival) or not study.header
    change_study(
        connection,
        id,
        header=header if header and is_newest else study.header,
        last_arrival=max(arrival, study.last_arrival),
        waiting_since=study.waiting_since or arrival,
        changes=study.changes + 1,
        next_try=0,
    )
    if study.reports:
        connection.execute(_DROP_UNSENT, {"study_id": id})


def after_a_move(connection: sa.Connection, old_id: int, new_id: int | None) -> None:
    """If a correction has moved a study's last image, let the new study replace its reports."""
    old = study_row(connection, old_id)
    if old is None or connection.scalar(sa.select(cases.c.id).filter_by(study_id=old_id).limit(1)):
        return
    if not old.reports:
        connection.execute(studies.delete().filter_by(id=old_id))
    elif new_id and (new := study_row(connection, new_id)):
        inherited = [report for report in old.reports if report not in new.reports]
        change_study(connection, new_id, reports=[*new.reports, *inherited])


def after_sending(connection: sa.Connection, sent: Sequence[sa.Row[Any]]) -> None:
    """Take those rows out of the outbox, and forget what their studies no longer need."""
    for row in sent:
        if not connection.execute(outbox.delete().filter_by(id=row.id)).rowcount:
            continue  # the study changed or was deleted while this was on its way
        study = study_row(connection, row.study_id)
        assert study is not None
        if row.is_report:
            change_study(connection, study.id, reports=study.reports[:1])
        if not connection.scalar(sa.select(IS_PENDING).where(studies.c.id == study.id)):
            header = json.loads(study.header or "{}")
            kept = json.dumps({tag: header[tag] for tag in FILING_TAGS if tag in header})
            change_study(connection, study.id, header=kept if header else None, problem=None)


def report_status(connection: sa.Connection, id: int | None) -> ReportStatus | None:
    select = sa.select(studies, IS_PENDING.label("is_pending")).filter_by(id=id)
    study = connection.execute(select).first()
    if study is None or not (study.is_pending or study.reports):
        return None
    if study.problem:
        return ReportStatus(state="failed", problem=study.problem)
    return ReportStatus(state="waiting" if study.is_pending else "sent", problem=None)


def count_failed_reports(connection: sa.Connection) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(studies.c.problem.is_not(None))) or 0


def failed_reports(connection: sa.Connection) -> tuple[int, list[FailedReport]]:
    """Count the studies whose reports couldn't be written or were refused, and list the first."""
    failed = sa.select(studies.c.id, studies.c.problem).where(studies.c.problem.is_not(None))
    listed = []
    for id, problem in connection.execute(failed.order_by(studies.c.id).limit(_MOST_LISTED)).all():
        select = sa.select(cases.c.id, cases.c.name).filter_by(study_id=id)
        case, name = connection.execute(select.limit(1)).first() or (None, None)
        listed.append(FailedReport(case=case, name=name, problem=problem))
    return count_failed_reports(connection), listed
