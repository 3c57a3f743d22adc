"""A run's images, read once into a file that is mapped rather than loaded."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from conceptlens.errors import InvalidData
from conceptlens.images import Pixels, Preprocessing
from conceptlens.labels import Dataset
from conceptlens.util.arrays import Flags, Floats
from conceptlens.util.files import file_digest
from conceptlens.util.machine import usable_cores

Rows = NDArray[np.intp]
"""Positions of images in the cache."""

MethodArrays = Mapping[str, NDArray[Any]]
"""What one method keeps beside the images, under names of its own."""

PIXELS_FILE = "cache/pixels.u8"
INDEX_FILE = "cache/index.npz"
WEIGHTS_KEY = "sampling_weights"
ANCESTORS_KEY = "trained_an_ancestor"


def from_pixels(pixels: Tensor) -> Tensor:
    """From the reader's layout and bytes to (images, channels, height, width) in 0..1."""
    return pixels.float().permute(0, 3, 1, 2) / 255


def to_tensor(pixels: Pixels, device: torch.device | None = None) -> Tensor:
    return from_pixels(torch.tensor(pixels, device=device))


def to_pixels(images: Tensor) -> Pixels:
    """Undoes `to_tensor`."""
    return (images.clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1).cpu().contiguous().numpy()


def _some(rows: Rows, most: int | None) -> Rows:
    """A fixed random choice of at most that many."""
    return rows if most is None else np.sort(np.random.default_rng(0).permutation(rows)[:most])


@dataclass(frozen=True)
class TrainingData:
    """What a method makes of DATA."""

    dataset: Dataset
    concepts: Sequence[str] = ()
    """Those that the data names."""
    arrays: Callable[[Dataset], MethodArrays] = lambda readable: {}
    """Gives the method's own arrays, once the readable images and their splits are known."""
    identity: bytes = b""
    """Whatever, beyond the data set, a resumed run must find unchanged."""
    has_measurements: bool = False
    """Whether the table measures something in the images, which may be their ground."""
    taught_files: Sequence[Path] = ()
    """Images that feedback teaches with. They are never held out."""

    def fingerprint(self) -> str:
        """The same wherever the data is moved."""
        dataset = self.dataset
        names = [(file.name, file.stat().st_size if file.exists() else 0) for file in dataset.files]
        text = json.dumps([names, dataset.labels, dataset.groups, dataset.splits])
        content = text.encode() + dataset.targets.tobytes() + self.identity
        return hashlib.sha256(content).hexdigest()[:16]

    def content_digest(self) -> str:
        """Return a digest of what the files hold. One that can't be read counts as empty."""

        def digest(file: Path) -> str:
            with contextlib.suppress(OSError):
                return file_digest(file) if file.is_file() else ""
            return ""

        with ThreadPoolExecutor(min(16, usable_cores())) as pool:
            files, whole = self.dataset.files, hashlib.sha256()
            for start in range(0, len(files), 1024):
                whole.update(" ".join(pool.map(digest, files[start : start + 1024])).encode())
        return whole.hexdigest()[:16]


@dataclass(frozen=True)
class Cache:
    pixels: Pixels
    targets: NDArray[np.float32]
    groups: Rows
    splits: NDArray[np.str_]
    added: Flags
    """The images that came with feedback."""
    arrays: MethodArrays

    @classmethod
    def open(cls, run: Path, preprocessing: Preprocessing) -> "Cache":
        if not is_cached(run):
            raise InvalidData(f"{run} has lost its image cache. The train command rebuilds it.")
        with np.load(run / INDEX_FILE) as index:
            arrays = dict(index)
        shape = (
            len(arrays["groups"]),
            preprocessing.size,
            preprocessing.size,
            preprocessing.channels,
        )
        return cls(
            pixels=np.memmap(run / PIXELS_FILE, np.uint8, "r", shape=shape),
            targets=arrays.pop("targets"),
            groups=arrays.pop("groups"),
            splits=arrays.pop("splits"),
            added=arrays.pop("added"),
            arrays=arrays,
        )

    def all_rows(self) -> Rows:
        return np.arange(len(self.splits))

    def rows(self, split: str, most: int | None = None) -> Rows:
        """The split's rows; with `most`, a fixed random choice of them."""
        return _some(np.flatnonzero(self.splits == split), most)

    def labelled(self, split: str, most: int | None = None) -> Rows:
        """Like `rows`, for the images with at least one known label."""
        known = np.isfinite(self.targets).any(1)
        return _some(np.flatnonzero((self.splits == split) & known), most)

    def weights(self, rows: Rows) -> Floats | None:
        """The targets' sampling weights, if the data has any."""
        return self.arrays[WEIGHTS_KEY][rows] if WEIGHTS_KEY in self.arrays else None

    def new_to_the_ancestors(self, rows: Rows) -> Rows:
        """Return those of the rows that no model before this run's is known to have trained on."""
        return rows[~self.arrays[ANCESTORS_KEY][rows]] if ANCESTORS_KEY in self.arrays else rows

    def fair(self, rows: Rows) -> Flags:
        """Which of those rows count in calibration and in figures."""
        weights = self.weights(rows)
        return np.ones(len(rows), bool) if weights is None else np.asarray(weights.any(1))

    def images(self, rows: Rows, device: torch.device | None = None) -> Tensor:
        """(images, channels, height, width) in 0..1."""
        return to_tensor(self.pixels[rows], device)

    def chunks(self, rows: Rows, size: int = 128) -> Iterator[Pixels]:
        return (self.pixels[rows[start : start + size]] for start in range(0, len(rows), size))

    def batches(
        self, rows: Rows, device: torch.device | None = None, size: int = 128
    ) -> Iterator[Tensor]:
        """`images`, a few at a time."""
        return (to_tensor(chunk, device) for chunk in self.chunks(rows, size))


def is_cached(run: Path) -> bool:
    return (run / INDEX_FILE).is_file() and (run / PIXELS_FILE).is_file()


def check_both_answers(names: Sequence[str], cells: Floats, what: str) -> None:
    """Each named column needs a 1 and a 0. `what` has a place for "has" or "lacks"."""
    for name, column in zip(names, cells.T, strict=True):
        for value, verb in ((1, "has"), (0, "lacks")):
            if not np.any(column == value):
                raise InvalidData(
                    f"No readable training {what.format(verb)} {name!r}, so it can't be learned."
                    " Add some, or leave it out."
                )
