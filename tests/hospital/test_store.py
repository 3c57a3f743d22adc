"""The case store, on SQLite and on PostgreSQL."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date, datetime

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from conceptlens.cases import deleting, filing, tables, worklist
from conceptlens.cases.opening import plan_store
from conceptlens.cases.records import CaseAnswer, CaseMetadata, GivenVerdict, NewCase
from conceptlens.cases.sample import reviewed_sample
from conceptlens.cases.worklist import Query
from conceptlens.errors import InvalidRequest, NotFound, Stale
from hospital import filled_store


@pytest.fixture
def store(marks_model, database, tmp_path, monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda size: "5e" * size)  # it decides the sample
    manifest = marks_model._model.manifest
    plan = plan_store(manifest, tmp_path / "store", database, {"review_share": 0.3})
    with closing(plan.carry_out()) as made:
        yield made


def new_case(number, findings=(), assessed=True, patient=""):
    random, image = np.random.default_rng(number), f"{number:032x}"
    metadata = {"name": f"case {number}", "date": datetime(2025, 3, 1 + number % 20)}
    answer = CaseAnswer(
        model="marks",
        version="00000000",
        status="assessed" if assessed else "not_assessed",
        headline="",
        findings=findings,
        probabilities=dict.fromkeys(("bright", "dark", "rare"), round(random.random(), 1)),
        score=round(random.random(), 1),
        doubt=round(random.random(), 1),
        prediction='{"labels": [], "assessment": {"not_assessed": ["rare"]}}',
    )
    return NewCase(
        metadata=CaseMetadata(image=image, instance=image, patient=patient, **metadata),
        answer=answer,
    )


def add(store, cases):
    return filing.add_cases(store, [filing.Arrival(case) for case in cases])


def every_case(store, **query):
    page = store.page(Query(limit=7, **query))
    found = list(page.cases)
    while page.next:
        page = store.page(Query(limit=7, after=page.next, **query))
        found += page.cases
    assert page.total == len(found) == len({each.id for each in found})
    return found


def test_the_migrations_make_the_tables_that_the_code_uses(store):
    with store.database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.cases.metadata) == []


def test_every_filter_and_order_pages_through_its_own_cases(store):
    add(store, [new_case(n, ("bright",) if n % 3 else (), assessed=n % 15 > 0) for n in range(60)])
    for id in range(1, 30, 2):
        store.give_verdict(id, GivenVerdict(labels={"bright": True}), "someone", None)
    deleting.delete_case(store, 3)
    whole = every_case(store)
    assert len(whole) == 59
    filters = [
        ({"finding": "bright"}, lambda each: each.findings),
        ({"answer": "none"}, lambda each: each.assessed and not each.findings),
        ({"answer": "unassessed"}, lambda each: not each.assessed),
        ({"state": "corrected"}, lambda each: each.state == "corrected"),
        ({"state": "open", "drawn": True}, lambda each: each.state == "open" and each.drawn),
        (
            {"since": date(2025, 3, 5), "until": date(2025, 3, 9)},
            lambda each: 5 <= each.date.day <= 9,
        ),
    ]
    orders = itertools.product(("date", "doubt", "finding", "state"), (False, True))
    for (query, applies), (sort, ascending) in itertools.product(filters, orders):
        found = every_case(store, sort=sort, ascending=ascending, **query)
        assert {each.id for each in found} == {each.id for each in whole if applies(each)} != set()
        if sort in ("date", "doubt"):
            values = [getattr(each, sort) for each in found]
            assert values == sorted(values, reverse=not ascending)
    assert sum(week.reviewed for week in store.agreement().weeks) == 14


def test_verdicts_are_appended_and_of_two_at_once_only_one_counts(store):
    assert add(store, [new_case(1, ("bright",))] * 2) == ["new", "repeated"]
    etag = store.case(1).etag

    def judge(who):
        try:
            return store.give_verdict(
                1, GivenVerdict(labels={"bright": True}, note="a\0b"), who, etag
            )
        except Stale:
            return None

    with ThreadPoolExecutor(4) as pool:
        assert sum(map(bool, pool.map(judge, "abcd"))) == 1
    case = store.give_verdict(1, GivenVerdict(labels={"dark": True}), "second", None)
    assert [each.agrees for each in case.verdicts] == [True, False]
    assert (case.state, case.verdicts[1].who) == ("corrected", "second")
    assert case.verdicts[0].chance == (0.3 if case.drawn else None)
    with pytest.raises(InvalidRequest, match="no label"):
        store.give_verdict(1, GivenVerdict(labels={"other": True}), "", None)


def test_cases_go_on_request_and_after_their_time(store):
    patient = store.folder.pseudonym("patient", "P1")
    new = [new_case(1, patient=patient), new_case(2), new_case(3)]
    files = [store.folder.image_file(each.metadata.image) for each in new]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(b"pixels")
    times = [time.time(), time.time() - 400 * 86_400, time.time()]
    filing.add_cases(store, list(map(filing.Arrival, new, times)))
    assert deleting.delete_patient(store, "P1").cases == deleting.delete_expired(store).cases == 1
    assert [file.exists() for file in files] == [False, False, True]
    assert [each.name for each in every_case(store)] == ["case 3"]
    with pytest.raises(NotFound):
        store.case(1)


def test_weights_recover_a_sensitivity_that_the_flagged_cases_overstate(store):
    ill = [n % 4 == 0 for n in range(1200)]
    add(store, [new_case(n, ("bright",) if n % 8 == 0 else ()) for n in range(1200)])
    for case in every_case(store, drawn=True) + every_case(store, finding="bright", drawn=False):
        store.give_verdict(case.id, GivenVerdict(labels={"bright": ill[case.id - 1]}), "", None)
    positives = [each for each in reviewed_sample(store).images if each.labels["bright"]]
    caught = [each.stratum == "flagged" for each in positives]
    assert np.mean(caught) > 0.7
    weights = [each.weight for each in positives]
    assert np.average(caught, weights=weights) == pytest.approx(0.5, abs=0.12)


def test_a_label_that_the_model_didnt_assess_cant_be_disagreed_with(store):
    add(store, [new_case(1)])
    assert store.give_verdict(1, GivenVerdict(labels={"rare": True}), "", None).state == "agreed"


def test_a_read_sees_one_moment(store):
    add(store, [new_case(1)])
    with store.database.reading() as connection:
        row = store._row(connection, 1)
        deleting._delete(store, tables.cases.c.id == 1)
        assert store._case(connection, row).name == "case 1"


def test_a_page_takes_sqlite_no_more_work_among_twice_as_many_cases(tmp_path):
    def instructions(count):
        steps = []
        with (
            filled_store(tmp_path / "store", "chest", count, None) as store,
            store.database.reading() as connection,
        ):
            sqlite = connection.connection.driver_connection
            sqlite.set_progress_handler(lambda: steps.append(1), 1)
            for query in (Query(state="open"), Query(sort="doubt"), Query(answer="none")):
                assert len(worklist.page(connection, query).cases) == 50
        return len(steps)

    few = instructions(10_000)
    assert 0 < instructions(20_000) < 1.1 * few
