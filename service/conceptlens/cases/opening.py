"""Opens a case store, or makes one for a model."""

import os
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from ..bundle.manifest import Manifest
from ..errors import InvalidRequest, Unsupported
from ..util.files import PRIVATE, check_new_folder
from ..util.schema import describe
from ..util.text import counted
from .database import SQLITE_FILE, VARIABLE, Database, why_no_sqlite, without_password
from .deleting import count_expired
from .folder import SETTINGS, StoreFolder, StoreSettings
from .store import CaseStore
from .tables import REVISION


def _migrate(folder: StoreFolder, database: Database) -> None:
    try:
        with folder.listener_lock():
            database.migrate()
    except Timeout:
        raise InvalidRequest(
            f"A listener of an earlier release is using {folder.path}. Stop it, and try again."
        ) from None
    for name in ("images", "inbox", "failed", SETTINGS, f"{SQLITE_FILE}*"):
        for path in folder.path.glob(name):  # format 1 left these to the umask
            path.chmod(path.stat().st_mode & PRIVATE)


def open_store(path: Path, url: str | None = None) -> CaseStore:
    """Open a store. It remembers its PostgreSQL URL, so give that only to add the password."""
    folder = StoreFolder.open(path)
    if url and not folder.settings.database:
        raise InvalidRequest(f"{path} keeps its tables in SQLite, so it takes no --database.")
    if folder.settings.database:
        url = url or os.environ.get(VARIABLE) or folder.settings.database
    database = Database(path, url)
    with FileLock(path / ".store.lock"):
        if database.revision() != REVISION:
            _migrate(folder, database)
    return CaseStore(folder, database)


def _new_settings(path: Path, manifest: Manifest, url: str | None) -> StoreSettings:
    check_new_folder(path)
    if url:
        with closing(Database(path, url)) as database:
            if database.revision() is not None:
                raise InvalidRequest("That database holds another store's tables. Give a new one.")
    elif problem := why_no_sqlite(path):
        raise InvalidRequest(problem)
    return StoreSettings(
        task=manifest.task,
        labels=tuple(label.name for label in manifest.labels),
        database=without_password(url) if url else None,
    )


@dataclass(frozen=True)
class StorePlan:
    """A store as a command wants it. Nothing is written until the command can't be refused."""

    folder: StoreFolder
    url: str | None

    def carry_out(self) -> CaseStore:
        """Make the store or save its new settings, and open it."""
        path = self.folder.path
        if (path / SETTINGS).exists() and StoreFolder.open(
            path
        ).settings.secret != self.folder.settings.secret:
            raise InvalidRequest(f"Another command has just made {path}. Repeat this one.")
        self.folder.save()
        return open_store(path, self.url)


def plan_store(
    manifest: Manifest,
    path: Path,
    url: str | None = None,
    changes: Mapping[str, float | None] | None = None,
    confirm: Callable[[str], bool] = lambda question: False,
) -> StorePlan:
    """Check that the model can use that store, with those lasting changes to its settings.

    None is no change. `confirm` is asked before a shorter period may delete cases.
    """
    if not manifest.labels:
        raise Unsupported("This model was trained without labels, so nobody can review its cases.")
    exists = (path / SETTINGS).exists()
    old = StoreFolder.open(path).settings if exists else _new_settings(path, manifest, url)
    if (old.task, set(old.labels)) != (manifest.task, {label.name for label in manifest.labels}):
        raise InvalidRequest(
            f"{path} holds cases with other labels ({', '.join(old.labels)}). Choose a new folder"
            " for this model's."
        )
    given = {name: value for name, value in (changes or {}).items() if value is not None}
    try:
        new = StoreSettings.model_validate(dict(old) | given)
    except ValidationError as error:
        raise InvalidRequest(describe(error)) from error
    if exists:
        with closing(open_store(path, url)) as store:
            more = new != old and count_expired(store, new) - count_expired(store, old)
        warning = f"The shorter period would delete {counted(more, 'case')} now, for good."
        if more > 0 and not confirm(warning):
            raise InvalidRequest(f"{warning} Nothing was changed. To go on, add --yes.")
    return StorePlan(StoreFolder(path, new), url)
