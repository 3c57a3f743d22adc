"""Where results go: a folder, a DICOMweb server or a DICOM node."""

import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from pydicom import Dataset

from ..util.files import PRIVATE, sync_folder, write_atomically
from . import as_file
from .credentials import Sender
from .dimse import DicomNode
from .web import DicomWebServer


class Target(Protocol):
    def store(self, results: Sequence[Dataset]) -> list[str | None]:
        """Return for each result why it was refused, or None if it was taken.

        Raise an `OSError` if the target is away.
        """


class _Folder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def store(self, results: Sequence[Dataset]) -> list[str | None]:
        """The files are their owner's alone, unless the folder is set up for a group (setgid)."""
        is_shared = self._path.exists() and self._path.stat().st_mode & stat.S_ISGID
        for each in results:
            file = self._path / each.SOPInstanceUID[-2:] / f"{each.SOPInstanceUID}.dcm"
            write_atomically(file, as_file(each), 0o770 if is_shared else PRIVATE)
            sync_folder(file.parent)
        return [None] * len(results)


def open_target(place: str, sender: Sender) -> Target:
    if place.lower().startswith(("http://", "https://")):
        return DicomWebServer(place, sender.credentials, sender.tls)
    if place.lower().startswith(("dicom://", "dicoms://")):
        return DicomNode(place, sender.title, sender.tls)
    return _Folder(Path(place))
