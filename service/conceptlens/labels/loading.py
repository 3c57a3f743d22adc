"""Reads a data set's images on all cores, a bounded number at a time."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import ConceptLensError, InvalidData, MachineFault, NotFound
from ..images import Pixels, Preprocessing, Region, open_image
from ..images.header import tag_text
from ..util.machine import usable_cores
from ..util.progress import Progress
from .dataset import Dataset
from .paths import is_lost

_CHUNK = 256


@dataclass(frozen=True)
class Skipped:
    file: Path
    reason: str

    def __str__(self) -> str:
        return f"{self.file}: {self.reason}"


@dataclass(frozen=True)
class _Read:
    pixels: Pixels
    region: Region
    patient: str
    modality: str


class ImageStream:
    """Yields the pixels of the readable images; `readable()` then gives their data set."""

    def __init__(
        self, dataset: Dataset, preprocessing: Preprocessing, progress: Progress | None = None
    ) -> None:
        self._dataset, self._preprocessing, self._progress = dataset, preprocessing, progress
        self._patients: list[str] = []
        self.rows: list[int] = []
        """The data set's row of each image that was yielded."""
        self.regions: list[Region] = []
        """The part of each that the preprocessing took."""
        self.skipped: list[Skipped] = []
        self.modalities: set[str] = set()

    def _read(self, file: Path) -> _Read | Skipped:
        try:
            image = open_image(file)
            pixels, region = image.framed(self._preprocessing)
        except MachineFault as error:
            raise MachineFault(f"{error} It happened with {file}.") from error
        except ConceptLensError as error:
            if isinstance(error, NotFound) and is_lost(file):
                raise MachineFault(f"{file.parent} has vanished. Is its disk mounted?") from error
            return Skipped(file, str(error))
        if image.dataset is None:
            return _Read(pixels, region, patient="", modality="")
        tags = image.dataset
        return _Read(pixels, region, tag_text(tags, "PatientID"), tag_text(tags, "Modality"))

    def __iter__(self) -> Iterator[Sequence[Pixels]]:
        files = self._dataset.files
        with ThreadPoolExecutor(min(16, usable_cores())) as pool:
            for start in range(0, len(files), _CHUNK):
                chunk = []
                results = pool.map(self._read, files[start : start + _CHUNK])
                for row, result in enumerate(results, start):
                    if isinstance(result, Skipped):
                        self.skipped.append(result)
                    else:
                        chunk.append(result.pixels)
                        self.rows.append(row)
                        self.regions.append(result.region)
                        self._patients.append(result.patient)
                        self.modalities.add(result.modality.upper())
                if self._progress:
                    self._progress(min(start + _CHUNK, len(files)), len(files))
                if chunk:
                    yield chunk
        if not self._patients:
            raise InvalidData(f"None of the files can be read. The first, {self.skipped[0]}")

    def readable(self) -> Dataset:
        """The images that were yielded. DICOM files without a group are grouped by patient."""
        dataset = self._dataset.select(self.rows)
        pairs = zip(dataset.groups, self._patients, strict=True)
        dataset = replace(dataset, groups=[given or patient for given, patient in pairs])
        if self.skipped:
            count, first = len(self.skipped), self.skipped[0]
            return dataset.noting(f"Unreadable files are left out ({count}). The first, {first}")
        return dataset
