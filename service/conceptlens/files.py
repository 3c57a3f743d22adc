"""Writing files so that a kill leaves the old content or the new, and reading people's text."""

import csv
import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import charset_normalizer

from .errors import InvalidData, InvalidRequest

_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


def _beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """A temporary path to write, which takes `path`'s place if the block succeeds."""
    temporary = _beside(scratch / path.name if scratch else path)
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def check_new_folder(path: Path) -> None:
    """It may exist if it is empty."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InvalidRequest(f"{path} already exists. Choose a new folder.")


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """A temporary folder to fill, which takes `path`'s place if the block succeeds."""
    path = path.resolve()
    temporary, old = _beside(path), _beside(path)
    temporary.mkdir()
    try:
        yield temporary
        if path.exists():
            path.rename(old)
        temporary.rename(path)
        shutil.rmtree(old, ignore_errors=True)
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


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252, with or without a byte-order mark."""
    content = path.read_bytes()
    if b"\0" not in content:  # a guess can take a short UTF-8 file for Windows-1252
        with suppress(UnicodeDecodeError):
            return content.decode("utf-8-sig")
    match = charset_normalizer.from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1
    ).best()
    if match is None:
        raise InvalidData(f"{path} isn't text in a known encoding. Save it as UTF-8.")
    return str(match)


def as_cell(text: str) -> str:
    """Text for a CSV cell that a spreadsheet won't run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def from_cell(cell: str) -> str:
    """Undoes `as_cell`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
