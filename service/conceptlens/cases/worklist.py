"""Lists of cases. A page costs the same however many cases there are.

Each case has an entry for each *topic* that it can be filtered by. The entries of one topic, state
and draw are a *queue*, which an index holds in each order. A page merges the heads of a few queues.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any, get_args

import sqlalchemy as sa

from ..errors import InvalidRequest
from .database import Database
from .records import (
    REVIEWABLE,
    Agreement,
    Answer,
    CaseAnswer,
    CaseList,
    CaseSummary,
    Order,
    Period,
    State,
)
from .tables import cases, entries, tallies

ALL = "all"
ALL_DAYS = 0
"""The `day` of a tally over all days."""

_DAY = 1_000_000  # a date is YYYYMMDDhhmmss
_COLUMNS = {
    "date": entries.c.date,
    "doubt": entries.c.doubt,
    "finding": entries.c.score,
    "state": entries.c.date,
}


def date_number(moment: datetime) -> int:
    return _day_number(moment) * _DAY + int(f"{moment:%H%M%S}")


def _day_number(day: date) -> int:
    return day.year * 10_000 + day.month * 100 + day.day


def moment_of(number: int) -> datetime:
    return datetime.strptime(f"{number:014}", "%Y%m%d%H%M%S")


def topics_of(answer: CaseAnswer) -> dict[str, float]:
    """Return the topics that a case is listed under, each with its score on that list."""
    called = answer.findings + answer.uncertain
    kinds = {
        "finding": answer.findings,
        "uncertain": answer.uncertain,
        "none": answer.status == "assessed" and not called,
        "unassessed": answer.status == "not_assessed",
        "failed": answer.status == "failed",
    }
    topics = {name: answer.score for name, applies in kinds.items() if applies}
    for label in called:
        topics[f"label:{label}"] = answer.probabilities[label]
    return {ALL: answer.score, **topics}


def change_case(database: Database, connection: sa.Connection, id: int, **changes: Any) -> None:
    """Set columns of a case, and move it to the queues where it then belongs."""
    connection.execute(cases.update().filter_by(id=id), changes)
    if listed := {name: value for name, value in changes.items() if name in entries.c}:
        old = connection.execute(sa.select(entries).filter_by(case_id=id)).mappings().all()
        connection.execute(entries.update().filter_by(case_id=id), listed)
        change_tallies(database, connection, [{**each, **listed} for each in old], old)


def change_tallies(
    database: Database,
    connection: sa.Connection,
    added: Iterable[Mapping[Any, Any]],
    removed: Iterable[Mapping[Any, Any]],
) -> None:
    """Count those rows of `entries` in and out."""
    changes: Counter[tuple[str, str, bool, int]] = Counter()
    for rows, step in ((added, 1), (removed, -1)):
        for row in rows:
            for day in (ALL_DAYS, row["date"] // _DAY):
                changes[row["topic"], row["state"], row["drawn"], day] += step
    keys = ("topic", "state", "drawn", "day")
    values = [dict(zip(keys, key, strict=True), cases=n) for key, n in sorted(changes.items()) if n]
    if values:
        connection.execute(database.adding_to(tallies.c.cases), values)


def summary_fields(row: Mapping[Any, Any]) -> dict[str, Any]:
    """From a row of `cases`."""
    fields = {**row, "date": moment_of(row["date"]), "assessed": row["status"] == "assessed"}
    return {name: fields[name] for name in CaseSummary.model_fields}


@dataclass(frozen=True)
class Query:
    finding: str | None = None
    answer: Answer | None = None
    state: State | None = None
    drawn: bool | None = None
    since: date | None = None
    until: date | None = None
    sort: Order = "date"
    ascending: bool = False
    limit: int = 50
    after: str | None = None

    def topic(self) -> str:
        if self.finding and self.answer:
            raise InvalidRequest("Filter by finding or by answer, not both.")
        return f"label:{self.finding}" if self.finding else self.answer or ALL

    def queues(self) -> list[tuple[int, State, bool]]:
        """Each with its rank: by state, the open cases that were drawn come first."""
        every = [(state, drawn) for state in get_args(State) for drawn in (True, False)]
        return [
            (-position if self.sort == "state" else 0, state, drawn)
            for position, (state, drawn) in enumerate(every)
            if self.state in (None, state) and self.drawn in (None, drawn)
        ]

    def days(self) -> tuple[int, int] | None:
        if not (self.since or self.until):
            return None
        return _day_number(self.since or date.min), _day_number(self.until or date.max)

    def place(self) -> tuple[int, float, int] | None:
        """The rank, the sorted value and the id of the last case of the page before."""
        if not self.after:
            return None
        try:
            rank, value, id = self.after.split("_")
            place = int(rank), (int if self.sort in ("date", "state") else float)(value), int(id)
        except ValueError:
            place = None
        if place is None or not all(abs(each) < 2**62 for each in place):
            raise InvalidRequest("`after` takes the `next` of the page before, in the same order.")
        return place


def _head(
    connection: sa.Connection, query: Query, rank: int, state: State, drawn: bool
) -> list[tuple[int, float, int]]:
    """The places of a queue's first cases after the page before."""
    column = _COLUMNS[query.sort]
    select = sa.select(column, entries.c.case_id).filter_by(
        topic=query.topic(), state=state, drawn=drawn
    )
    if days := query.days():
        select = select.where(entries.c.date.between(days[0] * _DAY, days[1] * _DAY + _DAY - 1))
    if (last := query.place()) and rank == last[0]:
        own, other = sa.tuple_(column, entries.c.case_id), sa.tuple_(*map(sa.literal, last[1:]))
        select = select.where(own > other if query.ascending else own < other)
    elif last and (rank < last[0]) == query.ascending:
        return []
    order = [each if query.ascending else each.desc() for each in (column, entries.c.case_id)]
    found = connection.execute(select.order_by(*order).limit(query.limit + 1))
    return [(rank, value, id) for value, id in found]


def _sizes(connection: sa.Connection, query: Query) -> Counter[tuple[str, bool]]:
    """Count the cases of the query's topic and days, by their state and draw."""
    select = sa.select(tallies.c.state, tallies.c.drawn, sa.func.sum(tallies.c.cases)).where(
        tallies.c.topic == query.topic(),
        tallies.c.state.in_(get_args(State)),  # so that the index serves the days too
        tallies.c.drawn.in_((True, False)),
        tallies.c.day.between(*query.days() or (ALL_DAYS, ALL_DAYS)),
    )
    counted = connection.execute(select.group_by(tallies.c.state, tallies.c.drawn))
    return Counter({(state, drawn): int(count) for state, drawn, count in counted})


def page(connection: sa.Connection, query: Query) -> CaseList:
    query.place()  # a bad one is refused even if the list is empty
    sizes = _sizes(connection, query)
    queues = [queue for queue in query.queues() if sizes[queue[1:]]]
    places = [place for queue in queues for place in _head(connection, query, *queue)]
    places.sort(reverse=not query.ascending)
    shown = places[: query.limit]
    # For a join, SQLite would read all the entries of the topic.
    score = sa.select(entries.c.score).filter_by(case_id=cases.c.id, topic=query.topic())
    select = sa.select(cases, score.label("own_score"))
    found = connection.execute(select.where(cases.c.id.in_([id for *_, id in shown]))).mappings()
    rows = {row["id"]: {**row, "score": row["own_score"]} for row in found}
    return CaseList(
        cases=[CaseSummary(**summary_fields(rows[id])) for *_, id in shown],
        total=sum(sizes[queue[1:]] for queue in queues),
        next="_".join(map(str, shown[-1])) if len(places) > len(shown) else None,
    )


def agreement(connection: sa.Connection, version: str | None) -> Agreement:
    """By the week of the cases' dates: of all cases, or of those that one model version scored."""
    days = sa.select((cases.c.date // _DAY).label("day"), cases.c.state, cases.c.drawn)
    days = days.where(cases.c.state.in_(REVIEWABLE))
    own = (days.filter_by(version=version) if version else days).subquery()
    weeks: dict[date, Counter[str]] = {}
    for row in connection.execute(sa.select(own, sa.func.count().label("cases")).group_by(*own.c)):
        day = moment_of(row.day * _DAY).date()
        counts = weeks.setdefault(day - timedelta(day.weekday()), Counter())
        counts["cases"] += row.cases
        for prefix in ("", "drawn_") if row.drawn else ("",):
            counts[f"{prefix}reviewed"] += row.cases if row.state in ("agreed", "corrected") else 0
            counts[f"{prefix}agreed"] += row.cases if row.state == "agreed" else 0
    names: Sequence[str] = [name for name in Period.model_fields if name != "start"]
    return Agreement(
        weeks=[
            Period(start=start.isoformat(), **{name: counts[name] for name in names})
            for start, counts in sorted(weeks.items())
        ]
    )
