"""Gives each image that arrives its case, and decides what it means for the cases that exist.

- The same picture with the same answer is a repeat, and adds no case.
- The same picture with corrected tags takes its cases and their verdicts to the right patient.
- Another picture under the same UIDs replaces that patient's earlier one. Under another patient it
  is another image. A file that failed replaces only files that failed, so no finding is lost to it.

The later arrival always wins, in whichever order the arrivals are filed.
"""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa

from ..images.reader import show_the_same
from ..util.files import make_folder, sync_folder
from . import reporting, worklist
from .database import storable
from .records import CaseAnswer, NewCase, State, state_after
from .store import CaseStore
from .tables import answers, cases, entries, verdicts

Filed = Literal["new", "corrected", "repeated", "withdrawn"]
Row = sa.Row[Any]

_ROUNDING = 1e-4  # of a probability, which may differ a little from batch to batch
_EARLIER = (
    sa.select(cases, answers.c.prediction, answers.c.report, answers.c.source)
    .join(answers, answers.c.case_id == cases.c.id)
    .where(cases.c.instance.in_([sa.bindparam("instance"), sa.bindparam("path")]))
    .order_by(cases.c.id)
)


@dataclass(frozen=True)
class Arrival:
    case: NewCase
    time: float = field(default_factory=time.time)
    is_wanted: Callable[[sa.Connection], bool] = lambda connection: True
    """It is asked while nobody else can write, for the patient may have been deleted meanwhile."""


def add_cases(store: CaseStore, arrivals: Sequence[Arrival]) -> list[Filed]:
    """File the arrivals in one transaction, and return what became of each."""
    try:
        with store.database.writing() as connection:
            filing = _Filing(store, connection)
            outcomes: list[Filed] = [
                filing.add(each.case, each.time) if each.is_wanted(connection) else "withdrawn"
                for each in arrivals
            ]
            filing.finish()
    finally:
        for arrival in arrivals:
            for name in arrival.case.staged.values():
                (store.folder.staging / name).unlink(missing_ok=True)
    for file in filing.obsolete_files:
        file.unlink(missing_ok=True)
    return outcomes


def _has_answer(row: Row, answer: CaseAnswer) -> bool:
    own = (
        row.version,
        row.status,
        tuple(row.findings),
        tuple(row.uncertain),
        row.prediction is None,
    )
    given = (
        answer.version,
        answer.status,
        answer.findings,
        answer.uncertain,
        not answer.prediction,
    )
    if own != given:
        return False
    if not row.prediction:
        return bool(row.status == "failed" or row.why_not == answer.why_not)
    return all(
        abs(label["probability"] - answer.probabilities[label["name"]]) < _ROUNDING
        for label in json.loads(row.prediction)["labels"]
    )


class _Filing:
    def __init__(self, store: CaseStore, connection: sa.Connection) -> None:
        self._folder = store.folder
        self._database = store.database
        self._connection = connection
        self._listed: list[dict[str, Any]] = []
        self._written: set[Path] = set()
        self.obsolete_files: set[Path] = set()
        """To be removed once the transaction has ended."""

    def finish(self) -> None:
        worklist.change_tallies(self._database, self._connection, self._listed, [])
        for folder in self._written:
            sync_folder(folder)

    def add(self, case: NewCase, arrival: float) -> Filed:
        metadata = case.metadata
        keys = {"instance": metadata.instance, "path": metadata.path or metadata.instance}
        earlier = self._connection.execute(_EARLIER, keys).all()
        same = self._with_the_same_picture(earlier, case)
        if any(row.last_arrival > arrival for row in same):
            return "repeated"
        study = reporting.study_of(self._connection, metadata, arrival)
        place = {"patient": metadata.patient, "study_id": study}
        rivals = [
            row
            for row in earlier
            if row not in same
            and (row.instance == metadata.path or (row.patient, row.study_id) == (*place.values(),))
        ]
        is_outdated = any(
            row.last_arrival > arrival
            and (row.status != "failed" or case.answer.status == "failed")
            for row in rivals
        )
        is_corrected = any(
            (row.patient, row.study_id) != (*place.values(),)
            or (row.tags != metadata.tags if row.tags else row.name != storable(metadata.name))
            for row in same
        )

        identity = {**place, "tags": metadata.tags, "last_arrival": arrival}
        if is_corrected or not same:
            identity |= self._description(case, arrival)
        for row in same:
            self._change(row, **identity)

        twin = next((row for row in reversed(same) if _has_answer(row, case.answer)), None)
        outdone = [
            row
            for row in same
            if row is not twin
            and (is_corrected or is_outdated or row.version == case.answer.version)
        ]
        outdone += [
            row
            for row in rivals
            if row.last_arrival <= arrival
            and (row.status == "failed" or case.answer.status != "failed")
        ]
        image = same[0].image if same else metadata.image
        has_changed = self._replace(outdone, unless_image=image) or is_corrected
        if twin:
            has_changed |= self._refresh(twin, case, is_outdated)
        else:
            self._insert(case, image, self._description(case, arrival) | identity, is_outdated)
        if not (is_outdated and case.answer.status == "failed"):
            self._keep_files(case, image)
        if study and (has_changed or not twin):
            reporting.make_due(self._connection, study, arrival, metadata.header, metadata.is_image)
        for left in {row.study_id for row in same} - {study, None}:
            reporting.make_due(self._connection, left, arrival)
            reporting.after_a_move(self._connection, left, study)
        return "new" if not twin else "corrected" if is_corrected else "repeated"

    def _with_the_same_picture(self, earlier: Sequence[Row], case: NewCase) -> list[Row]:
        """Return the cases of this picture, which may have come in another transfer syntax."""
        images = {row.image for row in earlier}
        image: str | None = case.metadata.image
        if image not in images and "image" in case.staged:
            new = self._folder.staging / case.staged["image"]
            same = (each for each in images if show_the_same(new, self._folder.image_file(each)))
            image = next(same, None)
        return [row for row in earlier if row.image == image]

    def _description(self, case: NewCase, arrival: float) -> dict[str, Any]:
        return {
            "name": storable(case.metadata.name),
            "station": storable(case.metadata.station),
            "date": worklist.date_number(case.metadata.date or datetime.fromtimestamp(arrival)),
        }

    def _change(self, row: Row, **changes: Any) -> None:
        worklist.change_case(self._database, self._connection, row.id, **changes)

    def _replace(self, rows: Sequence[Row], unless_image: str) -> bool:
        """Mark those cases as replaced, and return whether any was still current."""
        current = [row for row in rows if row.state != "replaced"]
        for row in current:
            self._change(row, state="replaced")
            if row.status == "failed" and row.image != unless_image:  # it has all its tags
                file = self._folder.failed_file(row.image)
                self.obsolete_files |= {file, file.with_suffix(".txt")}
        return bool(current)

    def _refresh(self, row: Row, case: NewCase, is_outdated: bool) -> bool:
        """Bring a case up to date with its repeat, and return whether its report must change."""
        given = {"source": case.metadata.source, "report": case.answer.report}
        if lacking := {name: new for name, new in given.items() if new and not getattr(row, name)}:
            self._connection.execute(answers.update().filter_by(case_id=row.id), lacking)
        if (row.state == "replaced") != is_outdated:
            state = "replaced" if is_outdated else self._state_before_it_was_replaced(row)
            self._change(row, state=state)
            return True
        return "source" in lacking

    def _state_before_it_was_replaced(self, row: Row) -> State:
        if not row.prediction:
            return "unscored"
        select = sa.select(verdicts.c.labels, verdicts.c.agrees).filter_by(case_id=row.id)
        latest = self._connection.execute(select.order_by(verdicts.c.number.desc())).first()
        return state_after(*latest) if latest else "open"

    def _insert(
        self, case: NewCase, image: str, identity: dict[str, Any], is_outdated: bool
    ) -> None:
        answer = case.answer
        called = answer.findings + answer.uncertain
        stratum = "flagged" if called else "unflagged"
        if self._folder.settings.task == "exclusive" and called:
            stratum = called[0]
        row = {
            **answer.model_dump(include=set(cases.c.keys())),
            **identity,
            "why_not": answer.why_not and storable(answer.why_not),
            "image": image,
            "instance": case.metadata.instance,
            "received": identity["last_arrival"],
            "stratum": stratum,
            "drawn": bool(answer.prediction) and self._folder.is_drawn(image),
            "chance": self._folder.settings.review_share,
            "state": "replaced" if is_outdated else "open" if answer.prediction else "unscored",
        }
        id = self._connection.scalar(cases.insert().returning(cases.c.id), row)
        texts = {"prediction": answer.prediction, "report": answer.report}
        self._connection.execute(
            answers.insert(), {"case_id": id, "source": case.metadata.source, **texts}
        )
        shared = {name: row[name] for name in ("state", "drawn", "date", "doubt")}
        listed = [
            {"case_id": id, "topic": topic, "score": score, **shared}
            for topic, score in worklist.topics_of(answer).items()
        ]
        self._connection.execute(entries.insert(), listed)
        self._listed += listed

    def _keep_files(self, case: NewCase, image: str) -> None:
        places = {
            "image": self._folder.image_file(image),
            "sheet": self._folder.sheet_file(image, case.answer.version),
            "failed": self._folder.failed_file(image),
            "reason": self._folder.failed_file(image).with_suffix(".txt"),
        }
        for kind, name in case.staged.items():
            place = places[kind]
            make_folder(place.parent)
            (self._folder.staging / name).replace(place)
            self.obsolete_files.discard(place)
            self._written.add(place.parent)
