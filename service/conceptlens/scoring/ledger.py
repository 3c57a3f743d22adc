"""A job's memory, format 2: an SQLite file with a row for every file, settled or not."""

import json
import sqlite3
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from ..errors import InvalidData, InvalidRequest
from ..pipeline.records import FileResult, Item, Request
from ..util.text import printable

FORMAT = 2
_APPLICATION = 0x434C454E  # "CLEN"
_SCHEMA = f"""
BEGIN;
CREATE TABLE job (request TEXT NOT NULL);
CREATE TABLE tables (sha256 TEXT PRIMARY KEY);
CREATE TABLE files (
    name BLOB PRIMARY KEY, place BLOB NOT NULL, status TEXT, reason TEXT NOT NULL,
    tags TEXT NOT NULL DEFAULT '[]', code BLOB NOT NULL DEFAULT x'', familiar INTEGER,
    warnings TEXT NOT NULL DEFAULT ''
) WITHOUT ROWID;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = 1;
COMMIT;
"""
_TO_FORMAT_2 = """
BEGIN;
ALTER TABLE files ADD stamp TEXT;
ALTER TABLE files ADD patient TEXT NOT NULL DEFAULT '';
ALTER TABLE files ADD against_use TEXT NOT NULL DEFAULT '';
PRAGMA user_version = 2;
COMMIT;
"""
# A known file is open again if its stamp has changed. A row of format 1 has none, and stays done.
_ADD = """
INSERT INTO files (name, place, status, reason, stamp) VALUES (?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET place = excluded.place, status = excluded.status,
    reason = excluded.reason, stamp = excluded.stamp, tags = '[]', code = x'', familiar = NULL,
    warnings = '', patient = '', against_use = ''
WHERE (status IS NULL AND excluded.status IS NULL) OR (excluded.stamp NOT IN ('', stamp))
"""


def _blob(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _text(blob: bytes) -> str:
    return blob.decode(errors="surrogateescape")


class Ledger:
    def __init__(self, path: Path, request: Request) -> None:
        # SQLite's default journal, unlike its write-ahead log, also works on network drives.
        self._db = db = sqlite3.connect(path)
        if not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            db.executescript(_SCHEMA)
        marks = [
            db.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("application_id", "user_version")
        ]
        if marks[0] != _APPLICATION or marks[1] > FORMAT:
            raise InvalidData(f"{path} isn't a scoring job, or is one of a later release.")
        stored = db.execute("SELECT request FROM job").fetchone()
        has_begun = stored and db.execute("SELECT 1 FROM files WHERE status NOT NULL").fetchone()
        if has_begun:
            _refuse_changes(Request.model_validate(json.loads(stored[0])), request, path.parent)
        if marks[1] == 1:
            db.executescript(_TO_FORMAT_2)
        self._has_unstamped = bool(db.execute("SELECT 1 FROM files WHERE stamp IS NULL").fetchone())
        if has_begun:
            return
        with db:  # nothing is done yet, so nothing can be mixed
            db.execute("DELETE FROM files")
            db.execute("DELETE FROM job")
            db.execute("INSERT INTO job VALUES (?)", [json.dumps(request.model_dump())])

    def close(self) -> None:
        self._db.close()

    def forget_failures(self) -> None:
        """And the files that are still open, so that those which are gone drop out."""
        with self._db:
            self._db.execute("DELETE FROM files WHERE status = 'failed' OR status IS NULL")

    def add(self, items: Iterable[Item]) -> Iterator[int]:
        """Add the files that are new or have changed, and yield the count of those listed."""
        rows = (
            (_blob(i.name), _blob(i.place), i.status, printable(i.reason), i.stamp) for i in items
        )
        count = 0
        while some := list(islice(rows, 5000)):
            with self._db:
                self._db.executemany(_ADD, some)
                if self._has_unstamped:
                    stamp = "UPDATE files SET stamp = ? WHERE name = ? AND stamp IS NULL"
                    self._db.executemany(stamp, [(row[-1], row[0]) for row in some])
            count += len(some)
            yield count

    def pending(self, size: int) -> Iterator[list[Item]]:
        query = (
            "SELECT name, place FROM files WHERE name > ? AND status IS NULL ORDER BY name LIMIT ?"
        )
        last = b""
        while found := self._db.execute(query, (last, size)).fetchall():
            last = found[-1][0]
            yield [Item(_text(name), _text(place)) for name, place in found]

    def settle(self, items: Sequence[Item], rows: Sequence[FileResult]) -> None:
        """It lasts once `commit` is called."""
        self._db.executemany(
            "UPDATE files SET status = ?, reason = ?, tags = ?, code = ?, familiar = ?,"
            " warnings = ?, patient = ?, against_use = ? WHERE name = ?",
            [
                (
                    row.status,
                    printable(row.reason),
                    json.dumps(row.tags),
                    array("f", row.code).tobytes(),
                    row.familiar,
                    "|".join(row.warnings),
                    row.patient,
                    printable(row.against_use),
                    _blob(item.name),
                )
                for item, row in zip(items, rows, strict=True)
            ],
        )

    def commit(self) -> None:
        self._db.commit()

    def counts(self) -> dict[str | None, int]:
        return dict(self._db.execute("SELECT status, count(*) FROM files GROUP BY status"))

    def unfamiliar(self) -> int:
        return self._db.execute("SELECT count(*) FROM files WHERE familiar = 0").fetchone()[0]

    def commonest_reasons(self) -> list[tuple[str, str, int]]:
        return self._db.execute(
            "SELECT status, reason, count(*) FROM files WHERE reason != ''"
            " GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 8"
        ).fetchall()

    def rows(self, size: int, by_study: bool = False) -> Iterator[list[tuple[str, FileResult]]]:
        """In the order of the names' bytes, or first of the studies and their patients."""
        order = "json_extract(tags, '$[0]'), patient, name" if by_study else "name"
        cursor = self._db.execute(
            "SELECT name, status, reason, tags, code, familiar, warnings, patient, against_use"
            f" FROM files ORDER BY {order}"
        )
        while found := cursor.fetchmany(size):
            yield [
                (
                    _text(name),
                    FileResult(
                        status,
                        reason,
                        tuple(json.loads(tags)),
                        tuple(array("f", code)),
                        None if familiar is None else bool(familiar),
                        tuple(warnings.split("|")),
                        patient=patient,
                        against_use=use,
                    ),
                )
                for name, status, reason, tags, code, familiar, warnings, patient, use in found
            ]

    def claim_table(self, sha256: str) -> None:
        with self._db:
            self._db.execute("INSERT OR IGNORE INTO tables VALUES (?)", [sha256])

    def wrote_table(self, sha256: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM tables WHERE sha256 = ?", [sha256]).fetchone())


def _setting(name: str, value: object) -> str:
    """As the command's user knows it."""
    if name in ("source", "model_version"):
        return f"another {name.replace('_', ' ')} ({value})"
    flag = f"--{name.replace('_', '-')}"
    if not value:
        return f"no {flag}"
    if value is True:
        return flag
    if isinstance(value, dict):
        value = tuple(f"{key}={each}" for key, each in value.items())
    return f"{flag} {','.join(value) if isinstance(value, tuple) else value}"


def _refuse_changes(old: Request, new: Request, job: Path) -> None:
    for name, value in old:
        if value != getattr(new, name):
            raise InvalidRequest(
                f"This result was begun with {_setting(name, value)}, and can't go on with other"
                f" settings. Choose a new --out, or delete it and {job}."
            )
