"""The connection to a store's tables, in SQLite or PostgreSQL, and their migration."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from ..errors import InvalidData, InvalidRequest, MachineFault
from ..extras import need_extra
from .tables import REVISION

VARIABLE = "CONCEPTLENS_DATABASE"
SQLITE_FILE = "cases.sqlite"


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


def _prepare_sqlite(connection: sqlite3.Connection, record: object) -> None:
    connection.isolation_level = None  # `Database` begins each transaction itself
    for setting in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
        connection.execute(f"PRAGMA {setting}")


class Database:
    def __init__(self, folder: Path, url: str | None) -> None:
        """Without a URL, it is SQLite in the folder."""
        self._is_sqlite = url is None
        # Without parameters in its errors, for those may be identifiers.
        options: dict[str, Any] = {"hide_parameters": True}
        if url is None:
            address = sa.URL.create("sqlite", database=os.fspath(folder / SQLITE_FILE))
            self._engine = sa.create_engine(address, connect_args={"timeout": 60}, **options)
            sa.event.listen(self._engine, "connect", _prepare_sqlite)
        else:
            need_extra("postgres", "PostgreSQL", "psycopg")
            address = _parsed(url).set(drivername="postgresql+psycopg")
            options |= {"pool_pre_ping": True, "connect_args": {"connect_timeout": 10}}
            self._engine = sa.create_engine(address, **options)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, sqlite_start: str) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                if self._is_sqlite:
                    connection.exec_driver_sql(sqlite_start)
                yield connection
        except (sa.exc.OperationalError, sa.exc.InterfaceError) as error:
            cause = str(error.orig).partition("\n")[0]
            raise MachineFault(f"The case store's database can't be used: {cause}") from error

    def reading(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction("BEGIN")

    def writing(self) -> AbstractContextManager[sa.Connection]:
        """All or nothing, and on disk when the block ends."""
        return self._transaction("BEGIN IMMEDIATE")

    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        """One that can say what to do on a conflict."""
        return sqlite.insert(table) if self._is_sqlite else postgresql.insert(table)

    def forget_deleted(self) -> None:
        """SQLite's log would keep deleted rows readable for a while."""
        if self._is_sqlite:
            with self._engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def revision(self) -> str | None:
        """Of the tables. None if there are none yet."""
        with self.reading() as connection:
            if not sa.inspect(connection).has_table("alembic_version"):
                return None
            return connection.scalar(sa.text("SELECT version_num FROM alembic_version"))

    def migrate(self) -> None:
        """Makes the tables, or brings them up to this release."""
        if self.revision() == REVISION:
            return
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
