"""What published layouts leave to the paths: the images of a study, and which belong together."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ..errors import InvalidData
from ..util.text import counted
from .dataset import Dataset
from .paths import files_below
from .spreadsheet import Spreadsheet
from .words import BESIDE_IMAGES

STUDY_NAME = "studyid"

_GROUP_IN_A_PATH = re.compile(
    r"(?:^|[/\\])(?:(patient\d+)[/\\]|([^/\\]+)\.rf\.[0-9a-f]{32}\.)", re.IGNORECASE
)
"""A patient's folder, as CheXpert has; or the original of an image that Roboflow augmented."""


def by_image(sheet: Spreadsheet, column: str) -> tuple[Spreadsheet, list[Path]]:
    """From a row for each study to a row for each image in its folder, `s` and the study's id."""
    in_folder = defaultdict(list)
    for file in files_below(sheet.path.parent):
        if file.suffix not in BESIDE_IMAGES:
            in_folder[file.parent.name.removeprefix("s")].append(file)
    studies = [in_folder[study.removeprefix("s")] for study in sheet.columns[column]]
    rows = [row for row, files in enumerate(studies) for _ in files]
    if not rows:
        example = f"s{sheet.columns[column][0]}"
        raise InvalidData(
            f"{sheet.path} has no file column, nor a study's folder like {example} below it."
        )
    notes = [
        f"{sheet.path.name}: each row is a study. Its labels go to all the images in its folder:"
        f" {counted(len(rows), 'image')}.",
        *sheet.note(
            [row for row, files in enumerate(studies) if not files],
            "left out, because the study has no folder",
        ),
    ]
    expanded = replace(
        sheet,
        lines=[sheet.lines[row] for row in rows],
        columns={name: [cells[row] for row in rows] for name, cells in sheet.columns.items()},
        notes=(*sheet.notes, *notes),
    )
    return expanded, [file for files in studies for file in files]


def with_groups_from_paths(dataset: Dataset, paths: Iterable[str]) -> Dataset:
    """Group the images by what their paths share, if every path tells its group."""
    groups = []
    for path in paths:
        if not (match := _GROUP_IN_A_PATH.search(path)):
            return dataset
        groups.append((match[1] or match[2]).casefold())
    return replace(dataset, groups=groups).noting("Groups are taken from the paths.")
