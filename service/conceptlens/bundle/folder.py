"""Replaces the bundle in a folder in one step, and touches no other file there.

The new bundle is written to a hidden folder inside, which is then renamed to `.incoming`. That
rename is the step. From then on a reader takes each file from `.incoming` while it is still there.
The files are moved to their places one by one, the manifest last. After a kill, the next
replacement finishes that first.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from ..errors import InvalidRequest
from ..util.files import PRIVATE, PUBLIC, make_folder, sync_folder, temporary_name, write_atomically
from .manifest import FileName

MANIFEST = "manifest.json"
CARD = "README.md"
SPLITS = "splits.npz"
EXAMPLES = "examples"
PICTURES = "pictures"

_INCOMING = ".incoming"


class _Id(BaseModel):
    id: str = Field(pattern=r"^\w+(\.\w+)?$")


class Listing(BaseModel):
    """What every format of the manifest has."""

    format: int
    concept_space: str = Field(pattern=r"^[0-9a-z]+$")
    concepts: list[_Id]
    sha256: dict[FileName, str]

    def files(self) -> set[str]:
        """All that a bundle with this manifest may have put in its folder, but for the names."""
        return {
            MANIFEST,
            CARD,
            SPLITS,
            *self.sha256,
            *(example_file(each.id) for each in self.concepts),
        }


def example_file(concept: str) -> str:
    return f"{EXAMPLES}/{concept}.png"


def has_manifest(folder: Path) -> bool:
    return any(os.path.isfile(each / MANIFEST) for each in (folder / _INCOMING, folder))


def read_file(folder: Path, name: str) -> bytes:
    """A file of the bundle as it is now."""
    try:
        return (folder / _INCOMING / name).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return (folder / name).read_bytes()


def listing(folder: Path) -> Listing | None:
    """Of the bundle whose files are in their places; None if that is no manifest of ours."""
    try:
        return Listing.model_validate_json((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def is_bundle(folder: Path) -> bool:
    return bool(listing(folder / _INCOMING) or listing(folder))


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps out other writers of the bundle and of its names."""
    with FileLock(folder / ".annotations.json.lock"):
        yield


def finish_replacing(folder: Path) -> None:
    """Moves what is in `.incoming` to its place. The caller holds the lock."""
    incoming = folder / _INCOMING
    if new := listing(incoming):
        old = listing(folder)
        for name in old.files() - new.files() if old else ():
            (folder / name).unlink(missing_ok=True)
        for name in sorted(new.files(), key=lambda name: name == MANIFEST):
            if (incoming / name).exists():
                (folder / name).parent.mkdir(exist_ok=True)
                (incoming / name).replace(folder / name)
        sync_folder(folder)
    for leftover in (incoming, *folder.glob(f".{_INCOMING}.*.partial")):
        shutil.rmtree(leftover, ignore_errors=True)
    for subfolder in (EXAMPLES, PICTURES):
        with contextlib.suppress(OSError):  # only if it is empty
            (folder / subfolder).rmdir()


def write_file(folder: Path, name: str, content: bytes) -> None:
    """Write one of a bundle's files. Others may read it, unless it holds real patches."""
    make_folder(folder, PUBLIC)
    write_atomically(folder / name, content, PRIVATE if name.startswith(EXAMPLES) else PUBLIC)


def replace_bundle(folder: Path, files: Mapping[str, bytes]) -> None:
    """`files` are all of the new bundle's, by name. The caller holds the lock."""
    finish_replacing(folder)
    old = listing(folder)
    ours = old.files() if old else set()
    if foreign := [name for name in files if name not in ours and os.path.lexists(folder / name)]:
        raise InvalidRequest(f"{folder / foreign[0]} isn't the old bundle's own. Move it away.")
    temporary = folder / temporary_name(_INCOMING)
    try:
        for name, content in files.items():
            write_file(temporary, name, content)
        # These aren't hashed, so the old ones mustn't be there when the new manifest is.
        for name in ours:
            if name.startswith((f"{EXAMPLES}/", SPLITS)):
                (folder / name).unlink(missing_ok=True)
        sync_folder(temporary)
        temporary.rename(folder / _INCOMING)
        sync_folder(folder)
    finally:
        finish_replacing(folder)
