"""A case store's folder, format 1: `store.json`, and the files of its cases."""

import hashlib
import hmac
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from ..bundle.manifest import Task
from ..errors import InvalidData, NotFound
from ..files import sync_folder, write_atomically
from ..schema import Strict, describe

SETTINGS = "store.json"


class StoreSettings(Strict):
    format: Literal[1] = 1
    secret: str = Field(default_factory=lambda: secrets.token_hex(16))
    """Behind the pseudonyms, and the draw for review."""
    task: Task
    labels: tuple[str, ...]
    """A store is about one question, so that any of its verdicts can judge any of its models."""
    database: str | None = None
    """The PostgreSQL URL, without its password. None for SQLite in the folder."""
    review_share: float = Field(default=0.1, gt=0, le=1)
    keep_days: float = Field(default=365, gt=0, le=36_500)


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
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(self.path / SETTINGS, self.settings.model_dump_json(indent=1) + "\n")
        (self.path / "images").mkdir(mode=0o700, exist_ok=True)
        sync_folder(self.path)

    def pseudonym(self, kind: str, identifier: str) -> str:
        """The same for the same identifier in this store, and meaningless outside it."""
        text = f"{kind}:{identifier}".encode(errors="surrogateescape")
        return hmac.new(self.settings.secret.encode(), text, hashlib.sha256).hexdigest()[:32]

    def station_code(self, name: str) -> str:
        """For metrics, which hold no DICOM identifier."""
        return self.pseudonym("station", name)[:6] if name else "unnamed"

    def is_drawn(self, image: str) -> bool:
        """For review. It depends on nothing that the model said."""
        return int(self.pseudonym("draw", image), 16) < self.settings.review_share * 16**32

    def image_file(self, image: str) -> Path:
        return self.path / "images" / image[:2] / image

    def sheet_file(self, image: str, version: str) -> Path:
        """The picture for a study's capture."""
        return self.image_file(image).with_name(f"{image}.{version}.jpg")

    def keep(self, file: Path, content: bytes) -> None:
        """Safely on disk. A file that is there stays, for a case may rest on it."""
        if not file.exists():
            write_atomically(file, content)
            sync_folder(file.parent)

    @property
    def inbox(self) -> Path:
        """Files that were acknowledged, and aren't cases yet."""
        return self.path / "inbox"

    @property
    def failed(self) -> Path:
        """Files that were acknowledged and couldn't be scored, each with its reason beside it."""
        return self.path / "failed"

    def failed_files(self) -> Iterator[Path]:
        return self.failed.glob("*.dcm")
