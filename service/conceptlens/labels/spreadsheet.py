"""A table file, as people and spreadsheets save it, read into a header and rows of text."""

import csv
import io
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from ..errors import InvalidData
from ..files import from_cell, read_text
from .dataset import fold

WORKBOOKS = (".xlsx", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", *WORKBOOKS)
_HEADER_WITHIN = 30  # rows; titles and notes may come first

Rows = list[tuple[int, list[str]]]


class NoHeader(InvalidData):
    """The file isn't a table of the kind that was looked for."""


@dataclass(frozen=True)
class Spreadsheet:
    path: Path
    lines: list[int]
    """Each row's line in the file."""
    columns: dict[str, list[str]]

    def error(self, row: int, message: str) -> InvalidData:
        return InvalidData(f"{self.path}, line {self.lines[row]}: {message}")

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


def read_spreadsheet(path: Path, key_names: Collection[str]) -> Spreadsheet:
    """The header is the first row that has one of `key_names`, which are folded."""
    found = []
    for rows in _readings(path):
        headers = [
            index
            for index, (_, cells) in enumerate(rows[:_HEADER_WITHIN])
            if any(fold(cell) in key_names for cell in cells)
        ]
        if headers:  # a title may be such a word too, but it has fewer cells
            start = max(headers, key=lambda index: sum(map(bool, rows[index][1])))
            found.append(rows[start:])
    if not found:
        raise NoHeader(
            f"{path} has no header row with a file column ({', '.join(list(key_names)[:4])}...)."
            " Add a header, or name the column with --file-column."
        )
    if len(found) > 1 and path.suffix.lower() in WORKBOOKS:
        raise InvalidData(f"{path} has {len(found)} sheets that list files. Save one as CSV.")
    return _by_column(path, max(found, key=lambda rows: len(rows[0][1])))


def _readings(path: Path) -> Iterator[Rows]:
    """A workbook's sheets, or a text file split by each usual delimiter."""
    if path.suffix.lower() in WORKBOOKS:
        try:
            book = CalamineWorkbook.from_path(path)
            for name in book.sheet_names:
                cells = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                yield [(line, [_text(cell) for cell in row]) for line, row in enumerate(cells, 1)]
        except CalamineError as error:
            raise InvalidData(f"{path} can't be read as a workbook: {error}") from error
        return
    text = read_text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, ""), delimiter=delimiter, skipinitialspace=True)
        try:
            yield [(reader.line_num, [_text(cell) for cell in row]) for row in reader]
        except csv.Error as error:
            raise InvalidData(f"{path}, line {reader.line_num}: {error}") from error


def _text(cell: object) -> str:
    whole = isinstance(cell, float) and cell.is_integer()
    text = str(cell).removesuffix(".0" if whole else "").strip().strip("\ufeff\u200b\x1a\0")
    return from_cell(text)


def _by_column(path: Path, rows: Rows) -> Spreadsheet:
    header = rows[0][1]
    body = [
        (line, cells)
        for line, cells in rows[1:]
        if any(cells) and cells != header and not (cells[0][:1] == "#" and not any(cells[1:]))
    ]
    if not body:
        raise InvalidData(f"{path} has a header and no rows.")
    width = max(index for index, name in enumerate(header) if name) + 1
    for line, cells in body:
        if any(cells[len(header) :]):
            raise InvalidData(
                f"{path}, line {line}: more cells than the header's {width}."
                " Separate an image's labels with |, and put quotes around a name with a comma."
            )
    columns: dict[str, list[str]] = {}
    for index, name in enumerate(header):
        column = [cells[index] if index < len(cells) else "" for _, cells in body]
        if name and columns.setdefault(name, column) != column:
            raise InvalidData(f"{path} has two different columns named {name!r}.")
    return Spreadsheet(path, [line for line, _ in body], columns)
