"""What two published layouts leave to the paths: MIMIC's images of a study, CheXpert's patients."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import InvalidData
from ..util.text import counted
from .paths import files_below
from .spreadsheet import Spreadsheet

STUDY_NAME = "studyid"

_PATIENT_FOLDER = re.compile(r"(?:^|[/\\])(patient\d+)[/\\]", re.IGNORECASE)
_BESIDE_IMAGES = (".html", ".txt")  # a download's listings and the reports


def by_image(sheet: Spreadsheet, column: str) -> tuple[Spreadsheet, list[Path]]:
    """From a row for each study to a row for each image in its folder, `s` and the study's id."""
    in_folder = defaultdict(list)
    for file in files_below(sheet.path.parent):
        if file.suffix not in _BESIDE_IMAGES:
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


def patients_in(paths: Sequence[str]) -> list[str] | None:
    """Each path's folder like `patient00001`, if every path has one."""
    patients = []
    for path in paths:
        if not (match := _PATIENT_FOLDER.search(path)):
            return None
        patients.append(match[1].casefold())
    return patients
