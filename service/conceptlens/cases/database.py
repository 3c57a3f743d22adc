"""The connection to a store's tables, in SQLite or PostgreSQL, and their migration."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from ..errors import InvalidData, InvalidRequest, MachineFault
from ..util.extras import need_extra
from ..util.files import PRIVATE
from .tables import REVISION

VARIABLE = "CONCEPTLENS_DATABASE"
SQLITE_FILE = "cases.sqlite"

_NETWORK_FILE_SYSTEMS = (
    *("nfs", "cifs", "smb", "afs", "ceph", "lustre", "gpfs", "beegfs"),
    *("fuse.sshfs", "fuse.glusterfs", "fuse.ceph"),
)
_WRITE_LOCK = 0x434C454E  # the key of PostgreSQL's advisory lock: "CLEN"


def why_no_sqlite(folder: Path) -> str | None:
    """Explain why SQLite is unsafe in that folder, if it is. The folder needn't exist yet."""
    place = folder.resolve()
    mounts = [
        each for each in psutil.disk_partitions(True) if place.is_relative_to(each.mountpoint)
    ]
    mount = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    if mount is None or not mount.fstype.startswith(_NETWORK_FILE_SYSTEMS):
        return None
    return (
        f"{folder} is on a network file system ({mount.fstype}), where SQLite can be damaged. Keep"
        " the store on a local disk, or make one with --database, whose tables are in PostgreSQL."
    )


def storable(text: str) -> str:
    """Return the text in a form that every database takes."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "")


def _parsed(url: str) -> sa.URL:
    try:
        parsed = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        parsed = None
    if parsed is None or parsed.get_backend_name() not in ("postgresql", "postgres"):
        raise InvalidRequest("--database takes a URL such as postgresql://USER@HOST/DATABASE.")
    return parsed


def without_password(url: str) -> str:
    parsed = _parsed(url)._replace(password=None).difference_update_query(["password"])
    return parsed.render_as_string()


def _prepare_sqlite(journal: str, connection: sqlite3.Connection, record: object) -> None:
    connection.isolation_level = None  # `Database` begins each transaction itself
    for setting in (f"journal_mode = {journal}", "synchronous = FULL", "secure_delete = ON"):
        connection.execute(f"PRAGMA {setting}")


class Database:
    def __init__(self, folder: Path, url: str | None) -> None:
        """Without a URL, it is SQLite in the folder."""
        self._is_sqlite = url is None
        # Without parameters in its errors, for those may be identifiers.
        options: dict[str, Any] = {"hide_parameters": True}
        if url is None:
            if not (folder / SQLITE_FILE).exists():  # its journal gets the same permissions
                (folder / SQLITE_FILE).touch(PRIVATE & 0o666)
            address = sa.URL.create("sqlite", database=os.fspath(folder / SQLITE_FILE))
            self._engine = sa.create_engine(address, connect_args={"timeout": 60}, **options)
            # A write-ahead log relies on shared memory, which two computers don't have.
            journal = "DELETE" if why_no_sqlite(folder) else "WAL"
            sa.event.listen(self._engine, "connect", partial(_prepare_sqlite, journal))
        else:
            need_extra("postgres", "PostgreSQL", "psycopg")
            address = _parsed(url).set(drivername="postgresql+psycopg")
            options |= {"pool_pre_ping": True, "connect_args": {"connect_timeout": 10}}
            self._engine = sa.create_engine(address, **options)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except (sa.exc.OperationalError, sa.exc.InterfaceError) as error:
            cause = str(error.orig).partition("\n")[0]
            raise MachineFault(f"The case store's database can't be used: {cause}") from error

    @contextmanager
    def _transaction(self, on_sqlite: str, on_postgres: str) -> Iterator[sa.Connection]:
        with self._connection() as connection:
            connection.exec_driver_sql(on_sqlite if self._is_sqlite else on_postgres)
            yield connection

    def reading(self) -> AbstractContextManager[sa.Connection]:
        """Begin a transaction that sees the store as it was at one moment."""
        return self._transaction("BEGIN", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    def writing(self) -> AbstractContextManager[sa.Connection]:
        """Begin a transaction that is all or nothing, and on disk when the block ends.

        There is one at a time, among all processes. So it also guards the cases' files.
        """
        return self._transaction("BEGIN IMMEDIATE", f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")

    def adding_to(self, count: sa.Column[int]) -> sa.Insert:
        """Return an insert that adds to that column where a row with the same key exists."""
        insert = sqlite.insert(count.table) if self._is_sqlite else postgresql.insert(count.table)
        total = {count.name: count + insert.excluded[count.name]}
        return insert.on_conflict_do_update(index_elements=count.table.primary_key, set_=total)

    def forget_deleted(self, rewrite: bool) -> None:
        """Empty SQLite's journal, which would keep deleted rows readable for a while.

        SQLite overwrites a deleted row, but not the copies that it left behind when it rearranged
        its pages. `rewrite` removes those too, by writing the whole file anew.
        """
        if not self._is_sqlite:
            return
        with self._connection() as connection:
            if rewrite:
                connection.exec_driver_sql("VACUUM")
            is_blocked = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        if is_blocked and rewrite:
            raise MachineFault(
                "The cases are deleted, but another program is reading the database, so its journal"
                " still holds them. Close that program, and repeat the command."
            )

    def revision(self) -> str | None:
        """Of the tables. None if there are none yet."""
        with self.reading() as connection:
            if not sa.inspect(connection).has_table("alembic_version"):
                return None
            return connection.scalar(sa.text("SELECT version_num FROM alembic_version"))

    def migrate(self) -> None:
        """Makes the tables, or brings them up to this release."""
        from alembic import command, config, util  # slow to import

        settings = config.Config()
        scripts = str(Path(__file__).with_name("migrations"))
        settings.set_main_option("script_location", scripts.replace("%", "%%"))
        with self.writing() as connection:
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, REVISION)
            except util.CommandError as error:
                raise InvalidData(
                    "The database's tables aren't a case store's, or are of a later release."
                ) from error
