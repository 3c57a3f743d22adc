"""Image regions that shouldn't decide a label, and their replacement by another image's.

Training replaces them at random so that the model can't lean on them; export replaces them to
measure how far it still does.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlens.util.arrays import Floats

Region = Literal["background", "border", "corners"]

_BORDER = 1 / 8  # of the side
_CORNER = 1 / 4
_WORKING_SIZE = 32  # backgrounds are found at this size

# What makes a ground plain.
_MOST_SPREAD = 0.25  # of its hue, as a share of its distance from the object's
_LEAST_OF_THE_RIM = 0.7
_MOST_GROUND = 0.85  # of an image; around a smaller object, its own pale parts are taken for ground
_LEAST_PLAIN = 0.7  # of the images
_LEAST_VARIATION = 0.01  # of its colour, between images


def _edge_distance(size: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's and each column's distance from the nearer edge, as a share of the side."""
    position = (torch.arange(size, device=like.device) + 0.5) / size
    distance = torch.minimum(position, 1 - position)
    return distance.view(1, 1, -1, 1), distance.view(1, 1, 1, -1)


def _weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    total = weights.sum((2, 3), keepdim=True) + 1e-6
    return (values * weights).sum((2, 3), keepdim=True) / total


def _background(images: Tensor) -> Tensor:
    """Two-means on hue, started from the rim and the centre: one object on a plain ground.

    Brightness is left out for colour images, so that the object's shadow counts as ground.
    """
    small = F.adaptive_avg_pool2d(images, _WORKING_SIZE).contiguous()
    colour = small / (small.sum(1, keepdim=True) + 0.3) if small.shape[1] == 3 else small
    if small.shape[1] == 3:
        colour = colour - colour.mean(1, keepdim=True)
    depth = torch.minimum(*_edge_distance(_WORKING_SIZE, images))
    ground = (depth < 0.06).float()
    figure = (depth > 0.35).float()
    for _ in range(3):
        to_ground = (colour - _weighted_mean(colour, ground)).square().sum(1, keepdim=True)
        to_figure = (colour - _weighted_mean(colour, figure)).square().sum(1, keepdim=True)
        figure = (to_figure < 2.5 * to_ground).float()  # doubtful pixels stay with the object
        ground = 1 - figure
    # A lesion can have the ground's hue: whatever has the object on all four sides is object.
    enclosed = torch.ones_like(figure, dtype=torch.bool)
    for axis in (2, 3):
        before = figure.cumsum(axis)
        enclosed &= (before > 0) & (figure.sum(axis, keepdim=True) - before + figure > 0)
    ground = (~enclosed).float()
    return F.interpolate(ground, images.shape[2:], mode="bilinear").square()


def region_mask(images: Tensor, region: Region) -> Tensor:
    """1 inside the region and 0 outside, shaped (images, 1, height, width)."""
    if region == "background":
        return _background(images)
    rows, columns = _edge_distance(images.shape[2], images)
    if region == "border":
        inside = torch.minimum(rows, columns) < _BORDER
    else:
        inside = torch.maximum(rows, columns) < _CORNER
    return inside.float().expand(len(images), -1, -1, -1)


def replace_region(images: Tensor, donors: Tensor, region: Region) -> Tensor:
    """The images with that region taken from the donors."""
    mask = region_mask(images, region)
    if region == "background":
        # The donor's own object is painted over with its mean ground, or it would come along.
        ground = region_mask(donors, region)
        donors = torch.lerp(_weighted_mean(donors, ground).expand_as(donors), donors, ground)
    return torch.lerp(images, donors, mask)


def partners(labels: Floats) -> Iterator[tuple[int, int]]:
    """Each row of labels with a random row that differs from it, if there is one."""
    random = np.random.default_rng(0)
    for row, own in enumerate(labels):
        others = np.flatnonzero((labels != own).any(1))
        if len(others):
            yield row, int(random.choice(others))


def has_plain_ground(images: Tensor) -> bool:
    """Return whether most of these images show one coloured object on a ground that may mislead.

    Such a ground fills the rim, has one hue that differs from the object's, and isn't the same in
    every image. Grey images have no hue, and what is dark in them is often anatomy.
    """
    if images.shape[1] != 3:
        return False
    ground = _background(images)
    hue = images / (images.sum(1, keepdim=True) + 0.3)
    hue = F.avg_pool2d(hue - hue.mean(1, keepdim=True), 3, stride=1, padding=1)
    usual, of_the_object = _weighted_mean(hue, ground), _weighted_mean(hue, 1 - ground)
    spread = _weighted_mean((hue - usual).square().sum(1, keepdim=True), ground).sqrt().flatten()
    contrast = (of_the_object - usual).flatten(1).norm(dim=1)
    in_the_rim = _weighted_mean(ground, region_mask(images, "border")).flatten()
    is_plain = (spread < _MOST_SPREAD * contrast) & (in_the_rim > _LEAST_OF_THE_RIM)
    is_plain &= ground.mean((1, 2, 3)) < _MOST_GROUND
    varies = _weighted_mean(images, ground).flatten(1).std(0).max() > _LEAST_VARIATION
    return bool(is_plain.float().mean() > _LEAST_PLAIN and varies)
