"""Scaling of pixel values that come with no window to say what is black and what is white."""

import numpy as np
from numpy.typing import NDArray


def integer_range(bits: int, signed: bool) -> tuple[int, int]:
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)


def used_range(lowest: float, highest: float) -> tuple[int, int]:
    """The range of the fewest of 8, 10, 12, 14... bits that hold the values."""
    bits = 8
    while True:
        low, high = integer_range(bits, signed=lowest < 0)
        if low <= lowest and highest <= high:
            return low, high
        bits += 2


def to_bytes(unit: NDArray[np.floating]) -> NDArray[np.uint8]:
    """0..1 to 0..255."""
    return (np.clip(unit, 0, 1) * 255 + 0.5).astype(np.uint8)


def scale(values: NDArray[np.number]) -> NDArray[np.uint8]:
    """Whole numbers by `used_range`; fractions in 0..1 as they are; others from least to most."""
    low: float
    high: float
    if values.dtype.kind == "f":
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 1)
        values = np.nan_to_num(values, nan=low, neginf=low, posinf=high)
        if low >= 0 and high <= 1:
            low, high = 0, 1
        elif np.array_equal(finite, np.rint(finite)):
            low, high = used_range(low, high)
    else:
        low, high = used_range(int(values.min()), int(values.max()))
    span = (high - low) or 1
    return to_bytes(values.astype(np.float32) * (1 / span) - low / span)
