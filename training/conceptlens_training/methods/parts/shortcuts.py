"""The cells of each image that shouldn't decide its label."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ...data.cache import Cache, Rows
from ...data.shortcuts import Region, region_mask

_PARTLY = 0.3  # of a cell, for it to count as lying in a region; or a rim would show the ground


def shortcut_cells(cache: Cache, rows: Rows, regions: Sequence[Region], grid: int) -> Tensor:
    """(the cache's images, grid, grid): for those rows, the cells that shouldn't decide."""
    cells = torch.zeros(len(cache.splits), grid, grid, dtype=torch.bool)
    for region in regions:
        for start in range(0, len(rows), 64):
            chosen = rows[start : start + 64]
            mask = region_mask(cache.images(chosen), region)
            cells[chosen] |= F.adaptive_avg_pool2d(mask, grid)[:, 0] > _PARTLY
    return cells
