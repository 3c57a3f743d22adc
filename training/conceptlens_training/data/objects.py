"""Draws objects whose factors are known, to test whether CLAP finds the true concepts.

The labels are overlapping rules on the three core factors, like those that the CLAP paper lays over
MPI3D. The style factors are in no rule. All factors are independent and uniform.
"""

import colorsys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from conceptlens.util.progress import Progress

from .writing import Example, write_examples

CORE = ("colour", "shape", "size")
STYLE = ("x", "y", "turn", "background")

_HUES = (0, 28, 55, 125, 180, 230)  # degrees: red, orange, yellow, green, cyan, blue
_CORNERS = (3, 4, 6, 48)  # triangle, square, hexagon, circle
_RADII = (8, 10, 12, 14)  # of the circle with the same area
_SIDE, _FINE = 64, 3  # drawn larger, then reduced, for smooth edges


def _labels(colour: int, shape: int, size: int) -> dict[str, bool]:
    warm, angular, large = colour <= 2, shape <= 1, size >= 2
    return {
        "warm_round_small": warm and not angular and not large,
        "cool_large": not warm and large,
        "triangle": shape == 0,
        "angular_or_large": angular or large,
        "warm_angular": warm and angular,
        "small_not_bluish": colour <= 3 and not large,
    }


def _example(random: np.random.Generator, split: str) -> Example:
    colour, shape, size = (int(random.integers(len(each))) for each in (_HUES, _CORNERS, _RADII))
    x, y = random.integers(24, 41, 2).tolist()
    turn, background = int(random.integers(-30, 31)), int(random.integers(30, 131))
    corners = _CORNERS[shape]
    reach = _RADII[size] * np.sqrt(2 * np.pi / corners / np.sin(2 * np.pi / corners))
    fill = tuple(round(255 * c) for c in colorsys.hsv_to_rgb(_HUES[colour] / 360, 0.85, 0.95))
    image = Image.new("RGB", (_SIDE * _FINE,) * 2, (background,) * 3)
    circle = (x * _FINE, y * _FINE, float(reach) * _FINE)
    ImageDraw.Draw(image).regular_polygon(circle, corners, turn, fill)
    factors = (colour, shape, size, x, y, turn, background)
    return image.reduce(_FINE), factors, _labels(colour, shape, size), split


def write_objects(out: Path, seed: int, images: int, progress: Progress) -> None:
    """`images` is for training, with a fifth as many for validation and for test."""
    random, held_out = np.random.default_rng(seed), images // 5 + 1
    splits = ["train"] * images + ["val"] * held_out + ["test"] * held_out
    examples = (_example(random, split) for split in splits)
    write_examples(out, CORE + STYLE, examples, len(splits), progress)
