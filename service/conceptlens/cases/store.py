"""Adds, reads, judges and deletes cases. Safe to use from several threads and processes."""

import json
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ..errors import InvalidRequest, NotFound, Stale
from . import worklist
from .database import Database
from .folder import StoreFolder
from .records import Agreement, Case, CaseList, GivenVerdict, NewCase, StoreInfo, Verdict
from .tables import answers, cases, entries, outbox, studies, verdicts

_DELETED_AT_ONCE = 500
_DAY_SECONDS = 86_400


def _text(given: str) -> str:
    """As every database takes it."""
    return given.encode(errors="backslashreplace").decode().replace("\0", "")


class CaseStore:
    def __init__(self, folder: StoreFolder, database: Database) -> None:
        self.folder = folder
        self.database = database

    def close(self) -> None:
        self.database.close()

    def info(self) -> StoreInfo:
        settings = StoreFolder.open(self.folder.path).settings  # a listener may have changed them
        return StoreInfo(**settings.model_dump(include=set(StoreInfo.model_fields)))

    def in_words(self) -> str:
        settings = self.folder.settings
        return (
            f"Cases are kept for {settings.keep_days:g} days, and {100 * settings.review_share:g}%"
            " are drawn at random for review."
        )

    def add(self, new: Sequence[NewCase], arrivals: Sequence[float] = ()) -> list[bool]:
        """For each, whether it is new: an image is one case for each model version.

        A case with a header makes its study due for a result, in the same transaction.
        """
        added, listed = [], []
        with self.database.writing() as connection:
            for case, arrival in zip(new, arrivals or [time.time()] * len(new), strict=True):
                row = self._new_row(case, arrival)
                insert = self.database.insert(cases).on_conflict_do_nothing()
                id = connection.scalar(insert.returning(cases.c.id), row)
                added.append(id is not None)
                if id is None:
                    continue
                answer = {"case_id": id, "prediction": case.prediction, "report": case.report}
                connection.execute(answers.insert(), answer)
                shared = {name: row[name] for name in ("state", "drawn", "date", "doubt")}
                for topic, score in worklist.topics_of(case).items():
                    listed.append({"case_id": id, "topic": topic, "score": score, **shared})
                if case.header:
                    self._make_due(connection, case, arrival)
            if listed:
                connection.execute(entries.insert(), listed)
            worklist.change_tallies(self.database, connection, listed, [])
        return added

    def _new_row(self, case: NewCase, arrival: float) -> dict[str, Any]:
        called = case.findings + case.uncertain
        stratum = "flagged" if called else "unflagged"
        if self.folder.settings.task == "exclusive" and called:
            stratum = called[0]
        return {
            **case.model_dump(include=set(cases.c.keys())),
            "name": _text(case.name),
            "station": _text(case.station),
            "received": arrival,
            "date": worklist.date_number(case.date or datetime.fromtimestamp(arrival)),
            "stratum": stratum,
            "drawn": self.folder.is_drawn(case.image),
            "chance": self.folder.settings.review_share,
            "state": "open",
        }

    def _make_due(self, connection: sa.Connection, case: NewCase, arrival: float) -> None:
        due = {"header": case.header, "last_arrival": arrival}
        insert = self.database.insert(studies).values(
            study=case.study, waiting_since=arrival, **due
        )
        first = {"waiting_since": sa.func.coalesce(studies.c.waiting_since, arrival)}
        connection.execute(insert.on_conflict_do_update(index_elements=["study"], set_=due | first))

    def page(self, query: worklist.Query) -> CaseList:
        if query.finding:
            self._check_labels([query.finding])
        with self.database.reading() as connection:
            return worklist.page(connection, query)

    def agreement(self) -> Agreement:
        with self.database.reading() as connection:
            return worklist.agreement(connection)

    def stations(self) -> list[str]:
        with self.database.reading() as connection:
            return sorted(filter(None, connection.scalars(sa.select(cases.c.station).distinct())))

    def _row(self, connection: sa.Connection, id: int, lock: bool = False) -> Mapping[Any, Any]:
        select = sa.select(cases).where(cases.c.id == id)
        row = connection.execute(select.with_for_update() if lock else select).mappings().first()
        if row is None:
            raise NotFound(f"There is no case {id}. It may have been deleted.")
        return row

    def _case(self, connection: sa.Connection, row: Mapping[Any, Any]) -> Case:
        answer = sa.select(answers.c.prediction).where(answers.c.case_id == row["id"])
        select = sa.select(verdicts).filter_by(case_id=row["id"]).order_by(verdicts.c.number)
        given = [
            Verdict(**each, when=datetime.fromtimestamp(each["given"], UTC))
            for each in connection.execute(select).mappings()
        ]
        return Case(
            **worklist.summary_fields(row),
            prediction=json.loads(connection.execute(answer).scalar_one()),
            verdicts=given,
            etag=f'"{len(given)}"',
        )

    def case(self, id: int) -> Case:
        with self.database.reading() as connection:
            return self._case(connection, self._row(connection, id))

    def image(self, id: int) -> bytes:
        with self.database.reading() as connection:
            file: Path = self.folder.image_file(self._row(connection, id)["image"])
        try:
            return file.read_bytes()
        except FileNotFoundError:
            raise NotFound(f"The image of case {id} is gone.") from None

    def _check_labels(self, names: Sequence[str]) -> None:
        labels = self.folder.settings.labels
        for name in names:
            if name not in labels:
                raise InvalidRequest(f"There is no label {name[:80]!r}. See: {', '.join(labels)}.")

    def _complete(self, given: GivenVerdict) -> dict[str, bool | None]:
        self._check_labels(list(given.labels))
        labels = self.folder.settings.labels
        if self.folder.settings.task != "exclusive":
            return {name: given.labels.get(name) for name in labels}
        chosen = [name for name, value in given.labels.items() if value]
        if len(chosen) > 1:
            raise InvalidRequest("These classes exclude each other, so only one can be true.")
        if not chosen and False in given.labels.values():
            raise InvalidRequest("Say which class it is. If it is none of them, give no labels.")
        return {name: name in chosen if chosen else None for name in labels}

    def _agrees(self, row: Mapping[Any, Any], labels: Mapping[str, bool | None]) -> bool:
        """A verdict that knows no label agrees with a case that wasn't assessed."""
        known = {name: value for name, value in labels.items() if value is not None}
        if not (known and row["assessed"]):
            return not (known or row["assessed"])
        if self.folder.settings.task == "exclusive":
            return any(known[name] for name in row["findings"] + row["uncertain"])
        decided = (name for name in known if name not in row["uncertain"])
        return all(known[name] == (name in row["findings"]) for name in decided)

    def give_verdict(self, id: int, given: GivenVerdict, who: str, etag: str | None) -> Case:
        """It is appended. With `etag`, only if there has been no other since that was read."""
        labels = self._complete(given)
        with self.database.writing() as connection:
            row = self._row(connection, id, lock=True)
            before = self._case(connection, row)
            if etag not in (None, "*", before.etag):
                raise Stale("Someone else has judged this case meanwhile. Read it again first.")
            agrees = self._agrees(row, labels)
            verdict = {"labels": labels, "note": _text(given.note), "agrees": agrees, "who": who}
            verdict |= {"given": time.time(), "chance": row["chance"] if row["drawn"] else None}
            number = len(before.verdicts) + 1
            connection.execute(verdicts.insert(), {"case_id": id, "number": number, **verdict})
            state = {"state": "agreed" if agrees else "corrected"}
            old = connection.execute(sa.select(entries).filter_by(case_id=id)).mappings().all()
            connection.execute(cases.update().filter_by(id=id), state)
            connection.execute(entries.update().filter_by(case_id=id), state)
            new = [{**each, **state} for each in old]
            worklist.change_tallies(self.database, connection, new, old)
            return self._case(connection, {**row, **state})

    def delete_case(self, id: int) -> None:
        if not self._delete(cases.c.id == id):
            raise NotFound(f"There is no case {id}. It may have been deleted.")

    def delete_patient(self, patient_id: str) -> int:
        return self._delete(cases.c.patient == self.folder.pseudonym("patient", patient_id))

    def delete_named(self, name: str) -> int:
        return self._delete(cases.c.name == name)

    def delete_expired(self) -> int:
        """And the files that failed as long ago."""
        limit = time.time() - self.info().keep_days * _DAY_SECONDS
        for file in self.folder.failed.glob("*"):
            if file.stat().st_mtime < limit:
                file.unlink(missing_ok=True)
        return self._delete(cases.c.received < limit)

    def _delete(self, condition: sa.ColumnElement[bool]) -> int:
        """With their verdicts, images and unsent results. Gives the count."""
        select = sa.select(cases).where(condition).limit(_DELETED_AT_ONCE).with_for_update()
        count = 0
        while True:
            with self.database.writing() as connection:
                rows = connection.execute(select).all()
                self._delete_rows(connection, rows)
            count += len(rows)
            if len(rows) < _DELETED_AT_ONCE:
                break
        if count:
            self.database.forget_deleted()
        return count

    def _delete_rows(self, connection: sa.Connection, rows: Sequence[sa.Row[Any]]) -> None:
        """The files go before the transaction ends, so that a kill leaves none without a case."""
        ids = [row.id for row in rows]
        listed = entries.delete().where(entries.c.case_id.in_(ids)).returning(entries)
        removed = connection.execute(listed).mappings().all()
        worklist.change_tallies(self.database, connection, [], removed)
        for column in (answers.c.case_id, verdicts.c.case_id, cases.c.id):
            connection.execute(column.table.delete().where(column.in_(ids)))
        ended = {row.study for row in rows}
        ended -= set(connection.scalars(sa.select(cases.c.study).where(cases.c.study.in_(ended))))
        for table in (studies, outbox):
            connection.execute(table.delete().where(table.c.study.in_(ended)))
        in_use = sa.select(cases.c.image).where(cases.c.image.in_([row.image for row in rows]))
        kept = set(connection.scalars(in_use))
        for row in rows:
            self.folder.sheet_file(row.image, row.version).unlink(missing_ok=True)
            if row.image not in kept:
                self.folder.image_file(row.image).unlink(missing_ok=True)
