"""Boxes around some findings, which show the training where a label's evidence should lie."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from conceptlens.images import Preprocessing, open_image
from conceptlens.labels import Dataset
from conceptlens.labels.boxes import as_seen, read_boxes

from ...data.cache import Cache, MethodArrays, TrainingData

_KEY = "label_boxes"


def with_boxes(
    data: TrainingData, table: Path, preprocessing: Preprocessing, encoding: str | None
) -> TrainingData:
    """The cache then gets rows of an image's row, a label's position, and the four edges."""
    boxes = read_boxes(table, data.dataset, encoding)

    def arrays(readable: Dataset) -> MethodArrays:
        rows = [
            (row, box.label, *as_seen(box.edges, open_image(box.file).framed(preprocessing)[1]))
            for row, box in boxes.by_row(readable)
        ]
        return {**data.arrays(readable), _KEY: np.array(rows, np.float64).reshape(-1, 6)}

    identity = repr([(box.file.name, box.label, box.edges) for box in boxes.boxes]).encode()
    return replace(
        data,
        dataset=data.dataset.noting(*boxes.notes),
        arrays=arrays,
        identity=data.identity + identity,
    )


def cells_in_box(edges: np.ndarray, grid: int) -> np.ndarray:
    """A cell is in a box if its centre is; and a small box has the cell at its own centre."""
    left, top, right, bottom = edges
    centres = (np.arange(grid) + 0.5) / grid
    in_rows = (top <= centres) & (centres <= bottom)
    in_columns = (left <= centres) & (centres <= right)
    in_rows[int((top + bottom) / 2 * grid)] = True
    in_columns[int((left + right) / 2 * grid)] = True
    return np.outer(in_rows, in_columns)


def boxed_cells(cache: Cache, grid: int) -> Tensor | None:
    """(the cache's images, labels, rows, columns): true in a box. None without boxes."""
    if _KEY not in cache.arrays:
        return None
    inside = np.zeros((*cache.targets.shape, grid, grid), bool)
    for box in cache.arrays[_KEY]:
        inside[int(box[0]), int(box[1])] |= cells_in_box(box[2:], grid)
    return torch.from_numpy(inside)
