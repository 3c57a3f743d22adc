"""A workbook's sheets as rows of text."""

import io
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import ConceptLensError, InvalidData, TooLarge
from ..limits import MAX_TABLE_BYTES
from ..util.machine import blame_the_machine
from .delimited import Row

WORKBOOKS = (".xlsx", ".xls", ".ods")


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(cell).removesuffix(".0")
    return "" if cell is None else str(cell)


def _filled(rows: Iterable[Iterable[object]]) -> list[Row]:
    """Without empty rows, of which one stray space far down makes a million."""
    filled = []
    for line, row in enumerate(rows, 1):
        cells = [_text(cell) for cell in row]
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            filled.append((line, cells))
    return filled


def _sheets(path: Path) -> Iterator[list[Row]]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_TABLE_BYTES:
                limit = MAX_TABLE_BYTES // 2**20
                raise TooLarge(f"{path} unpacks to over {limit} MiB, the limit. Save it as CSV.")
    if path.suffix.lower() == ".xlsx":
        # It streams the cells. calamine would hold the whole rectangle that they span.
        import openpyxl

        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()
            yield _filled(sheet.values)
    else:
        from python_calamine import CalamineWorkbook

        other = CalamineWorkbook.from_path(path)
        for name in other.sheet_names:
            yield _filled(other.get_sheet_by_name(name).iter_rows())


def read_sheets(path: Path) -> list[list[Row]]:
    """Those that have any content."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles
            return [rows for rows in _sheets(path) if rows]
    except (ConceptLensError, ImportError):
        raise
    except Exception as error:  # a damaged workbook raises nearly anything
        blame_the_machine(error)
        raise InvalidData(f"{path} can't be read as a workbook: {error}") from error
