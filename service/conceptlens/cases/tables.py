"""The tables as they are now. A change needs a new file in `migrations/versions`."""

import sqlalchemy as sa

REVISION = "0002"

metadata = sa.MetaData()

_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")

cases = sa.Table(
    "cases",
    metadata,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("image", sa.String(32), nullable=False, index=True),
    sa.Column("instance", sa.String(32), nullable=False, index=True),
    sa.Column("tags", sa.String(32), nullable=False),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("version", sa.String(16), nullable=False),
    sa.Column("received", sa.Double, nullable=False, index=True),
    sa.Column("last_arrival", sa.Double, nullable=False),
    sa.Column("date", sa.BigInteger, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("patient", sa.String(32), nullable=False, index=True),
    sa.Column("study_id", sa.BigInteger, index=True),
    sa.Column("station", sa.Text, nullable=False),
    sa.Column("status", sa.String(16), nullable=False),
    sa.Column("headline", sa.Text, nullable=False),
    sa.Column("why_not", sa.Text),
    sa.Column("findings", sa.JSON, nullable=False),
    sa.Column("uncertain", sa.JSON, nullable=False),
    sa.Column("score", sa.Double, nullable=False),
    sa.Column("doubt", sa.Double, nullable=False),
    sa.Column("stratum", sa.Text, nullable=False),
    sa.Column("drawn", sa.Boolean, nullable=False),
    sa.Column("chance", sa.Double, nullable=False),
    sa.Column("state", sa.String(16), nullable=False),
    sqlite_autoincrement=True,
)
"""A row for each image that was given, and for each model version that answered it.

`date` is YYYYMMDDhhmmss, and other times are Unix seconds. `stratum` is for weighting.
"""

answers = sa.Table(
    "answers",
    metadata,
    sa.Column("case_id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("prediction", sa.Text),
    sa.Column("report", sa.Text),
    sa.Column("source", sa.Text),
)

verdicts = sa.Table(
    "verdicts",
    metadata,
    sa.Column("case_id", sa.BigInteger, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("labels", sa.JSON, nullable=False),
    sa.Column("concepts", sa.JSON, nullable=False, server_default="{}"),
    sa.Column("note", sa.Text, nullable=False),
    sa.Column("agrees", sa.Boolean, nullable=False),
    sa.Column("who", sa.Text, nullable=False),
    sa.Column("given", sa.Double, nullable=False),
    sa.Column("chance", sa.Double),
)

entries = sa.Table(
    "entries",
    metadata,
    sa.Column("case_id", sa.BigInteger, primary_key=True),
    sa.Column("topic", sa.Text, primary_key=True),
    sa.Column("state", sa.String(16), nullable=False),
    sa.Column("drawn", sa.Boolean, nullable=False),
    sa.Column("date", sa.BigInteger, nullable=False),
    sa.Column("doubt", sa.Double, nullable=False),
    sa.Column("score", sa.Double, nullable=False),
    sa.Index("by_date", "topic", "state", "drawn", "date", "case_id"),
    sa.Index("by_doubt", "topic", "state", "drawn", "doubt", "case_id", "date"),
    sa.Index("by_score", "topic", "state", "drawn", "score", "case_id", "date"),
)
"""The worklist's index: a row for each list that a case is on."""

tallies = sa.Table(
    "tallies",
    metadata,
    sa.Column("topic", sa.Text, primary_key=True),
    sa.Column("state", sa.String(16), primary_key=True),
    sa.Column("drawn", sa.Boolean, primary_key=True),
    sa.Column("day", sa.Integer, primary_key=True),
    sa.Column("cases", sa.BigInteger, nullable=False),
    sqlite_with_rowid=False,
)
"""Counts of `entries` by day, so that a list's total needs no scan."""

expired = sa.Table(
    "expired",
    metadata,
    sa.Column("day", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("stratum", sa.Text, primary_key=True),
    sa.Column("images", sa.BigInteger, nullable=False),
)
"""Counts of the unreviewed images that have expired, by the Unix day of their arrival.

The reviewed images outlast them, and must go on standing for them.
"""

studies = sa.Table(
    "studies",
    metadata,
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
    sa.Index(
        "with_a_problem",
        "id",
        sqlite_where=sa.text("problem IS NOT NULL"),
        postgresql_where=sa.text("problem IS NOT NULL"),
    ),
    sqlite_autoincrement=True,
)
"""A study is its UID together with its patient. `issuer` is null where format 1 didn't record it.

It is due for a report while it has `waiting_since`. `reports` are those that its next report will
replace, the newest first.
"""

outbox = sa.Table(
    "outbox",
    metadata,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("study_id", sa.BigInteger, nullable=False, index=True),
    sa.Column("waiting_since", sa.Double, nullable=False),
    sa.Column("next_try", sa.Double, nullable=False),
    sa.Column("is_report", sa.Boolean, nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)
"""DICOM files that the PACS hasn't taken yet."""

watched = sa.Table(
    "watched",
    metadata,
    sa.Column("file", sa.String(32), primary_key=True),
)
"""The watched folder's files that are taken, by a pseudonym of path, size and time."""
