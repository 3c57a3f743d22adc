"""A table of boxes: where in some images a label's finding lies."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import ConceptLensError, InvalidData, MachineFault, NotFound
from ..images import Region, open_image
from ..util.text import counted
from .columns import file_column, file_headers
from .dataset import Dataset, fold
from .paths import FileFinder
from .spreadsheet import Spreadsheet, read_spreadsheet

_LABEL_NAMES = ("label", "class", "finding", "findinglabel")
_SIDES = (("x", "left", "bbox[x"), ("y", "top"), ("width", "w"), ("height", "h", "h]"))
_NIH_SPELLINGS = {"infiltrate": "infiltration"}  # its boxes and its labels differ in this one


@dataclass(frozen=True)
class Box:
    file: Path
    label: int
    """Its position among the data set's labels."""
    edges: Region


@dataclass(frozen=True)
class Boxes:
    boxes: list[Box]
    notes: list[str]

    def by_row(self, dataset: Dataset) -> list[tuple[int, Box]]:
        """Those on the data set's images, each with its image's row."""
        row_of = {os.path.abspath(file): row for row, file in enumerate(dataset.files)}
        rows = (row_of.get(os.path.abspath(box.file)) for box in self.boxes)
        return [(row, box) for row, box in zip(rows, self.boxes, strict=True) if row is not None]


def as_seen(edges: Sequence[float], region: Region) -> list[float]:
    """From shares of the user's image to shares of the part of it that a model sees."""
    start = np.array(region[:2] * 2)
    extent = np.array(region[2:] * 2) - start
    return ((np.array(edges) - start) / extent).clip(0, 1 - 1e-6).tolist()


def _column(sheet: Spreadsheet, names: Sequence[str]) -> list[str]:
    if not (name := sheet.find(None, names, "other names")):
        raise InvalidData(f"{sheet.path} needs the columns file, label, x, y, width and height.")
    return sheet.columns[name]


def _edges(sheet: Spreadsheet, row: int, cells: Sequence[str], file: Path) -> Region:
    try:
        x, y, width, height = (float(cell.replace(",", ".")) for cell in cells)
    except ValueError:
        raise sheet.error(row, "x, y, width and height must be numbers, in pixels.") from None
    try:
        across, down = open_image(file).size()
    except MachineFault:
        raise
    except ConceptLensError as error:
        raise sheet.error(row, f"{file.name}: {error}") from error
    is_a_box = all(map(math.isfinite, (x, y, width, height))) and min(width, height) >= 1
    if not (is_a_box and 0 <= x + width / 2 <= across and 0 <= y + height / 2 <= down):
        raise sheet.error(row, f"that is no box in pixels of {file.name}, of {across} x {down}.")
    return x / across, y / down, (x + width) / across, (y + height) / down


def read_boxes(path: Path, dataset: Dataset, encoding: str | None = None) -> Boxes:
    """Its rows give a box's upper left corner and its size, in pixels of the file."""
    if not path.is_file():
        raise NotFound(f"There is no table of boxes {path}.")
    sheet = read_spreadsheet(path, file_headers(None), encoding)
    sides = list(zip(*(_column(sheet, names) for names in _SIDES), strict=True))
    position = {fold(label): index for index, label in enumerate(dataset.labels)}
    finder = FileFinder(sheet)
    boxes = []
    foreign = Counter[str]()
    files = finder.column(file_column(sheet, None))
    for row, (file, name) in enumerate(zip(files, _column(sheet, _LABEL_NAMES), strict=True)):
        label = position.get(fold(name), position.get(_NIH_SPELLINGS.get(fold(name), "")))
        if label is None:
            foreign[name] += 1
        else:
            boxes.append(Box(file, label, _edges(sheet, row, sides[row], file)))
    notes = [*sheet.notes, *finder.notes()]
    for name, count in foreign.items():
        notes.append(f"{path.name}: left out, as {name!r} is no label: {counted(count, 'row')}.")
    found = Boxes(boxes, notes)
    used = len(found.by_row(dataset))
    if not used:
        raise InvalidData(f"No box of {path} is of one of the data's images and labels.")
    if used < len(boxes):
        notes.append(
            f"{path.name}: left out, being of other images: {counted(len(boxes) - used, 'row')}."
        )
    return found
