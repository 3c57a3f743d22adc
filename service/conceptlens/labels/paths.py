"""From what a table calls an image to the file."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from .spreadsheet import Spreadsheet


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


class FileFinder:
    """Paths are relative to the table. Failing that, a file below it whose path ends so will do.

    NIH's table, for one, gives bare names for files in a dozen folders.
    """

    def __init__(self, sheet: Spreadsheet) -> None:
        self._sheet, self._root = sheet, sheet.path.parent

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in files_below(self._root):
            for name in {path.name, path.stem}:
                index[_plain(name)].append(path)
        return index

    def find(self, row: int, cell: str) -> Path:
        for text in (cell, cell.replace("\\", "/")):
            if os.path.isfile(self._root / text):
                return self._root / text
        wanted = PurePosixPath(_plain(cell.replace("\\", "/")))
        matches = [
            path
            for path in self._by_name.get(wanted.name, [])
            if all(map(str.__eq__, map(_plain, path.parts[-2::-1]), wanted.parts[-2::-1]))
        ]
        if len(matches) > 1:
            problem = f"{cell!r} could be {matches[0]} or {matches[1]}. Give its path."
            raise self._sheet.error(row, problem)
        if not matches:
            problem = f"there is no file {cell!r} in or below {self._root.resolve()}."
            raise self._sheet.error(row, problem if cell else "the file's name is missing.")
        return matches[0]

    def column(self, name: str) -> list[Path]:
        return [self.find(row, cell) for row, cell in enumerate(self._sheet.columns[name])]
