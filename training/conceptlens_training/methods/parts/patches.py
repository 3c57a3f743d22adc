"""What the codebook is trained on: each view's patches as short unit vectors."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ...data.cache import Cache, Rows
from ...data.shortcuts import Region, region_mask
from .features import Views
from .model import Projection

_PARTLY = 0.3  # of a cell, for it to count as lying in a region; or a rim would show the ground


def scratch_array(folder: Path, shape: tuple[int, ...]) -> NDArray[np.float16]:
    """Mapped from a file in that folder, which is gone when the array is."""
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.memmap(file, np.float16, "w+", shape=shape)


@torch.no_grad()
def project(features: Views, projection: Projection, folder: Path, spare: int = 0) -> Views:
    """The same views, embedded. `spare` entries at the end are left for the caller to fill."""
    count, rows, columns, _ = features.array.shape
    array = scratch_array(folder, (count + spare, rows, columns, projection.matrix.shape[1]))
    device = projection.matrix.device
    for start in range(0, count, 64):
        end = min(start + 64, count)
        chunk = torch.tensor(features.array[start:end], device=device).float()
        array[start:end] = projection(chunk).half().cpu().numpy()
    return Views(array, features.entries)


def shortcut_cells(cache: Cache, rows: Rows, regions: Sequence[Region], grid: int) -> Tensor:
    """(the cache's images, grid, grid): for those rows, the cells that shouldn't decide."""
    cells = torch.zeros(len(cache.splits), grid, grid, dtype=torch.bool)
    for region in regions:
        for start in range(0, len(rows), 64):
            chosen = rows[start : start + 64]
            mask = region_mask(cache.images(chosen), region)
            cells[chosen] |= F.adaptive_avg_pool2d(mask, grid)[:, 0] > _PARTLY
    return cells
