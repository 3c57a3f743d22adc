"""Reads and judges cases. It is safe to use from several threads and processes."""

import json
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ..errors import InvalidRequest, NotFound, Stale
from . import reporting, worklist
from .database import Database, storable, why_no_sqlite
from .folder import StoreFolder
from .records import Agreement, Case, CaseList, GivenVerdict, StoreInfo, Verdict, state_after
from .tables import answers, cases, verdicts


def _checked_values(given: Mapping[str, str | float], case: Case) -> dict[str, str | float]:
    """Return corrected values, if the model that scored the case has those concepts and values."""
    results = {each["id"]: each for each in (case.prediction or {}).get("concepts", ())}
    for id, value in given.items():
        if "reliable" not in results.get(id, ()):
            raise InvalidRequest(f"This case has no supervised concept {id[:80]!r}.")
        words = results[id].get("probabilities")
        if words is None and isinstance(value, str):
            raise InvalidRequest(f"{id} needs a number.")
        if words is not None and not (value in words if words else isinstance(value, str)):
            raise InvalidRequest(f"{id} needs one of its values: {'; '.join(words)}.")
    return {id: storable(e[:80]) if isinstance(e, str) else e for id, e in given.items()}


class CaseStore:
    def __init__(self, folder: StoreFolder, database: Database) -> None:
        self.folder = folder
        self.database = database

    def close(self) -> None:
        self.database.close()

    def info(self) -> StoreInfo:
        """Return the settings, and what needs a person's attention."""
        settings = StoreFolder.open(self.folder.path).settings  # a listener may have changed them
        with self.database.reading() as connection:
            failed = worklist.page(connection, worklist.Query(answer="failed", state="unscored"))
            count, first = reporting.failed_reports(connection)
        return StoreInfo(
            **settings.model_dump(include=set(StoreInfo.model_fields)),
            waiting_images=sum(1 for _ in self.folder.inbox_files()),
            failed_images=failed.total,
            failed_reports=count,
            first_failed_reports=first,
        )

    def in_words(self) -> str:
        settings = self.folder.settings
        reviewed = settings.keep_reviewed_days
        text = (
            f"Unreviewed cases are kept for {settings.keep_days:g} days, and reviewed ones"
            f" {f'for {reviewed:g} days' if reviewed else 'until you delete them'}."
            f" {100 * settings.review_share:g}% are drawn at random for review."
        )
        warning = None if settings.database else why_no_sqlite(self.folder.path)
        return f"{text} Warning: {warning}" if warning else text

    def page(self, query: worklist.Query) -> CaseList:
        if query.finding:
            self._check_labels([query.finding])
        with self.database.reading() as connection:
            return worklist.page(connection, query)

    def agreement(self, version: str | None = None) -> Agreement:
        with self.database.reading() as connection:
            return worklist.agreement(connection, version)

    def stations(self) -> list[str]:
        with self.database.reading() as connection:
            return sorted(filter(None, connection.scalars(sa.select(cases.c.station).distinct())))

    def _row(self, connection: sa.Connection, id: int) -> Mapping[Any, Any]:
        row = connection.execute(sa.select(cases).filter_by(id=id)).mappings().first()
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
            prediction=json.loads(connection.execute(answer).scalar_one() or "null"),
            report=reporting.report_status(connection, row["study_id"]),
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
            raise NotFound(f"The store has no image for case {id}.") from None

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

    def _agrees(self, case: Case, labels: Mapping[str, bool | None]) -> bool:
        """A verdict that knows no label agrees with a case that wasn't assessed."""
        known = {name: value for name, value in labels.items() if value is not None}
        if not (known and case.assessed and case.prediction):
            return not (known or case.assessed)
        if self.folder.settings.task == "exclusive":
            return any(known[name] for name in case.findings + case.uncertain)
        left_open = case.uncertain + case.prediction["assessment"]["not_assessed"]
        return all(known[name] == (name in case.findings) for name in known.keys() - left_open)

    def give_verdict(self, id: int, given: GivenVerdict, who: str, etag: str | None) -> Case:
        """Append a verdict. With `etag`, do so only if there has been none since that was read."""
        labels = self._complete(given)
        with self.database.writing() as connection:
            row = self._row(connection, id)
            before = self._case(connection, row)
            if before.state == "replaced":
                raise Stale("This image has since been sent again, changed. Judge its new case.")
            if before.state == "unscored":
                raise InvalidRequest(f"Case {id} wasn't scored, so there is nothing to judge.")
            if etag not in (None, "*", before.etag):
                raise Stale("Someone else has judged this case meanwhile. Read it again first.")
            agrees = self._agrees(before, labels)
            verdict: dict[str, object] = {
                "labels": labels,
                "note": storable(given.note),
                "agrees": agrees,
                "who": who,
            }
            verdict |= {"given": time.time(), "chance": row["chance"] if row["drawn"] else None}
            verdict["concepts"] = _checked_values(given.concepts, before)
            number = len(before.verdicts) + 1
            connection.execute(verdicts.insert(), {"case_id": id, "number": number, **verdict})
            state = state_after(labels, agrees)
            worklist.change_case(self.database, connection, id, state=state)
            return self._case(connection, {**row, "state": state})
