"""Which values are black and white, where an image has no window to say so.

A declared depth is often wrong, so it counts only where the pixels fit it. See docs/images.md.
"""

import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Range = tuple[float, float]
Rule = Literal["bits-used", "declared-bits"]
"""By the first, which stored bundles have, a slightly dimmer exposure can lose a bit of range."""
NEWEST_RULE: Rule = "declared-bits"

SAMPLE_SIDE = 1024
"""A range is judged on at most this many pixels a side."""

_STRIP_PIXELS = 2**20
_TAIL = 0.002  # of the pixels, at each end, may be strays
_LEAST_LEVELS = 16  # with fewer, as in a mask, no value is a stray
_LONE_GAP = 0.1  # of the extent: a single value this far out is a marker or padding
_STRAY_GAP = 0.02  # of the extent: strays begin after a gap this wide
_OVERSHOOT = 1.03  # lossy compression and rounding reach this far beyond a range


def strips(height: int, width: int) -> Iterator[slice]:
    """An image's rows, a few at a time, so that work on it needs little memory."""
    rows = max(1, _STRIP_PIXELS // width)
    return (slice(top, min(top + rows, height)) for top in range(0, height, rows))


def sample_of(values: NDArray[Any]) -> NDArray[Any]:
    """An even grid of an image's pixels."""
    rows, columns = (math.ceil(side / SAMPLE_SIDE) for side in values.shape[:2])
    return values[::rows, ::columns]


def _top(levels: NDArray[np.float64], counts: NDArray[np.intp]) -> float:
    """The highest of the ascending levels that is no stray, marker or padding."""
    for _ in range(2):  # a marker may come with padding
        if len(levels) <= _LEAST_LEVELS:
            return float(levels[-1])
        low, high = np.quantile(
            levels[:-1], [_TAIL, 1 - _TAIL], weights=counts[:-1], method="inverted_cdf"
        )
        if levels[-1] - high > _LONE_GAP * (high - low) and levels[-1] - levels[-2] > 1:
            levels, counts = levels[:-1], counts[:-1]
    low, high = np.quantile(levels, [_TAIL, 1 - _TAIL], weights=counts, method="inverted_cdf")
    tail = levels[levels >= high]
    gaps = np.flatnonzero(np.diff(tail) > _STRAY_GAP * (high - low))
    return float(tail[gaps[0]] if len(gaps) and high > low else tail[-1])


def picture_levels(sample: NDArray[Any]) -> NDArray[np.float64]:
    """The distinct values of the picture itself, ascending."""
    levels, counts = np.unique(sample[np.isfinite(sample)], return_counts=True)
    if not len(levels):
        return np.zeros(1)
    levels = levels.astype(np.float64)
    # Twice, because strays at one end make the other's extent look wider than it is.
    for _ in range(2):
        kept = (-_top(-levels[::-1], counts[::-1]) <= levels) & (levels <= _top(levels, counts))
        levels, counts = levels[kept], counts[kept]
        if kept.all():
            break
    return levels


def bits_for(highest: float) -> int:
    """The fewest bits, from 8 up, that hold the value."""
    return max(8, math.ceil(math.log2(max(1, (highest + 1) / _OVERSHOOT))))


def _widened_bits(levels: NDArray[np.float64]) -> int | None:
    """If the levels are those of an 8-bit picture that was multiplied up: to how many bits."""
    if not 2 * _LEAST_LEVELS <= len(levels) <= 260:
        return None
    gaps = np.diff(levels)
    bits = round(math.log2(256 * np.median(gaps)))
    step = 2 ** (bits - 8)
    even = np.abs(gaps - step) <= max(1, step / 200) * (step > 2)
    if 8 < bits <= 16 and even.mean() > 0.7 and levels[-1] - levels[0] <= 2**bits * _OVERSHOOT:
        return bits
    return None


def _whole_range(levels: NDArray[np.float64], rule: Rule, declared: int) -> Range:
    low, high = levels[0], levels[-1]
    bits = bits_for(high) if low >= 0 else bits_for(2 * max(-low - 1, high))
    if widened := _widened_bits(levels):  # even a dark or a flat picture then shows its range
        size = 2**widened
        for start in (low // size * size, -size // 2):
            if start <= low and high < start + size * _OVERSHOOT:
                return start, start + size - 1
        return low, low + size - 1
    is_narrow = bits > 8 and 0 < high - low < 2**bits / 4  # a band, far from zero
    if rule == "declared-bits" and 8 < bits <= declared < 16:  # 16 is only the container's size
        bits = declared
    elif is_narrow:
        return low, high
    elif rule == "declared-bits" and bits < 16:
        bits += bits % 2  # sensors have 10, 12, 14 or 16
    first = 0 if low >= 0 else -(2 ** (bits - 1))
    return first, first + 2**bits - 1


def range_of(levels: NDArray[np.float64], rule: Rule, declared: int = 0) -> Range:
    """Black and white, for a picture with those `picture_levels` and that declared depth."""
    low, high = levels[0], levels[-1]
    if low >= 1 - _OVERSHOOT and high <= _OVERSHOOT and not np.isin(levels, (0, 1)).all():
        return 0, 1
    if np.array_equal(levels, np.rint(levels)):
        return _whole_range(levels, rule, declared)
    return low, high


def to_bytes(unit: NDArray[np.floating]) -> NDArray[np.uint8]:
    """0..1 to 0..255."""
    return (np.clip(unit, 0, 1) * 255 + 0.5).astype(np.uint8)


def stretched(values: NDArray[Any], ends: Range) -> NDArray[np.uint8]:
    """From black to white between those ends. NaN is black."""
    low, high = map(float, ends)
    span = (high - low) or 1
    with np.errstate(over="ignore", invalid="ignore"):
        return to_bytes(np.nan_to_num((values.astype(np.float64) - low) / span))


def scale(values: NDArray[Any], rule: Rule, declared: int = 0) -> NDArray[np.uint8]:
    """An image of any depth, (height, width) or (height, width, colours), in 8 bits."""
    if values.dtype == np.uint8:
        return values
    ends = range_of(picture_levels(sample_of(values)), rule, declared)
    result = np.empty(values.shape, np.uint8)
    for rows in strips(*values.shape[:2]):
        result[rows] = stretched(values[rows], ends)
    return result


def opacity(alpha: NDArray[Any]) -> NDArray[np.uint8]:
    """An alpha channel in 8 bits. Its highest value is opaque if that is a depth's, as 4095 is."""
    if alpha.dtype == np.uint8:
        return np.ascontiguousarray(alpha)
    top = float(alpha.max())
    if alpha.dtype.kind not in "iu":
        top = 1 if top <= 1 else 255
    elif top not in (1, 255, 1023, 4095, 16383):
        top = 65535
    ends = (0, top)
    return np.concatenate([stretched(alpha[rows], ends) for rows in strips(*alpha.shape)])
