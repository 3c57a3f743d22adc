"""A table file, as people and spreadsheets save it, read into a header and rows of text.

Every line of the file becomes a row, is empty, or is counted in a note.
"""

import contextlib
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ..errors import InvalidData
from ..limits import MAX_TABLE_BYTES
from ..util.files import from_cell
from ..util.text import counted
from ..util.textfiles import read_text
from .dataset import fold
from .delimited import DELIMITERS, Row, refuse_swallowed_rows, split_rows
from .workbooks import WORKBOOKS, read_sheets

_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", *WORKBOOKS)
_HEADER_WITHIN = 30  # rows; titles and notes may come first


class _AnyName(frozenset[str]):
    def __contains__(self, name: object) -> bool:
        return bool(name)


ANY_NAME = _AnyName()
"""As `key_names`, it takes the first full row for the header."""


class NoHeader(InvalidData):
    """The file isn't a table of the kind that was looked for."""


@dataclass(frozen=True)
class Spreadsheet:
    path: Path
    lines: list[int]
    """Each row's line in the file."""
    columns: dict[str, list[str]]
    notes: tuple[str, ...]
    """What was left out or guessed."""
    origins: Sequence[Path] = ()
    """Each row's file, if several were joined."""

    def _path_of(self, row: int) -> Path:
        return self.origins[row] if self.origins else self.path

    def error(self, row: int, message: str) -> InvalidData:
        return InvalidData(f"{self._path_of(row)}, line {self.lines[row]}: {message}")

    def note(self, rows: Sequence[int], what: str) -> list[str]:
        """About those rows, if there are any."""
        return (
            _note(self._path_of(rows[0]), [self.lines[row] for row in rows], what) if rows else []
        )

    def find(self, chosen: str | None, usual: Collection[str], option: str) -> str | None:
        """The chosen column; without a choice, the one that has a usual name."""
        wanted = [fold(chosen)] if chosen else usual
        found = [name for name in self.columns if fold(name) in wanted]
        if len(found) > 1:
            raise InvalidData(
                f"{self.path}: the columns {' and '.join(map(repr, found))} could mean the same."
                f" Choose one with {option}."
            )
        if chosen and not found:
            raise InvalidData(
                f"{self.path} has no column {chosen!r}. Its columns: {', '.join(self.columns)}."
            )
        return found[0] if found else None


def joined(sheets: Sequence[Spreadsheet]) -> Spreadsheet:
    """Return the rows of all, in turn. A column that one lacks is blank there."""
    if len(sheets) == 1:
        return sheets[0]
    names = {fold(name): name for sheet in reversed(sheets) for name in sheet.columns}
    columns: dict[str, list[str]] = {name: [] for name in names.values()}
    for sheet in sheets:
        own = {fold(name): cells for name, cells in sheet.columns.items()}
        for key, name in names.items():
            columns[name] += own.get(key, [""] * len(sheet.lines))
    return Spreadsheet(
        sheets[0].path,
        [line for sheet in sheets for line in sheet.lines],
        columns,
        tuple(note for sheet in sheets for note in sheet.notes),
        [sheet.path for sheet in sheets for _ in sheet.lines],
    )


def is_table(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES)


def _note(path: Path, lines: Sequence[int], what: str) -> list[str]:
    if not lines:
        return []
    where = f"line {lines[0]}" if len(lines) == 1 else f"the first is line {lines[0]}"
    return [f"{path.name}: {what}: {counted(len(lines), 'row')} ({where})."]


def _clean(cell: str) -> str:
    text = cell.strip().strip("\ufeff\u200b\x1a\0")
    return from_cell(text) if text[:1] == "'" else text


def _header(rows: Iterable[Row], key_names: Collection[str]) -> Row | None:
    """The first row with such a name. A title may be that word too, but has far fewer cells."""
    candidates = []
    with contextlib.suppress(InvalidData):  # under another delimiter, quotes fall differently
        for line, cells in islice((row for row in rows if any(row[1])), _HEADER_WITHIN):
            if any(fold(cell) in key_names for cell in cells if len(cell) < 100):
                candidates.append((line, list(map(_clean, cells))))
    widest = max((sum(map(bool, cells)) for _, cells in candidates), default=0)
    return next((row for row in candidates if 2 * sum(map(bool, row[1])) > widest), None)


def _no_header(path: Path, key_names: Collection[str]) -> NoHeader:
    return NoHeader(
        f"{path} has no header row with a file column ({', '.join(list(key_names)[:4])}...)."
        " Add a header, or name the column with --file-column."
    )


def _from_workbook(path: Path, key_names: Collection[str]) -> tuple[Row, list[Row], list[str]]:
    sheets = read_sheets(path)
    found = [(header, rows) for rows in sheets if (header := _header(rows, key_names))]
    if not found:
        raise _no_header(path, key_names)
    if len(found) > 1:
        raise InvalidData(f"{path} has {len(found)} sheets that list files. Save one as CSV.")
    others = counted(len(sheets) - 1, "sheet")
    notes = [f"{path.name}: left out, for lack of a file column: {others}."]
    return *found[0], notes if len(sheets) > 1 else []


def _from_text(
    path: Path, key_names: Collection[str], encoding: str | None
) -> tuple[Row, list[Row], list[str]]:
    text = read_text(path, encoding, MAX_TABLE_BYTES)
    start = text.content[: 2**20]
    headers = {each: _header(split_rows(path, start, each), key_names) for each in DELIMITERS}
    found = [(header, delimiter) for delimiter, header in headers.items() if header]
    if not found:
        raise _no_header(path, key_names)
    header, delimiter = max(found, key=lambda each: len(each[0][1]))
    key = next(index for index, name in enumerate(header[1]) if fold(name) in key_names)
    rows, long_rows = [], []
    for line, cells in split_rows(path, text.content, delimiter):
        rows.append((line, cells))
        if any("\n" in cell or "\r" in cell for cell in cells):
            refuse_swallowed_rows(path, (line, cells), delimiter, key, len(header[1]))
            long_rows.append(line)
    notes = _note(path, long_rows, "a quoted cell runs over several lines")
    return header, rows, [*text.notes, *notes]


def read_spreadsheet(
    path: Path, key_names: Collection[str], encoding: str | None = None
) -> Spreadsheet:
    """The header is the first row that has one of `key_names`, which are folded."""
    if path.suffix.lower() in WORKBOOKS:
        (header_line, header), rows, notes = _from_workbook(path, key_names)
    else:
        (header_line, header), rows, notes = _from_text(path, key_names, encoding)

    body: list[Row] = []
    titles, repeated, comments = [], [], []
    for line, cells in rows:
        cells[:] = map(_clean, cells)
        if line == header_line or not any(cells):
            continue
        if line < header_line:
            titles.append(line)
        elif cells == header:
            repeated.append(line)
        elif _is_comment(cells, path.parent):
            comments.append(line)
        else:
            body.append((line, cells))
    notes += _note(path, titles, "left out, being above the header")
    notes += _note(path, repeated, "left out, being the header again")
    notes += _note(path, comments, "left out, being comments")
    if not body:
        raise InvalidData(f"{path} has a header and no rows.")
    columns = _by_column(path, header, body)
    # A first column without a name is the row numbers that pandas and R write.
    unnamed = [index for index, name in enumerate(header) if index and not name]
    filled = [line for line, cells in body if any(any(cells[n : n + 1]) for n in unnamed)]
    notes += _note(path, filled, "a cell is ignored, because its column has no name")
    return Spreadsheet(path, [line for line, _ in body], columns, tuple(notes))


def _is_comment(cells: list[str], folder: Path) -> bool:
    return cells[0][:1] == "#" and not any(cells[1:]) and not os.path.isfile(folder / cells[0])


def _by_column(path: Path, header: list[str], body: list[Row]) -> dict[str, list[str]]:
    width = max(index for index, name in enumerate(header) if name) + 1
    for line, cells in body:
        if any(cells[len(header) :]):
            raise InvalidData(
                f"{path}, line {line}: more cells than the header's {width}."
                " Separate an image's labels with |, and put quotes around a name with a comma."
            )
    columns: dict[str, list[str]] = {}
    for index, name in enumerate(header):
        if name:
            column = [cells[index] if index < len(cells) else "" for _, cells in body]
            if columns.setdefault(name, column) != column:
                raise InvalidData(f"{path} has two different columns named {name!r}.")
    return columns
