"""A case store's folder, format 2: `store.json`, and the files of its cases."""

import hashlib
import hmac
import secrets
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import Field, ValidationError

from ..bundle.manifest import Task
from ..errors import InvalidData, NotFound
from ..util.files import make_folder, sync_folder, write_atomically
from ..util.schema import Strict, describe

SETTINGS = "store.json"


class StoreSettings(Strict):
    format: Literal[1, 2] = 2
    """Format 1 lacked `keep_reviewed_days`."""
    secret: str = Field(default_factory=lambda: secrets.token_hex(16))
    """Behind the pseudonyms, and the draw for review."""
    task: Task
    labels: tuple[str, ...]
    """A store is about one question, so that any of its verdicts can judge any of its models."""
    database: str | None = None
    """The PostgreSQL URL, without its password. None for SQLite in the folder."""
    review_share: float = Field(default=0.1, gt=0, le=1)
    keep_days: float = Field(default=365, gt=0, le=36_500)
    keep_reviewed_days: float | None = Field(default=None, gt=0, le=36_500)
    """None keeps reviewed cases until they are deleted."""


def is_store(path: Path) -> bool:
    return (path / SETTINGS).is_file() and (path / "images").is_dir()


@dataclass(frozen=True)
class StoreFolder:
    path: Path
    settings: StoreSettings

    @classmethod
    def open(cls, path: Path) -> "StoreFolder":
        try:
            return cls(path, StoreSettings.model_validate_json((path / SETTINGS).read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            raise NotFound(
                f"{path} isn't a case store. `listen --cases` or `score --cases` makes one."
            ) from None
        except ValidationError as error:
            raise InvalidData(
                f"{path / SETTINGS} is damaged, or of a later release: {describe(error)}"
            ) from error

    def save(self) -> None:
        make_folder(self.path)
        settings = self.settings.model_copy(update={"format": 2})
        write_atomically(self.path / SETTINGS, settings.model_dump_json(indent=1) + "\n")
        make_folder(self.images)
        sync_folder(self.path)

    def pseudonym(self, kind: str, identifier: str) -> str:
        """The same for the same identifier in this store, and meaningless outside it."""
        text = f"{kind}:{identifier}".encode(errors="surrogateescape")
        return hmac.new(self.settings.secret.encode(), text, hashlib.sha256).hexdigest()[:32]

    def station_code(self, name: str) -> str:
        """For metrics, which hold no DICOM identifier."""
        return self.pseudonym("station", name)[:6] if name else "unnamed"

    def is_drawn(self, image: str) -> bool:
        """Return whether the image is in the random review sample, which no answer affects."""
        return int(self.pseudonym("draw", image), 16) < self.settings.review_share * 16**32

    @property
    def images(self) -> Path:
        return self.path / "images"

    def image_file(self, image: str) -> Path:
        return self.images / image[:2] / image

    def sheet_file(self, image: str, version: str) -> Path:
        """The picture for a study's capture."""
        return self.image_file(image).with_name(f"{image}.{version}.jpg")

    @property
    def inbox(self) -> Path:
        """Files that were acknowledged, and aren't cases yet."""
        return self.path / "inbox"

    def inbox_files(self) -> Iterator[Path]:
        return self.inbox.glob("[0-9]*.dcm")

    @property
    def failed(self) -> Path:
        """Files that were acknowledged and couldn't be scored, each with its reason beside it."""
        return self.path / "failed"

    def failed_file(self, image: str) -> Path:
        return self.failed / f"{image}.dcm"

    @property
    def staging(self) -> Path:
        """Files on their way into a case. They reach their places only together with its row."""
        return self.path / "staging"

    def stage(self, patient: str, content: bytes) -> str:
        """Write a file for a new case, and return its name, which says whose it is."""
        name = f"{patient}-{uuid.uuid4().hex}"
        write_atomically(self.staging / name, content)
        return name

    @property
    def model(self) -> Path:
        """The listener's copy of its bundle, in which a restarted worker finds the same version."""
        return self.path / "model"

    def listener_lock(self) -> FileLock:
        return FileLock(self.path / ".listener.lock", timeout=0, is_singleton=True)
