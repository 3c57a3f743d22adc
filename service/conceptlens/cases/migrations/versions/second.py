"""Every image gets a case, and a study is its UID together with its patient."""

import json
from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_AT_ONCE = 1000


def upgrade() -> None:
    connection = op.get_bind()
    is_sqlite = connection.dialect.name == "sqlite"
    last_id = "SELECT seq FROM sqlite_sequence WHERE name = 'cases'"
    highest = connection.scalar(sa.text(last_id)) if is_sqlite else None

    op.add_column("verdicts", sa.Column("concepts", sa.JSON, nullable=False, server_default="{}"))
    required = [
        sa.Column("instance", sa.String(32)),
        sa.Column("tags", sa.String(32)),
        sa.Column("last_arrival", sa.Double),
        sa.Column("status", sa.String(16)),
        sa.Column("headline", sa.Text),
    ]
    for column in (*required, sa.Column("why_not", sa.Text), sa.Column("study_id", sa.BigInteger)):
        op.add_column("cases", column)
    with op.batch_alter_table("answers") as table:
        table.alter_column("prediction", nullable=True)
        table.add_column(sa.Column("source", sa.Text))
    op.execute(
        "UPDATE cases SET instance = image, tags = '', last_arrival = received,"
        " status = CASE WHEN assessed THEN 'assessed' ELSE 'not_assessed' END"
    )
    _complete_answers(connection)
    _mark_the_undecided(connection)
    op.execute("DELETE FROM tallies")
    for day in ("0", "date / 1000000"):
        op.execute(
            "INSERT INTO tallies SELECT topic, state, drawn, day, count(*)"
            f" FROM (SELECT *, {day} AS day FROM entries) AS dated"
            " GROUP BY topic, state, drawn, day"
        )
    _split_studies(connection)

    with op.batch_alter_table("cases", table_kwargs={"sqlite_autoincrement": True}) as table:
        table.drop_constraint("one_case_for_an_image", type_="unique")
        table.drop_index("ix_cases_study")
        table.drop_column("study")
        table.drop_column("assessed")
        for column in required:
            table.alter_column(column.name, nullable=False)
        for name in ("image", "instance", "study_id"):
            table.create_index(f"ix_cases_{name}", [name])
    if highest:  # so that a deleted case's id is never given again
        op.execute("DELETE FROM sqlite_sequence WHERE name = 'cases'")
        op.execute(f"INSERT INTO sqlite_sequence VALUES ('cases', {int(highest)})")
    op.create_table(
        "expired",
        sa.Column("day", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("stratum", sa.Text, primary_key=True),
        sa.Column("images", sa.BigInteger, nullable=False),
    )


def _mark_the_undecided(connection: sa.Connection) -> None:
    """A verdict that knows no label counted as an agreement or a correction."""
    verdicts = sa.table(
        "verdicts", *map(sa.column, ("case_id", "number")), sa.column("labels", sa.JSON)
    )
    latest = {e.case_id: e.labels for e in connection.execute(verdicts.select().order_by("number"))}
    undecided = [{"id": id} for id, labels in latest.items() if set(labels.values()) == {None}]
    for table, key in (("cases", "id"), ("entries", "case_id")) if undecided else ():
        connection.execute(
            sa.text(f"UPDATE {table} SET state = 'undecided' WHERE {key} = :id"), undecided
        )


def _headline(prediction: dict[str, Any]) -> str:
    assessment = prediction["assessment"]
    if not assessment["assessed"]:
        return "Not assessed"
    if assessment["findings"]:
        return ", ".join(assessment["findings"])
    if assessment["uncertain"]:
        return f"Uncertain: {', '.join(assessment['uncertain'])}"
    is_exclusive = "any_finding" not in prediction
    if is_exclusive or len(assessment["not_assessed"]) == len(prediction["labels"]):
        return "No reliable finding"
    return "No finding among the labels assessed" if assessment["not_assessed"] else "No finding"


def _without_unreliable_doubts(
    connection: sa.Connection, id: int, prediction: dict[str, Any]
) -> None:
    """A case called an unreliable label uncertain, while its report called it not assessed."""
    assessment = prediction["assessment"]
    unreliable = {label["name"] for label in prediction["labels"] if not label["reliable"]}
    if not (wrong := unreliable.intersection(assessment["uncertain"])):
        return
    left = assessment["uncertain"] = [name for name in assessment["uncertain"] if name not in wrong]
    clauses = [e for e in prediction["reason"][:-1].split("; ") if " (unreliable): " not in e]
    reason = "; ".join(clauses) or "no finding: no label that is assessed reaches its threshold"
    prediction["reason"] = f"{reason[0].upper()}{reason[1:]}."
    cases = sa.table("cases", sa.column("id"), sa.column("uncertain", sa.JSON))
    connection.execute(cases.update().where(cases.c.id == id).values(uncertain=left))

    topic = "WHERE case_id = :id AND topic = :topic"
    if not (left or assessment["findings"]):
        relist = sa.text(f"UPDATE entries SET topic = 'none' {topic}")
        connection.execute(relist, {"id": id, "topic": "uncertain"})
    for name in [f"label:{each}" for each in wrong] + ([] if left else ["uncertain"]):
        connection.execute(sa.text(f"DELETE FROM entries {topic}"), {"id": id, "topic": name})


def _complete_answers(connection: sa.Connection) -> None:
    """Add the new fields to each stored prediction. A report's parts are made anew when needed."""
    select = sa.text("SELECT * FROM answers WHERE case_id > :last ORDER BY case_id LIMIT :most")
    for_answers = sa.text(
        "UPDATE answers SET prediction = :prediction, source = :source, report = NULL"
        " WHERE case_id = :id"
    )
    for_cases = sa.text("UPDATE cases SET headline = :headline, why_not = :why_not WHERE id = :id")
    last = 0
    while rows := connection.execute(select, {"last": last, "most": _AT_ONCE}).all():
        last, changes = rows[-1].case_id, []
        for row in rows:
            prediction, report = json.loads(row.prediction), json.loads(row.report or "{}")
            assessment = prediction["assessment"]
            if "any_finding" in prediction:
                _without_unreliable_doubts(connection, row.case_id, prediction)
            assessment["not_assessed"] = sorted(
                label["name"]
                for label in prediction["labels"]
                if not (label["reliable"] and label["reported"])
                and label["name"] not in assessment["uncertain"]
            )
            assessment["headline"] = _headline(prediction)
            source = {
                name: report.get(name) for name in ("sop_class", "series", "instance", "view")
            }
            texts = {
                "prediction": json.dumps(prediction),
                "source": json.dumps(source) if report else None,
            }
            changes.append({"id": row.case_id, **assessment, **texts})
        connection.execute(for_answers, changes)
        connection.execute(for_cases, changes)


def _split_studies(connection: sa.Connection) -> None:
    """Make a study for each UID and patient.

    The header and the last report of format 1 were those of the patient whose image came last. If
    a UID had several patients, that report may hold another's finding, so each patient is due anew.
    """
    old = {row.study: row for row in connection.execute(sa.text("SELECT * FROM studies"))}
    unsent = connection.execute(sa.text("SELECT * FROM outbox ORDER BY id")).all()
    op.drop_table("studies")
    op.drop_table("outbox")
    studies, outbox = _create_studies_and_outbox()

    patients = defaultdict(list)
    for row in connection.execute(
        sa.text(
            "SELECT study, patient, max(received) AS last FROM cases WHERE study != ''"
            " GROUP BY study, patient ORDER BY max(id) DESC"
        )
    ):
        patients[row.study].append(row)
    added = []
    for uid, own in patients.items():
        for position, found in enumerate(own):
            new = {"uid": uid, "patient": found.patient, "last_arrival": found.last, "reports": []}
            new |= {"header": None, "waiting_since": None, "changes": 0, "next_try": 0}
            if (before := old.get(uid)) and position == 0:
                new |= {"header": before.header, "waiting_since": before.waiting_since}
                new["reports"] = [json.loads(before.last_report)] if before.last_report else []
            if before and len(own) > 1:
                new["waiting_since"] = new["waiting_since"] or found.last
            added.append(new)
    if added:
        connection.execute(studies.insert(), added)
    op.execute(
        "UPDATE cases SET study_id ="
        " (SELECT id FROM studies WHERE uid = cases.study AND studies.patient = cases.patient)"
    )
    for row in unsent:
        if len(patients[row.study]) == 1:
            study = connection.scalar(sa.select(studies.c.id).filter_by(uid=row.study))
            kept = {name: getattr(row, name) for name in ("waiting_since", "next_try", "content")}
            connection.execute(
                outbox.insert(), {"study_id": study, "is_report": bool(row.is_report), **kept}
            )


def _create_studies_and_outbox() -> tuple[sa.Table, sa.Table]:
    has_problem = sa.text("problem IS NOT NULL")
    studies = op.create_table(
        "studies",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("uid", sa.String(32), nullable=False, index=True),
        sa.Column("patient", sa.String(32), nullable=False, index=True),
        sa.Column("issuer", sa.String(32)),
        sa.Column("header", sa.Text),
        sa.Column("last_arrival", sa.Double, nullable=False),
        sa.Column("changes", sa.Integer, nullable=False),
        sa.Column("waiting_since", sa.Double, index=True),
        sa.Column("next_try", sa.Double, nullable=False),
        sa.Column("problem", sa.Text),
        sa.Column("reports", sa.JSON, nullable=False),
        sa.Index("with_a_problem", "id", sqlite_where=has_problem, postgresql_where=has_problem),
        sqlite_autoincrement=True,
    )
    outbox = op.create_table(
        "outbox",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("study_id", sa.BigInteger, nullable=False, index=True),
        sa.Column("waiting_since", sa.Double, nullable=False),
        sa.Column("next_try", sa.Double, nullable=False),
        sa.Column("is_report", sa.Boolean, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
        sqlite_autoincrement=True,
    )
    return studies, outbox
