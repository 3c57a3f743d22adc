"""Deletes cases, on request or when their time is up, with all that the store holds of them."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ..errors import NotFound
from ..images.dicom import read_tags
from ..images.header import tag_text
from . import reporting, worklist
from .folder import StoreFolder, StoreSettings
from .records import REVIEWABLE
from .store import CaseStore
from .tables import answers, cases, entries, expired, outbox, studies, verdicts

Condition = sa.ColumnElement[bool]

_AT_ONCE = 500
_DAY_SECONDS = 86_400
_STAGING_SECONDS = 3600  # a file that has waited longer for its case was abandoned


@dataclass
class Deleted:
    cases: int = 0
    files: int = 0
    """Those that had no case yet."""
    unreadable: list[Path] = field(default_factory=list)
    """Files that were left, because their tags don't say whose they are."""


def delete_case(store: CaseStore, id: int, rewrite: bool = False) -> None:
    if not _delete(store, cases.c.id == id):
        raise NotFound(f"There is no case {id}. It may have been deleted.")
    store.database.forget_deleted(rewrite)


def delete_failed(store: CaseStore) -> Deleted:
    return _thoroughly(store, cases.c.status == "failed", Deleted())


def delete_patient(store: CaseStore, patient_id: str) -> Deleted:
    """Delete all of a patient's cases, files and reports, whichever issuer gave the ID."""
    patient_id = patient_id.strip()
    patient = store.folder.pseudonym("patient", patient_id)
    deleted = _delete_arrivals(store.folder, "PatientID", patient_id)
    with store.database.writing() as connection:
        _delete_studies(connection, studies.c.patient == patient)
        for file in store.folder.staging.glob(f"*{patient}*"):
            file.unlink(missing_ok=True)
    deleted = _thoroughly(store, cases.c.patient == patient, deleted)
    deleted.unreadable = [file for file in deleted.unreadable if file.exists()]
    return deleted


def delete_named(store: CaseStore, name: str) -> Deleted:
    deleted = _delete_arrivals(store.folder, "AccessionNumber", name)
    return _thoroughly(store, cases.c.name == name, deleted)


def _thoroughly(store: CaseStore, condition: Condition, deleted: Deleted) -> Deleted:
    deleted.cases = _delete(store, condition)
    _sweep(store)
    store.database.forget_deleted(rewrite=True)
    return deleted


def _delete_arrivals(folder: StoreFolder, keyword: str, value: str) -> Deleted:
    """Delete the files in the inbox that have that tag, and those that failed in format 1.

    This comes before the cases: a listener adds no case for a file that has left its inbox.
    """
    deleted = Deleted()
    arrivals = [*folder.inbox.glob("*.dcm"), *folder.inbox.glob(".*.dcm.*")]
    for file in [*arrivals, *folder.failed.glob("*.dcm")]:
        with suppress(FileNotFoundError):  # a listener has just given it a case
            tags = read_tags(file.read_bytes())
            name = file.with_suffix(".name")
            is_named = keyword == "AccessionNumber" and name.exists()
            if value in (tag_text(tags, keyword), is_named and name.read_text("utf-8")):
                for suffix in (".name", ".txt", file.suffix):
                    file.with_suffix(suffix).unlink(missing_ok=True)
                deleted.files += file.parent == folder.inbox
            elif keyword == "PatientID" and not tag_text(tags, keyword):
                deleted.unreadable.append(file)
    return deleted


def _is_expired(settings: StoreSettings) -> Condition:
    """A case stays while its report is unsent. One that failed stays until someone deletes it."""
    now, other = time.time(), cases.alias()
    is_reviewed = sa.exists().where(
        other.c.image == cases.c.image, verdicts.c.case_id == other.c.id
    )
    is_old = (cases.c.received < now - settings.keep_days * _DAY_SECONDS) & ~is_reviewed
    if days := settings.keep_reviewed_days:
        is_old |= (cases.c.received < now - days * _DAY_SECONDS) & is_reviewed
    is_pending = sa.exists().where(studies.c.id == cases.c.study_id, reporting.IS_PENDING)
    return is_old & ~is_pending & ((cases.c.status != "failed") | (cases.c.state == "replaced"))


def count_expired(store: CaseStore, settings: StoreSettings) -> int:
    """Count the cases that would be deleted now, if the store had those settings."""
    with store.database.reading() as connection:
        select = sa.select(sa.func.count()).select_from(cases).where(_is_expired(settings))
        return connection.scalar(select) or 0


def delete_expired(store: CaseStore) -> Deleted:
    """Delete the cases that are past their time, and the files that have no case."""
    settings = StoreFolder.open(store.folder.path).settings  # a listener may have changed them
    count = _delete(store, _is_expired(settings), expiring=True)
    with store.database.writing() as connection:
        is_old = studies.c.last_arrival < time.time() - settings.keep_days * _DAY_SECONDS
        _delete_studies(connection, is_old & ~reporting.HAS_CASES & ~reporting.IS_PENDING)
        if days := settings.keep_reviewed_days:
            first_day = int(time.time() / _DAY_SECONDS - days)
            connection.execute(expired.delete().where(expired.c.day < first_day))
    _sweep(store)
    if count:
        store.database.forget_deleted(rewrite=False)
    return Deleted(count)


def _delete(store: CaseStore, condition: Condition, expiring: bool = False) -> int:
    """Delete those cases with their verdicts, files and unsent results, and return their number."""
    select = sa.select(cases).where(condition).limit(_AT_ONCE)
    count = 0
    while True:
        with store.database.writing() as connection:
            rows = connection.execute(select).all()
            ended = _delete_rows(store, connection, rows)
            if expiring:
                _count_as_expired(store, connection, [row for row in rows if row.image in ended])
        count += len(rows)
        if len(rows) < _AT_ONCE:
            return count


def _delete_rows(
    store: CaseStore, connection: sa.Connection, rows: Sequence[sa.Row[Any]]
) -> set[str]:
    """Return the images that have no case left.

    The files go before the transaction ends, so that a kill leaves none of them behind.
    """
    ids = [row.id for row in rows]
    listed = entries.delete().where(entries.c.case_id.in_(ids)).returning(entries)
    removed = connection.execute(listed).mappings().all()
    worklist.change_tallies(store.database, connection, [], removed)
    for column in (answers.c.case_id, verdicts.c.case_id, cases.c.id):
        connection.execute(column.table.delete().where(column.in_(ids)))

    affected = studies.c.id.in_({row.study_id for row in rows if row.study_id})
    _delete_studies(connection, affected & ~reporting.HAS_CASES)
    for id in connection.scalars(
        sa.select(studies.c.id).where(affected, reporting.IS_PENDING)
    ).all():
        reporting.make_due(connection, id, time.time())  # its results still speak of those cases

    images = {row.image for row in rows}
    ended = images - set(
        connection.scalars(sa.select(cases.c.image).where(cases.c.image.in_(images)))
    )
    for image in ended:
        for folder in (store.folder.image_file(image).parent, store.folder.failed):
            for file in folder.glob(f"{image}*"):
                file.unlink(missing_ok=True)
    return ended


def _delete_studies(connection: sa.Connection, condition: Condition) -> None:
    ids = connection.scalars(studies.delete().where(condition).returning(studies.c.id)).all()
    for start in range(0, len(ids), _AT_ONCE):
        connection.execute(outbox.delete().where(outbox.c.study_id.in_(ids[start:][:_AT_ONCE])))


def _count_as_expired(
    store: CaseStore, connection: sa.Connection, rows: Sequence[sa.Row[Any]]
) -> None:
    images = {row.image: row for row in reversed(rows) if row.state in REVIEWABLE}
    counts = Counter((int(row.received // _DAY_SECONDS), row.stratum) for row in images.values())
    for (day, stratum), count in counts.items():
        counted = {"day": day, "stratum": stratum, "images": count}
        connection.execute(store.database.adding_to(expired.c.images), counted)


def _files_by_prefix(folder: StoreFolder) -> Iterator[tuple[str, list[Path]]]:
    """Yield the cases' files in small groups, each with the start that their images share."""
    for inner in folder.images.iterdir():
        yield inner.name, list(inner.glob("*"))
    yield "", [file for file in folder.failed.glob("*") if len(file.stem) == 32]


def _sweep(store: CaseStore) -> None:
    """Delete the files that a kill or an abandoned job has left without a case."""
    for file in store.folder.staging.glob("*"):
        with suppress(FileNotFoundError):
            if file.stat().st_mtime < time.time() - _STAGING_SECONDS:
                file.unlink()
    for prefix, files in _files_by_prefix(store.folder):
        images = {file: file.name[:32] for file in files}
        chosen = cases.c.image.between(prefix, prefix.ljust(32, "f"))
        known = sa.select(cases.c.image).where(chosen if prefix else cases.c.status == "failed")
        with store.database.reading() as connection:
            if not files or set(images.values()) <= set(connection.scalars(known)):
                continue
        with store.database.writing() as connection:  # so that no case is on its way in
            in_use = set(connection.scalars(known))
            for file in files:
                if images[file] not in in_use:
                    file.unlink(missing_ok=True)
