"""A run's images, read once into a file that is mapped rather than loaded."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from conceptlens.datasets import Dataset
from conceptlens.datasets.loading import ImageStream, Progress
from conceptlens.errors import InvalidData
from conceptlens.files import as_cell, replacing, write_atomically
from conceptlens.images import Pixels, Preprocessing

from .config import TrainConfig
from .splitting import with_splits

Rows = NDArray[np.intp]

_PIXELS, _INDEX = "cache/pixels.u8", "cache/index.npz"
_COLOUR_SAMPLE = 200


def to_tensor(pixels: Pixels, device: torch.device | None = None) -> Tensor:
    """(images, channels, height, width) in 0..1."""
    return torch.tensor(pixels, device=device).permute(0, 3, 1, 2) / 255


def to_pixels(images: Tensor) -> Pixels:
    return (images.clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1).cpu().contiguous().numpy()


@dataclass(frozen=True)
class Cache:
    pixels: Pixels
    targets: NDArray[np.float32]
    groups: Rows
    splits: NDArray[np.str_]

    @classmethod
    def open(cls, run: Path, recipe: Preprocessing) -> "Cache":
        if not is_cached(run):
            raise InvalidData(f"{run} has lost its image cache. The train command rebuilds it.")
        with np.load(run / _INDEX) as index:
            shape = (len(index["groups"]), recipe.size, recipe.size, recipe.channels)
            pixels = np.memmap(run / _PIXELS, np.uint8, "r", shape=shape)
            return cls(pixels, index["targets"], index["groups"], index["splits"])

    def rows(self, split: str, most: int | None = None) -> Rows:
        """The split's rows; with `most`, a fixed random choice of them."""
        rows = np.flatnonzero(self.splits == split)
        return rows if most is None else np.sort(np.random.default_rng(0).permutation(rows)[:most])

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
    run: Path, dataset: Dataset, recipe: Preprocessing, config: TrainConfig, progress: Progress
) -> Dataset:
    """Also writes split.csv and skipped.csv. Returns the readable images, with their splits."""
    stream = ImageStream(dataset, recipe, progress)
    with replacing(run / _PIXELS) as temporary, temporary.open("wb") as file:
        for chunk in stream:
            config.refuse_flips_for(stream.modalities)
            file.write(np.stack(chunk).tobytes())
        dataset = with_splits(stream.readable(), config.split)
        _check_labels(dataset)
    _write_split(run / "split.csv", dataset)
    if stream.skipped:
        reasons = ([str(each.file.absolute()), as_cell(each.reason)] for each in stream.skipped)
        _write_csv(run / "skipped.csv", ["file", "reason"], reasons)
    with replacing(run / _INDEX) as temporary, temporary.open("wb") as file:
        groups, splits = dataset.group_numbers(), np.array(dataset.splits)
        np.savez(file, targets=dataset.targets, groups=groups, splits=splits)
    return dataset


def _check_labels(dataset: Dataset) -> None:
    if len(dataset.labels) < (2 if dataset.task == "exclusive" else 1):
        raise InvalidData(f"Training needs two classes; the data has {dataset.labels or 'none'}.")
    train = dataset.targets[dataset.rows_of("train")]
    for label, column in zip(dataset.labels, train.T, strict=True):
        for value, kind in ((1, "has"), (0, "lacks")):
            if not (column == value).any():
                raise InvalidData(
                    f"No readable training image {kind} the label {label!r}, so it can't be"
                    " learned. Add such images, or leave the label out."
                )


def _write_split(path: Path, dataset: Dataset) -> None:
    """A label table that `evaluate` and `calibrate` read. Groups are numbers, not patient ids."""
    header = dataset.labels
    cells = [["" if np.isnan(y) else str(int(y)) for y in row] for row in dataset.targets]
    if dataset.task == "exclusive":
        header, cells = ["label"], [[as_cell(header[row.argmax()])] for row in dataset.targets]
    rows = zip(dataset.files, dataset.group_numbers(), dataset.splits, cells, strict=True)
    _write_csv(
        path,
        ["file", "group", "split", *map(as_cell, header)],
        ([str(file.absolute()), str(group), split, *row] for file, group, split, row in rows),
    )


def _write_csv(path: Path, header: list[str], rows: Iterable[list[str]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([header, *rows])
    write_atomically(path, text.getvalue().encode("utf-8-sig", errors="backslashreplace"))
