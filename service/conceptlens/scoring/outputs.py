"""What a worker writes for each image beside its row: a sheet, and DICOM results."""

import hashlib
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from pydicom import Dataset

from ..files import replacing, write_atomically
from .case_sheet import CaseSheet
from .ledger import printable
from .sources import is_url
from .task import Item, Row, Task

if TYPE_CHECKING:
    from .dicomweb import Server


def sheet_path(name: str) -> Path:
    """Safe, short and distinct, whatever the file is called."""
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[-80:].lstrip(".-")
    return Path(digest[:2], f"{stem}.{digest[:12]}.png")


class Outputs:
    """Doing an image again gives the same names and UIDs, so nothing is ever doubled."""

    def __init__(self, task: Task, watched: Callable[[], AbstractContextManager[None]]) -> None:
        self._request, self._watched = task.request, watched
        self.wanted = bool(task.request.sheets or task.request.dicom_out)
        self._server: Server | None = None
        if task.request.dicom_out and is_url(task.request.dicom_out):
            from . import dicomweb

            self._server = dicomweb.Server(task.request.dicom_out, task.out_token)

    def write(self, item: Item, sheet: CaseSheet, row: Row) -> Row:
        objects: list[Dataset] = []
        if self._request.dicom_out:
            from .dicom_results import NoDicomResult, results_for

            try:
                with self._watched():
                    objects = results_for(sheet)
            except NoDicomResult as error:
                row = row._replace(reason=f"No DICOM result: {error}")
        if self._request.sheets:
            png = sheet.png(printable(item.name))
            write_atomically(Path(self._request.sheets, sheet_path(item.name)), png)
        if objects and self._server:
            if not self._server.store(objects):
                return row._replace(status="failed", reason="The server refused its DICOM results.")
        else:
            for each in objects:
                folder = Path(self._request.dicom_out or "", each.SOPInstanceUID[-2:])
                with replacing(folder / f"{each.SOPInstanceUID}.dcm") as temporary:
                    each.save_as(temporary, enforce_file_format=True)
        return row
