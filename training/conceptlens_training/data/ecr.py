"""Draws the Elementary Concept Reasoning data set of the iCSN paper: one shape on grey."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw

from conceptlens.labels.writing import label_cell
from conceptlens.util.files import filling_folder, write_csv
from conceptlens.util.progress import Progress

Variant = Literal["plain", "half-circle", "nospot", "spot"]

_SIDE, _CENTRE, _GREY = 64, 32, (128, 128, 128)
_COLOURS = {  # with the half-width of the jitter
    "blue": ((0, 192, 255), 35),
    "red": ((255, 0, 0), 70),
    "yellow": ((255, 255, 0), 50),
    "green": ((0, 255, 0), 80),
}
_SHAPES = ("square", "circle", "triangle", "pentagon")
_SIZES = {"large": 38, "small": 22}
_EXAMPLES = 100  # half-circles to teach with


@dataclass(frozen=True)
class Thing:
    colour: str
    shape: str
    size: str
    spot: str

    def labels(self) -> str:
        """The paper has no labels. These let a head be trained."""
        rules = {
            "warm": self.colour in ("red", "yellow"),
            "large_polygon": self.size == "large" and "circle" not in self.shape,
            "blue_or_triangle": self.colour == "blue" or self.shape == "triangle",
        }
        return label_cell(rules)


def draw(thing: Thing, random: np.random.Generator) -> Image.Image:
    base, jitter = _COLOURS[thing.colour]
    fill = tuple((base + random.integers(-jitter, jitter, 3)).clip(0, 255).tolist())
    image, length = Image.new("RGB", (_SIDE, _SIDE), _GREY), _SIZES[thing.size]
    pen = ImageDraw.Draw(image)
    box = (_CENTRE - length // 2,) * 2 + (_CENTRE + length // 2,) * 2
    if thing.shape == "square":
        pen.rectangle(box, fill)
    elif thing.shape == "circle":
        pen.ellipse(box, fill)
    elif thing.shape == "half-circle":
        pen.pieslice(box, 90, 270, fill)
    else:
        corners, drop = (3, 3.2) if thing.shape == "triangle" else (5, 0)
        angles = np.arange(corners) * 2 * np.pi / corners
        x, y = _CENTRE + 0.6 * length * np.array([np.sin(angles), -np.cos(angles)])
        pen.polygon(list(zip(x.round().tolist(), (y + drop).round().tolist(), strict=True)), fill)
    if thing.spot == "yes":
        pen.rectangle((30, 30, 34, 34), "white")
    return image


def write_ecr(
    out: Path, variant: Variant, seed: int, pairs: int, singles: int, progress: Progress
) -> None:
    """`pairs` is for training, with a twentieth as many for validation and for test."""
    random, spots = np.random.default_rng(seed), ["no", "yes"][: 1 + ("spot" in variant)]
    shapes = [*_SHAPES, *["half-circle"] * (variant == "half-circle")]
    things = [Thing(*each) for each in itertools.product(_COLOURS, shapes, _SIZES, spots)]
    concepts = ["colour", "shape", "size", *["spot"] * (variant == "spot")]
    pair_counts = {"train": pairs, "val": pairs // 20 + 1, "test": pairs // 20 + 1}
    if variant == "half-circle":  # its pairs would be the plain set's
        pair_counts = {}
    total, numbers = 2 * sum(pair_counts.values()) + 3 * singles, itertools.count()

    def any_thing() -> Thing:
        return things[random.integers(len(things))]

    with filling_folder(out) as folder:

        def saved(thing: Thing) -> str:
            number = next(numbers)
            draw(thing, random).save(folder / f"images/{number:05}.png", compress_level=1)
            progress(number + 1, total)
            return f"images/{number:05}.png"

        def pair_rows() -> Iterator[list[str]]:
            for split in (split for split, count in pair_counts.items() for _ in range(count)):
                first, second, shared = any_thing(), any_thing(), list[str]()
                while not 0 < len(shared) < len(concepts):
                    second = any_thing()
                    shared = [c for c in concepts if getattr(first, c) == getattr(second, c)]
                yield [saved(first), saved(second), "|".join(shared), split]

        def single_rows() -> Iterator[list[str]]:
            for split in ["train"] * singles + ["val"] * singles + ["test"] * singles:
                thing = any_thing()
                yield [
                    saved(thing),
                    *list(vars(thing).values())[: 2 + len(spots)],
                    thing.labels(),
                    split,
                ]

        (folder / "images").mkdir()
        if pair_counts:
            write_csv(folder / "pairs.csv", ["file_a", "file_b", "shared", "split"], pair_rows())
        factors = ["colour", "shape", "size", "spot"][: 2 + len(spots)]
        write_csv(folder / "labels.csv", ["file", *factors, "label", "split"], single_rows())
        if variant == "half-circle":
            (folder / "examples").mkdir()
            for number in range(_EXAMPLES):
                example = draw(replace(any_thing(), shape="half-circle"), random)
                example.save(folder / f"examples/{number:03}.png")
