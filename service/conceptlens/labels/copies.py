"""Finds images that are copies of each other, even if one was resized or compressed again."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..images import Pixels
from ..util.arrays import Indexes

_SIDE, _COLOUR_SIDE = 16, 4
_NEAR = 0.03  # of a thumbnail's contrast, as a root mean square difference
_GAP = 2.5  # times that: with any other image so close, being near shows nothing
_NEIGHBOURS = 9
_DIRECTIONS = 10
_AT_ONCE = 4096


def _block_means(images: Pixels, side: int) -> Pixels:
    """Reduce a batch to that side. The last few rows and columns are dropped if they don't fit."""
    count, size, _, channels = images.shape
    step = size // side
    bands = images[:, : side * step].reshape(count, side, step, -1).sum(2, dtype=np.uint16)
    columns = bands.reshape(count, side, size, channels)[:, :, : side * step]
    sums = sum(columns[:, :, offset::step].astype(np.uint32) for offset in range(step))
    return np.asarray((sums + step**2 // 2) // step**2, np.uint8)


def thumbnails(images: Pixels) -> Pixels:
    """Return a row for each image of a batch: its brightness, and more coarsely its colour.

    Compression keeps colours far less well than brightness.
    """
    count, small = len(images), _block_means(images, _SIDE)
    if small.shape[3] == 1:
        return small.reshape(count, -1)
    column = Image.fromarray(small.reshape(-1, _SIDE, 3)).convert("YCbCr")
    small = np.asarray(column).reshape(small.shape)
    colours = _block_means(small[..., 1:], _COLOUR_SIDE)
    return np.hstack([small[..., 0].reshape(count, -1), colours.reshape(count, -1)])


def linked(count: int, first: Indexes, second: Indexes) -> Indexes:
    """Number the sets that those pairs join, in the order of their first members."""
    from scipy.sparse import coo_array  # slow to import
    from scipy.sparse.csgraph import connected_components

    pairs = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(pairs, directed=False)[1].astype(np.intp)


def _contrast(small: Pixels) -> NDArray[np.float32]:
    """The length of each thumbnail's deviation from its mean brightness."""
    return small[:, : _SIDE**2].std(1, dtype=np.float32) * _SIDE


def _near_pairs(small: Pixels) -> tuple[Indexes, Indexes]:
    """A tree over the main directions proposes neighbours, and whole thumbnails confirm them."""
    from scipy.spatial import KDTree  # slow to import

    sample = small[:: 1 + len(small) // 256].astype(np.float32)
    centred = sample - sample.mean(0)
    directions = centred.T @ np.linalg.eigh(centred @ centred.T)[1][:, -_DIRECTIONS:]
    directions = np.linalg.qr(directions)[0]
    starts = range(0, len(small), _AT_ONCE)
    points = np.vstack([small[at : at + _AT_ONCE].astype(np.float32) @ directions for at in starts])
    tree, usual = (
        KDTree(points),
        _NEAR * float(np.median(_contrast(small[:: 1 + len(small) // 256]))),
    )
    nearest = tree.query(points, k=[2], distance_upper_bound=usual)[1][:, 0]
    rows = np.flatnonzero(nearest < len(small))
    first, second = [], []
    for some in np.array_split(rows, 1 + len(rows) // 256):
        others = tree.query(points[some], k=_NEIGHBOURS, distance_upper_bound=_GAP * usual)[1]
        is_found = others < len(small)
        gaps = np.full(others.shape, np.inf, np.float32)
        differences = (
            small[others[is_found]].astype(np.float32) - small[some[is_found.nonzero()[0]]]
        )
        gaps[is_found] = np.sqrt(np.einsum("ij,ij->i", differences, differences))
        limit = _NEAR * _contrast(small[some])[:, None] if len(some) else 0
        is_near = gaps <= limit
        stands_apart = (is_near | (gaps > _GAP * limit)).all(1) & ~is_near.all(1)
        which, place = np.nonzero(is_near & np.reshape(stands_apart, (-1, 1)))
        first.append(some[which])
        second.append(others[which, place])
    return np.concatenate(first), np.concatenate(second)


def copy_numbers(small: Pixels) -> Indexes:
    """Give each of those `thumbnails` a number, which is the same for copies of one picture."""
    numbers: dict[bytes, int] = {}
    exact = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in small], np.intp)
    if len(numbers) < 2:
        return exact
    distinct = (
        small if len(numbers) == len(small) else small[np.unique(exact, return_index=True)[1]]
    )
    return linked(len(distinct), *_near_pairs(distinct))[exact]
