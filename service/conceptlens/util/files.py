"""Writing files so that a kill leaves the old content or the new, and never someone else's."""

import csv
import hashlib
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

from ..errors import InvalidRequest

PRIVATE = 0o700
"""The mode of all that we write, unless it is known to hold nothing of anyone's images."""
PUBLIC = 0o777
"""Leaves the permissions to the umask."""

_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_OUR_MARKS = (  # of which each picture and report, of every release, has one near its start
    b"SYNTHETIC: drawn or altered by a model",
    b"A ConceptLens case sheet",
    b"ConceptLens examples:",
    b"Research software, not a medical device. Don",
)
_LEFTOVERS = re.compile(r"\..*\.(partial|lock)|lost\+found")


def temporary_name(name: str) -> str:
    return f".{name[:60]}.{uuid.uuid4().hex[:8]}.partial"


def sync_folder(folder: Path) -> None:
    """Makes the renames in it outlast a power cut, where the system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def make_folder(path: Path, mode: int = PRIVATE) -> None:
    """Make a folder and any missing parents, all with that mode. One that exists stays as it is."""
    if not path.is_dir():
        make_folder(path.parent, mode)
        path.mkdir(mode, exist_ok=True)


@contextmanager
def replacing(path: Path, scratch: Path | None = None, mode: int = PRIVATE) -> Iterator[Path]:
    """Yield a temporary file to write, which takes `path`'s place if the block succeeds."""
    folder = scratch or path.parent
    make_folder(folder, mode)
    temporary = folder / temporary_name(path.name)
    try:
        temporary.touch(mode & 0o666)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.strerror and error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str, mode: int = PRIVATE) -> None:
    with replacing(path, mode=mode) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def check_replaceable(path: Path) -> None:
    """For a picture or a report: the path is new, or an empty file, or one that we wrote."""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(2**14)
        if start and not any(mark in start for mark in _OUR_MARKS):
            raise InvalidRequest(f"{path} exists, and ConceptLens didn't write it. Choose another.")


def write_result(path: Path, content: bytes | str) -> None:
    """A picture or a report."""
    check_replaceable(path)
    write_atomically(path, content)


def check_writable(folder: Path) -> None:
    """Before the work, rather than after it. The folder needn't exist yet."""
    place = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    try:
        tempfile.TemporaryFile(dir=place).close()
    except OSError as error:
        raise InvalidRequest(f"Nothing can be written in {place}: {error.strerror}.") from error


def check_new_folder(path: Path, but_for: str = "") -> None:
    """It may exist if it is empty, as a mount point is, `but_for` files with that pattern."""

    def counts(name: str) -> bool:
        return not _LEFTOVERS.fullmatch(name) and not fnmatch(name, but_for)

    if path.exists() and (not path.is_dir() or any(map(counts, os.listdir(path)))):
        raise InvalidRequest(f"{path} already exists. Choose a new folder.")
    check_writable(path)


@contextmanager
def filling_folder(path: Path) -> Iterator[Path]:
    """A temporary folder to fill. If the block succeeds, its content becomes the new folder's.

    An empty folder that exists stays in its place, for it may be a mount point.
    """
    check_new_folder(path)
    exists = path.exists()
    temporary = (path if exists else path.parent) / temporary_name(path.name)
    temporary.mkdir(parents=True)
    try:
        yield temporary
        if exists:
            # Tables last: they list the rest.
            for entry in sorted(temporary.iterdir(), key=lambda each: each.suffix == ".csv"):
                entry.rename(path / entry.name)
        else:
            temporary.rename(path)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """With a byte-order mark, without which Excel misreads UTF-8."""
    with (
        replacing(path) as temporary,
        temporary.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def as_cell(text: str) -> str:
    """Text for a CSV cell that a spreadsheet won't run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def from_cell(cell: str) -> str:
    """Undoes `as_cell`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
