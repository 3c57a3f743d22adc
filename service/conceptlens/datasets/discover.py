"""Decides what DATA is."""

import contextlib
import os
from pathlib import Path

from ..errors import InvalidData, NotFound
from .dataset import Columns, Dataset, fold
from .folders import read_folders
from .paths import is_hidden
from .sheet import SUFFIXES, NoHeader, read_sheet
from .table import FILE_NAMES, read_table


def read_dataset(data: str | os.PathLike[str], columns: Columns | None = None) -> Dataset:
    """A label table, a folder with one label table in it, or class folders."""
    path, columns = Path(data), columns or Columns()
    if not path.exists():
        raise NotFound(f"There is no file or folder {path}.")
    tables = _tables_in(path, columns) if path.is_dir() else [path]
    if len(tables) > 1:
        names = ", ".join(table.name for table in tables)
        raise InvalidData(f"{path} has several label tables: {names}. Give the path of one.")
    if not tables:
        return read_folders(path, columns.task)
    dataset = read_table(tables[0], columns)
    if not dataset.files:
        raise InvalidData(f"No row of {tables[0]} has a label.")
    return dataset


def _tables_in(folder: Path, columns: Columns) -> list[Path]:
    """Tables that list no files are passed over, unless they are meant to hold the labels."""
    tables = []
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in SUFFIXES and not is_hidden(path.name) and path.name[:2] != "~$":
            with contextlib.suppress(NoHeader):
                if "label" not in path.stem.lower():
                    read_sheet(path, [fold(columns.file)] if columns.file else FILE_NAMES)
                tables.append(path)
    return tables
