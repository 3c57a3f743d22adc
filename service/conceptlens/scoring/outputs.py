"""What a worker writes for each image beside its row: a sheet, and DICOM results."""

import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING

from pydicom import Dataset

from ..files import replacing, write_atomically
from ..render.case_sheet import CaseSheet
from ..workers import deadline
from .ledger import printable
from .records import FileResult, Item, Job
from .sources import is_url

if TYPE_CHECKING:
    from ..dicom.web import DicomWebServer


def sheet_path(name: str) -> Path:
    """Safe, short and distinct, whatever the file is called."""
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[-80:].lstrip(".-")
    return Path(digest[:2], f"{stem}.{digest[:12]}.png")


class Outputs:
    """Doing an image again gives the same names and UIDs, so nothing is ever doubled."""

    def __init__(self, job: Job) -> None:
        self._request = job.request
        self._file_seconds = job.file_seconds
        self.wanted = bool(job.request.sheets or job.request.dicom_out)
        self._server: DicomWebServer | None = None
        if job.request.dicom_out and is_url(job.request.dicom_out):
            from ..dicom import web  # needs the pacs extra

            self._server = web.DicomWebServer(job.request.dicom_out, job.out_token)

    def write(self, item: Item, sheet: CaseSheet, result: FileResult) -> FileResult:
        """Gives the file's result, with the reason if something couldn't be written."""
        objects: list[Dataset] = []
        if self._request.dicom_out:
            from ..dicom.results import NoDicomResult, results_for

            try:
                with deadline(self._file_seconds):
                    objects = results_for(sheet)
            except NoDicomResult as error:
                result = result._replace(reason=f"No DICOM result: {error}")
        if self._request.sheets:
            png = sheet.png(printable(item.name))
            write_atomically(Path(self._request.sheets, sheet_path(item.name)), png)
        if objects and self._server:
            if not self._server.store(objects):
                return result._replace(
                    status="failed", reason="The server refused its DICOM results."
                )
        else:
            for each in objects:
                folder = Path(self._request.dicom_out or "", each.SOPInstanceUID[-2:])
                with replacing(folder / f"{each.SOPInstanceUID}.dcm") as temporary:
                    each.save_as(temporary, enforce_file_format=True)
        return result
