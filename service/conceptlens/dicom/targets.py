"""Where results go: a folder, a DICOMweb server or a DICOM node."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from pydicom import Dataset

from ..files import sync_folder, write_atomically
from . import as_file
from .credentials import Sender
from .dimse import DicomNode
from .web import DicomWebServer


class Target(Protocol):
    def store(self, results: Sequence[Dataset]) -> list[bool]:
        """For each, whether it was taken. Raises an `OSError` if the target is away."""


class _Folder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def store(self, results: Sequence[Dataset]) -> list[bool]:
        for each in results:
            folder = self._path / each.SOPInstanceUID[-2:]
            write_atomically(folder / f"{each.SOPInstanceUID}.dcm", as_file(each))
            sync_folder(folder)
        return [True] * len(results)


def open_target(place: str, sender: Sender) -> Target:
    if place.lower().startswith(("http://", "https://")):
        return DicomWebServer(place, sender.credentials)
    if place.lower().startswith(("dicom://", "dicoms://")):
        return DicomNode(place, sender.title, sender.tls)
    return _Folder(Path(place))
