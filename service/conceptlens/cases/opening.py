"""Opens a case store, or makes one for a model."""

import os
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from ..bundle.manifest import Manifest
from ..errors import InvalidRequest, Unsupported
from ..files import check_new_folder
from ..schema import describe
from .database import VARIABLE, Database, without_password
from .folder import SETTINGS, StoreFolder, StoreSettings
from .store import CaseStore


def open_store(path: Path, url: str | None = None) -> CaseStore:
    """A store remembers its PostgreSQL URL. Give it again only to add the password."""
    folder = StoreFolder.open(path)
    if url and not folder.settings.database:
        raise InvalidRequest(f"{path} keeps its tables in SQLite, so it takes no --database.")
    if folder.settings.database:
        url = url or os.environ.get(VARIABLE) or folder.settings.database
    database = Database(path, url)
    with FileLock(path / ".store.lock"):
        database.migrate()
    return CaseStore(folder, database)


def suits(settings: StoreSettings, manifest: Manifest) -> bool:
    labels = {label.name for label in manifest.labels}
    return (settings.task, set(settings.labels)) == (manifest.task, labels)


def _new_settings(path: Path, manifest: Manifest, url: str | None) -> StoreSettings:
    check_new_folder(path)
    if url:
        database = Database(path, url)
        is_taken = database.revision() is not None
        database.close()
        if is_taken:
            raise InvalidRequest("That database holds another store's tables. Give a new one.")
    return StoreSettings(
        task=manifest.task,
        labels=tuple(label.name for label in manifest.labels),
        database=without_password(url) if url else None,
    )


def store_for(
    manifest: Manifest, path: Path, url: str | None, changes: Mapping[str, float | None]
) -> CaseStore:
    """The store, made if need be. `changes` to its settings last, but None is no change."""
    if not manifest.labels:
        raise Unsupported("This model was trained without labels, so nobody can review its cases.")
    exists = (path / SETTINGS).exists()
    settings = StoreFolder.open(path).settings if exists else _new_settings(path, manifest, url)
    if not suits(settings, manifest):
        raise InvalidRequest(
            f"{path} holds cases with other labels ({', '.join(settings.labels)}). Choose a new"
            " folder for this model's."
        )
    given = {name: value for name, value in changes.items() if value is not None}
    try:
        StoreFolder(path, StoreSettings.model_validate(dict(settings) | given)).save()
    except ValidationError as error:
        raise InvalidRequest(describe(error)) from error
    return open_store(path, url)
