"""The cells of each image that shouldn't decide its label."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ...data.cache import Cache, Rows
from ...data.shortcuts import Region, region_mask

_PARTLY = 0.3  # of a cell, for it to count as lying in a region; or a rim would show the ground
_SAMPLES = 8  # along a cell's side
_ANOTHER_HUE = 0.09  # a distance in chromaticity, such as from green to brown
_STANDS_OUT = 0.6  # a cell's hue strays this much further than that of its image's median cell


def shortcut_cells(cache: Cache, rows: Rows, regions: Sequence[Region], grid: int) -> Tensor:
    """(the cache's images, grid, grid): for those rows, the cells that shouldn't decide."""
    cells = torch.zeros(len(cache.splits), grid, grid, dtype=torch.bool)
    for region in regions:
        for start in range(0, len(rows), 64):
            chosen = rows[start : start + 64]
            mask = region_mask(cache.images(chosen), region)
            cells[chosen] |= F.adaptive_avg_pool2d(mask, grid)[:, 0] > _PARTLY
    return cells


def _hue_distances(images: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Return how far each place's hue is from its object's usual one, and where the ground is.

    Hues are compared, not brightness, so that neither a shadow nor a highlight stands out.
    """
    small = F.adaptive_avg_pool2d(images, side)
    hue = small / (small.sum(1, keepdim=True) + 0.1)
    hue = hue - hue.mean(1, keepdim=True)
    ground = F.adaptive_avg_pool2d(region_mask(images, "background"), side)
    is_inside = F.max_pool2d(ground, _SAMPLES + 1, stride=1, padding=_SAMPLES // 2) < 0.1
    usual = hue.where(is_inside, torch.nan).flatten(2).nanmedian(2).values[:, :, None, None]
    return (hue - usual).norm(dim=1).where(is_inside[:, 0], 0), ground


def lesion_share(images: Tensor) -> Tensor:
    """Return for each image the share of its object that has a clearly different hue."""
    distance, _ = _hue_distances(images, images.shape[2] // 2)
    return (distance > _ANOTHER_HUE).sum((1, 2)) / (distance > 0).sum((1, 2)).clamp(min=1)


def _plainness(images: Tensor, grid: int) -> Tensor:
    distance, ground = _hue_distances(images, _SAMPLES * grid)
    distance = F.max_pool2d(distance, _SAMPLES)
    typical = distance.where(distance > 0, torch.nan).flatten(1).nanmedian(1).values
    plain = (1 - (distance / typical[:, None, None] - 1) / _STANDS_OUT).nan_to_num(1).clamp(0, 1)
    return plain + (F.max_pool2d(ground, _SAMPLES)[:, 0] > 0.1)


def plain_cells(cache: Cache, rows: Rows, grid: int) -> Tensor:
    """(the cache's images, grid, grid): for those rows, how plain each cell is, from 0 to 2.

    A cell is plain if all of it has the usual hue of its own image's object. Such a cell can tell
    the labels apart only by how the object was grown, lit or photographed. One that holds any
    ground gets 1 more, for it shows the outline.
    """
    cells = torch.ones(len(cache.splits), grid, grid)
    for start in range(0, len(rows), 64):
        chosen = rows[start : start + 64]
        cells[chosen] = _plainness(cache.images(chosen), grid)
    return cells
