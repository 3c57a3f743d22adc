"""What a worker writes for each image beside its row: a sheet, and DICOM results."""

import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING

from pydicom import Dataset

from ..dicom import NoDicomResult
from ..dicom.findings import ImageSource, ReportedImage, image_report
from ..dicom.identifiers import study_header
from ..explain.case_sheet import CaseSheet
from ..images.dicom import pixel_digest
from ..util.files import write_atomically
from ..util.text import printable
from ..util.workers import deadline
from .records import FileResult, Item, WorkerSpec

if TYPE_CHECKING:
    from ..dicom.targets import Target


def sheet_path(name: str) -> Path:
    """Safe, short and distinct, whatever the file is called."""
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[-80:].lstrip(".-")
    return Path(digest[:2], f"{stem}.{digest[:12]}.png")


class Outputs:
    """Doing an image again gives the same names and UIDs, so nothing is ever doubled."""

    def __init__(self, spec: WorkerSpec) -> None:
        self._spec = spec
        self._file_seconds = spec.file_seconds
        self.wanted = bool(spec.sheets or spec.dicom_out)
        self._target: Target | None = None
        if spec.dicom_out:
            from ..dicom.targets import open_target  # needs the pacs extra

            self._target = open_target(spec.dicom_out, spec.sender)

    def write(self, item: Item, sheet: CaseSheet, result: FileResult) -> FileResult:
        """Gives the file's result, with the reason if something couldn't be written."""
        if self._spec.sheets:
            png = sheet.png(printable(item.name))
            write_atomically(Path(self._spec.sheets, sheet_path(item.name)), png)
        if self._target is None:
            return result
        try:
            with deadline(self._file_seconds):
                objects = _results_for(sheet)
        except NoDicomResult as error:
            return result._replace(reason=f"No DICOM result: {error}")
        if refusal := next(filter(None, self._target.store(objects)), None):
            reason = f"The server refused its DICOM results. {refusal}"
            return result._replace(status="failed", reason=reason)
        return result


def _results_for(sheet: CaseSheet) -> list[Dataset]:
    """An image that isn't assessed gets only the report, which says so."""
    from ..dicom.results import Results  # needs the pacs extra

    if sheet.dataset is None:
        raise NoDicomResult("the image isn't DICOM, so it has no study.")
    source = ImageSource.of(sheet.dataset)
    if not source.has_valid_uids():
        raise NoDicomResult("its SOP class, series or instance UID is missing or isn't a UID.")
    report = image_report(sheet.model, sheet.prediction)
    image = ReportedImage(source, report, pixel_digest(sheet.dataset))
    results = Results(study_header(sheet.dataset), sheet.model.id, [image])
    if not sheet.prediction.assessment.assessed:
        return [results.report()]
    return [results.report(), results.capture(sheet.picture)]
