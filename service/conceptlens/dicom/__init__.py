"""Talking to a PACS, and writing results as DICOM. Most of its modules need the `pacs` extra."""

import io
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydicom import Dataset

UID_TAGS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
MANUFACTURER = "ConceptLens"
"""Marks the DICOM objects that we write."""


class ServerUnusable(OSError):
    """No one file's fault: the server is away, or refuses us."""


class NoDicomResult(Exception):
    """An image or a study can't be answered in DICOM. The message finishes "No DICOM result:"."""


def as_file(result: "Dataset") -> bytes:
    content = io.BytesIO()
    result.save_as(content, enforce_file_format=True)
    return content.getvalue()
