"""From what a table calls an image to the file."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from .spreadsheet import Spreadsheet
from .words import BESIDE_IMAGES, mentions_masks, split_in, split_of

_LABEL_STUDIO = re.compile(r"/data/(?:upload/\d+/[0-9a-f]{8}-|local-files/\?d=)(.+)")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def files_below(folder: Path) -> Iterator[Path]:
    """In a stable order, without hidden files. Links are followed, each folder once."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        yield from (Path(parent, name) for name in sorted(names) if not is_hidden(name))


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def is_lost(file: Path) -> bool:
    """For a file that is gone: whether all around it is gone too, as when a disk is unmounted."""
    nearest = next(folder for folder in file.absolute().parents if os.path.isdir(folder))
    try:
        with os.scandir(nearest) as entries:
            return next(entries, None) is None
    except OSError:
        return True


class _Candidates:
    """Files whose paths end alike. They are sorted by the next folder up on demand."""

    def __init__(self, files: list[str], depth: int) -> None:
        self.files = files
        """Relative to the table's folder."""
        self._depth = depth

    @cached_property
    def by_folder(self) -> dict[str | None, "_Candidates"]:
        """Under None are those whose paths have no further folder."""
        groups = defaultdict(list)
        for file in self.files:
            parts = file.split(os.sep)
            groups[_plain(parts[-1 - self._depth]) if len(parts) > self._depth else None].append(
                file
            )
        return {folder: _Candidates(files, self._depth + 1) for folder, files in groups.items()}


class FileFinder:
    """Paths are relative to the table. Failing that, a file below it whose path ends so will do.

    NIH's table, for one, gives bare names for files in a dozen folders. CheXpert's paths begin
    with the name that the table's own folder had.
    """

    def __init__(self, sheet: Spreadsheet) -> None:
        self._sheet = sheet
        self._root = sheet.path.parent
        self._searched: list[int] = []

    @cached_property
    def _by_name(self) -> dict[str, _Candidates]:
        index = defaultdict(list)
        skipped = len(str(self._root / "x")) - 1
        for path in files_below(self._root):
            for name in {path.name, path.stem}:
                index[_plain(name)].append(str(path)[skipped:])
        return {name: _Candidates(files, depth=1) for name, files in index.items()}

    def _search(self, cell: str) -> list[str]:
        *folders, name = PurePosixPath(_plain(cell.replace("\\", "/"))).parts or ("",)
        candidates = self._by_name.get(name)
        shorter: list[str] = []
        for matched, folder in enumerate(reversed(folders)):
            if candidates is None:
                break
            # The cell may begin above the table. A bare name could be any folder's file, though.
            if None in candidates.by_folder and (
                matched or folder == _plain(self._root.resolve().name)
            ):
                shorter = candidates.by_folder[None].files
            candidates = candidates.by_folder.get(folder)
        return candidates.files if candidates else shorter

    def _likeliest(self, files: list[str]) -> list[str]:
        """Of several with one name: the images, and those in the folder of the table's split."""
        split = split_in(self._sheet.path.name)
        for is_likely in (
            lambda path: path.suffix.lower() not in BESIDE_IMAGES,
            lambda path: not any(map(mentions_masks, path.parts[:-1])),
            lambda path: split and split in map(split_of, path.parts[:-1]),
        ):
            if len(files) > 1:
                files = [each for each in files if is_likely(Path(each))] or files
        return files

    def _matches(self, cell: str) -> list[str]:
        if address := _LABEL_STUDIO.fullmatch(cell):
            return self._search(unquote(address[1])) or self._search(Path(cell).name)
        return self._search(cell)

    def knows(self, cell: str) -> bool:
        return os.path.isfile(os.path.join(self._root, cell)) or bool(self._matches(cell))

    def find(self, row: int, cell: str) -> Path:
        for text in dict.fromkeys((cell, cell.replace("\\", "/"))):
            if os.path.isfile(os.path.join(self._root, text)):
                return self._root / text
        matches = self._likeliest(self._matches(cell))
        if len(matches) > 1:
            first, second = (self._root / each for each in matches[:2])
            raise self._sheet.error(row, f"{cell!r} could be {first} or {second}. Give its path.")
        if not matches:
            problem = f"there is no file {cell!r} in or below {self._root.resolve()}."
            raise self._sheet.error(row, problem if cell else "the file's name is missing.")
        self._searched.append(row)
        return self._root / matches[0]

    def column(self, name: str) -> list[Path]:
        return [self.find(row, cell) for row, cell in enumerate(self._sheet.columns[name])]

    def notes(self) -> list[str]:
        """About the files that were found so far."""
        return self._sheet.note(
            self._searched, "the file was found below it by the end of its path"
        )
