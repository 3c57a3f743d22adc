"""A run's images, read once into a file that is mapped rather than loaded."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from conceptlens.datasets import Columns, Dataset
from conceptlens.datasets.loading import ImageStream
from conceptlens.datasets.table import further_columns
from conceptlens.datasets.writing import label_cell
from conceptlens.errors import InvalidData
from conceptlens.files import as_cell, replacing, write_csv
from conceptlens.images import Pixels, Preprocessing
from conceptlens.progress import Progress

from .config import TrainConfig
from .splitting import ADDED, with_splits

Rows = NDArray[np.intp]
Pairs = tuple[Rows, NDArray[np.float32]]
"""The two rows of each pair; and for each concept whether it shares that: 1, 0 or NaN."""

_PIXELS, _INDEX = "cache/pixels.u8", "cache/index.npz"
_COLOUR_SAMPLE = 200


def from_pixels(pixels: Tensor) -> Tensor:
    """From the reader's layout and bytes to (images, channels, height, width) in 0..1."""
    return pixels.float().permute(0, 3, 1, 2) / 255


def to_tensor(pixels: Pixels, device: torch.device | None = None) -> Tensor:
    return from_pixels(torch.tensor(pixels, device=device))


def to_pixels(images: Tensor) -> Pixels:
    return (images.clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1).cpu().contiguous().numpy()


def _no_pairs(dataset: Dataset) -> Pairs:
    return np.zeros((0, 2), np.intp), np.zeros((0, 0), np.float32)


def _no_measurements(dataset: Dataset) -> NDArray[np.float32]:
    return np.zeros((len(dataset.files), 0), np.float32)


def _some(rows: Rows, most: int | None) -> Rows:
    return rows if most is None else np.sort(np.random.default_rng(0).permutation(rows)[:most])


@dataclass(frozen=True)
class Source:
    """What a kind of model makes of DATA."""

    dataset: Dataset
    concepts: Sequence[str] = ()
    """Those that the data names."""
    pairs: Callable[[Dataset], Pairs] = _no_pairs
    """Given the readable images with their splits."""
    identity: bytes = b""
    """Whatever, beyond the data set, a resumed run must find unchanged."""
    taught: Sequence[tuple[Path, int, int]] = ()
    """Images that feedback puts into a concept's slot."""
    measured: Callable[[Dataset], NDArray[np.float32]] = _no_measurements

    def fingerprint(self) -> str:
        """The same wherever the data is moved."""
        dataset = self.dataset
        names = [(file.name, file.stat().st_size if file.exists() else 0) for file in dataset.files]
        text = json.dumps([names, dataset.labels, dataset.groups, dataset.splits])
        content = text.encode() + dataset.targets.tobytes() + self.identity
        return hashlib.sha256(content).hexdigest()[:16]


@dataclass(frozen=True)
class Cache:
    pixels: Pixels
    targets: NDArray[np.float32]
    groups: Rows
    splits: NDArray[np.str_]
    pairs: Rows
    shared: NDArray[np.float32]
    taught: Rows
    """(row, concept, slot) for each image that feedback puts into a slot."""
    added: NDArray[np.bool_]
    """The images that came with feedback."""
    measured: NDArray[np.float32]
    """(images, measured concepts), with NaN for unknown."""

    @classmethod
    def open(cls, run: Path, recipe: Preprocessing) -> "Cache":
        if not is_cached(run):
            raise InvalidData(f"{run} has lost its image cache. The train command rebuilds it.")
        with np.load(run / _INDEX) as index:
            shape = (len(index["groups"]), recipe.size, recipe.size, recipe.channels)
            pixels = np.memmap(run / _PIXELS, np.uint8, "r", shape=shape)
            return cls(pixels, **index)

    def rows(self, split: str, most: int | None = None) -> Rows:
        """The split's rows; with `most`, a fixed random choice of them."""
        return _some(np.flatnonzero(self.splits == split), most)

    def labelled(self, split: str, most: int | None = None) -> Rows:
        known = np.isfinite(self.targets).any(1)
        return _some(np.flatnonzero((self.splits == split) & known), most)

    def pairs_of(self, split: str) -> Rows:
        """A pair is in the more held-out of its images' splits."""
        rank = (self.splits == "val") + 2 * (self.splits == "test")
        return np.flatnonzero(rank[self.pairs].max(1) == ("train", "val", "test").index(split))

    def paired(self, pairs: Rows) -> Rows:
        """The rows of the pairs' first images, then those of their second ones."""
        return self.pairs[pairs].T.reshape(-1)

    def chunks(self, rows: Rows, size: int = 128) -> Iterator[Pixels]:
        return (self.pixels[rows[start : start + size]] for start in range(0, len(rows), size))


def is_cached(run: Path) -> bool:
    return (run / _INDEX).is_file() and (run / _PIXELS).is_file()


def choose_recipe(dataset: Dataset, config: TrainConfig) -> Preprocessing:
    """Grey, unless more than one in twenty of a sample of the images has colour."""
    coloured = config.colour == "rgb"
    if config.colour == "auto":
        rows = np.unique(np.linspace(0, len(dataset.files) - 1, _COLOUR_SAMPLE).astype(np.intp))
        stream = ImageStream(dataset.select(rows), Preprocessing(size=64, channels=3))
        has_colour = [
            (np.ptp(each, axis=2) > 8).mean() > 0.01 for chunk in stream for each in chunk
        ]
        coloured = bool(np.mean(has_colour) > 0.05)
    return Preprocessing(size=config.image_size, channels=3 if coloured else 1)


def build_cache(
    run: Path, source: Source, recipe: Preprocessing, config: TrainConfig, progress: Progress
) -> Dataset:
    """Also writes split.csv and skipped.csv. Returns the readable images, with their splits."""
    stream = ImageStream(source.dataset, recipe, progress)
    with replacing(run / _PIXELS) as temporary, temporary.open("wb") as file:
        for chunk in stream:
            config.refuse_flips_for(stream.modalities)
            file.write(np.stack(chunk).tobytes())
        readable = stream.readable()
        dataset = with_splits(readable, config.split)
    row = {os.path.abspath(file): index for index, file in enumerate(dataset.files)}
    taught = np.array([(row[os.path.abspath(f)], *to) for f, *to in source.taught], np.intp)
    for index, _, _ in taught:  # what is trained on can't be held out
        dataset.splits[index] = "train"

    _write_split(run / "split.csv", dataset, config.columns)
    (run / "skipped.csv").unlink(missing_ok=True)
    if stream.skipped:
        reasons = ([str(each.file.absolute()), as_cell(each.reason)] for each in stream.skipped)
        write_csv(run / "skipped.csv", ["file", "reason"], reasons)
    pairs, shared = source.pairs(dataset)
    with replacing(run / _INDEX) as temporary, temporary.open("wb") as file:
        np.savez(
            file,
            targets=dataset.targets,
            groups=dataset.group_numbers(),
            splits=np.array(dataset.splits),
            pairs=pairs,
            shared=shared,
            measured=source.measured(dataset),
            taught=taught.reshape(-1, 3),
            added=np.char.startswith(readable.splits, ADDED),
        )
    return dataset


def _label_names(labels: Sequence[str], targets: NDArray[np.float32]) -> str:
    holds = dict(zip(labels, targets == 1, strict=True))
    return "" if np.isnan(targets).all() else as_cell(label_cell(holds))


def _write_split(path: Path, dataset: Dataset, chosen: Columns) -> None:
    """A label table that `evaluate` and `calibrate` read. Groups are numbers, not patient ids."""
    header, further = dataset.labels, further_columns(dataset, chosen)
    cells = [["" if np.isnan(y) else str(int(y)) for y in row] for row in dataset.targets]
    if header and (dataset.exhaustive or dataset.task == "exclusive"):
        # Beside a column of names, no further column can be taken for a label.
        header, cells = ["label"], [[_label_names(dataset.labels, row)] for row in dataset.targets]
    for name in further:
        for row, cell in zip(cells, dataset.columns[name], strict=True):
            row.append(as_cell(cell))
    rows = zip(dataset.files, dataset.group_numbers(), dataset.splits, cells, strict=True)
    write_csv(
        path,
        ["file", "group", "split", *map(as_cell, header + further)],
        ([str(file.absolute()), str(group), split, *row] for file, group, split, row in rows),
    )
