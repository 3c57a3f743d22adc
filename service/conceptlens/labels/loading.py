"""Reads a data set's images on all cores, a bounded number at a time."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..errors import ConceptLensError, InvalidData, MachineFault, NotFound
from ..images import DicomHeader, Framed, Pixels, Preprocessing, Region, open_image, within
from ..images.depth import NEWEST_RULE
from ..images.header import tag_text
from ..util.machine import usable_cores
from ..util.progress import Progress
from ..util.text import counted
from .copies import copy_numbers, thumbnails
from .dataset import Dataset
from .paths import is_lost
from .summary import describe_copies

_CHUNK = 256
_SAMPLE = 200
_LEAST_FILLED = 0.75  # of the frame, along its better filled side
_MOST_DISTORTION = 1.1  # between the proportions of most images, if they are to be stretched

Objection = Callable[[int, DicomHeader | None], str | None]
"""Given an image's row and its tags, says why it must be left out, if it must."""


@dataclass(frozen=True)
class Skipped:
    file: Path
    reason: str
    is_readable: bool = False

    def __str__(self) -> str:
        return f"{self.file}: {self.reason}"


@dataclass(frozen=True)
class _Read:
    framed: Framed
    header: DicomHeader | None = None
    patient: str = ""
    modality: str = ""


class ImageStream:
    """Yields the pixels of the readable images; `readable()` then gives their data set."""

    def __init__(
        self,
        dataset: Dataset,
        preprocessing: Preprocessing,
        progress: Progress | None = None,
        objection: Objection | None = None,
    ) -> None:
        self._dataset, self._preprocessing, self._progress = dataset, preprocessing, progress
        self._objection = objection
        self._patients: list[str] = []
        self._thumbnails: list[Pixels] = []
        self.rows: list[int] = []
        """The data set's row of each image that was yielded."""
        self.regions: list[Region] = []
        self.pictures: list[Region] = []
        """Of each, as in `Framed`."""
        self.headers: list[DicomHeader | None] = []
        self.skipped: list[Skipped] = []
        self.modalities: set[str] = set()

    def _read(self, row: int) -> _Read | Skipped:
        file = self._dataset.files[row]
        try:
            image = open_image(file)
            if self._objection and (reason := self._objection(row, image.header)):
                return Skipped(file, reason, is_readable=True)
            framed = image.framed(self._preprocessing)
        except MachineFault as error:
            raise MachineFault(f"{error} It happened with {file}.") from error
        except ConceptLensError as error:
            if isinstance(error, NotFound) and is_lost(file):
                raise MachineFault(f"{file.parent} has vanished. Is its disk mounted?") from error
            return Skipped(file, str(error))
        if (tags := image.dataset) is None:
            return _Read(framed)
        return _Read(framed, image.header, tag_text(tags, "PatientID"), tag_text(tags, "Modality"))

    def __iter__(self) -> Iterator[Pixels]:
        count = len(self._dataset.files)
        with ThreadPoolExecutor(min(16, usable_cores())) as pool:
            for start in range(0, count, _CHUNK):
                chunk = []
                rows = range(start, min(start + _CHUNK, count))
                for row, result in zip(rows, pool.map(self._read, rows), strict=True):
                    if isinstance(result, Skipped):
                        self.skipped.append(result)
                    else:
                        chunk.append(result.framed.pixels)
                        self.rows.append(row)
                        self.regions.append(result.framed.region)
                        self.pictures.append(result.framed.picture)
                        self.headers.append(result.header)
                        self._patients.append(result.patient)
                        self.modalities.add(result.modality.upper())
                if self._progress:
                    self._progress(rows.stop, count)
                if chunk:
                    self._thumbnails.append(thumbnails(pixels := np.stack(chunk)))
                    yield pixels
        if not self.rows:
            raise InvalidData(f"None of the files can be used. The first, {self.skipped[0]}")

    def readable(self) -> Dataset:
        """Return the images that were yielded, with notes on their copies and on the others.

        DICOM files without a group are grouped by patient.
        """
        dataset = self._dataset.select(self.rows)
        pairs = zip(dataset.groups, self._patients, strict=True)
        groups = [given or patient for given, patient in pairs]
        notes = []
        for is_readable, why in ((False, "unreadable"), (True, "outside the intended use")):
            if files := [each for each in self.skipped if each.is_readable == is_readable]:
                notes.append(
                    f"Left out, being {why}: {counted(len(files), 'file')}. The first, {files[0]}"
                )
        if groups != dataset.groups:
            notes.append(f"Groups are taken from Patient ID: {len(set(groups) - {''}):,}.")
        copies = copy_numbers(np.concatenate(self._thumbnails)).tolist()
        dataset = replace(dataset, groups=groups, copies=copies)
        return dataset.noting(*notes, *describe_copies(dataset))


def sample_of(dataset: Dataset, most: int = _SAMPLE) -> Dataset:
    """Return at most that many of the images, evenly spaced."""
    return dataset.select(np.unique(np.linspace(0, len(dataset.files) - 1, most).astype(np.intp)))


def choose_preprocessing(
    dataset: Dataset,
    size: int,
    colour: str = "auto",
    margins: str = "auto",
    proportions: str = "auto",
) -> Preprocessing:
    """Return a new model's preprocessing. A sample of the images settles what is `auto`.

    They are grey unless more than one in twenty has colour. Their margins are trimmed unless those
    are wide in a quarter of the images: then a thing's size and place in the frame would be lost.
    They are padded if their proportions differ, for stretching would then turn round into oval.
    """
    sample = sample_of(dataset)

    def look(trimmed: bool) -> tuple[ImageStream, Pixels]:
        padded = Preprocessing(
            size=64, channels=3, margins="trimmed" if trimmed else "kept", resize="lanczos-pad"
        )
        stream = ImageStream(sample, padded)
        return stream, np.concatenate(list(stream))

    stream, images = look(trimmed=margins != "kept")
    if colour == "auto":
        has_colour = (np.ptp(images, axis=3) > 8).mean((1, 2)) > 0.01
        colour = "rgb" if has_colour.mean() > 0.05 else "grey"
    if margins == "auto":
        left, top, right, bottom = np.array(list(map(within, stream.regions, stream.pictures))).T
        is_filled = np.quantile(np.maximum(right - left, bottom - top), 0.25) > _LEAST_FILLED
        margins = "trimmed" if is_filled else "kept"
        stream = stream if is_filled else look(trimmed=False)[0]
    if proportions == "auto":
        left, top, right, bottom = np.array(stream.pictures).T
        narrow, wide = np.quantile((right - left) / (bottom - top), [0.05, 0.95])
        proportions = "kept" if wide > _MOST_DISTORTION * narrow else "stretched"
    return Preprocessing(
        size=size,
        channels=3 if colour == "rgb" else 1,
        unwindowed=NEWEST_RULE,
        resize="lanczos-pad" if proportions == "kept" else "lanczos-stretch",
        margins="trimmed" if margins == "trimmed" else "kept",
    )
