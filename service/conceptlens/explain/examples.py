"""Finds the real images that show each concept best, and the place in each. Memory stays flat."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from ..arrays import Floats
from ..concepts import Concepts
from ..concepts.base import ExampleRanking
from .canvas import SPEAKS_FOR, to_image

MOST_EXAMPLES = 7


@dataclass(frozen=True, order=True)
class Example:
    score: float
    image: int
    """Its position among all that were offered."""
    value: float = field(compare=False)
    """The concept's, in that image."""
    cells: Floats | None = field(compare=False)
    """(rows, columns), highest where the image shows it. None if the model has no maps."""


class ExampleFinder:
    """Keeps the best image of each of the best groups, so that one leaf or patient shows once."""

    def __init__(self) -> None:
        self._best: dict[tuple[int, str], dict[int, Example]] = defaultdict(dict)

    def offer(
        self,
        concept: int,
        ranking: ExampleRanking,
        images: Sequence[int],
        groups: Iterable[int],
        values: Sequence[float],
        cells: Floats | None,
    ) -> None:
        """A batch of images for one concept. `cells` is (images, rows, columns)."""
        kept = self._best[concept, ranking.caption]
        for row, (score, group) in enumerate(zip(ranking.scores.tolist(), groups, strict=True)):
            if np.isnan(score) or (group in kept and kept[group].score >= score):
                continue
            own_cells = None if cells is None else ranking.sign * cells[row]
            kept[group] = Example(score, images[row], values[row], own_cells)
        best = heapq.nlargest(MOST_EXAMPLES, kept.items(), key=lambda item: item[1])
        self._best[concept, ranking.caption] = dict(best)

    def offer_batch(
        self,
        concepts: Concepts,
        images: Sequence[int],
        groups: Sequence[int],
        codes: Floats,
        cells: Floats | None,
    ) -> None:
        """A batch for every concept. `cells` is (images, concepts, rows, columns)."""
        values = [concepts.values(code) for code in codes]
        for index in range(len(concepts.ids)):
            own_values = [row[index] for row in values]
            own_cells = None if cells is None else cells[:, index]
            for ranking in concepts.example_rankings(codes, index):
                self.offer(index, ranking, images, groups, own_values, own_cells)

    def found(self) -> Mapping[tuple[int, str], list[Example]]:
        """By a concept's position and a ranking's caption, the examples from the best down."""
        return {key: sorted(kept.values(), reverse=True) for key, kept in self._best.items()}


def patch_box(cells: Floats | None, share: float) -> tuple[float, float, float, float]:
    """Left, top, right and bottom, from 0 to 1: a box with that side around the map's peak."""
    if cells is None:
        return 0, 0, 1, 1
    from scipy.ndimage import uniform_filter  # slow to import

    # Of equally high cells, the one amid others.
    peaks = cells + uniform_filter(cells, size=3, mode="constant")
    row, column = np.unravel_index(peaks.argmax(), peaks.shape)
    top = float(np.clip((row + 0.5) / cells.shape[0] - share / 2, 0, 1 - share))
    left = float(np.clip((column + 0.5) / cells.shape[1] - share / 2, 0, 1 - share))
    return left, top, left + share, top + share


def patch(image: Image.Image, cells: Floats | None, share: float, side: int) -> Image.Image:
    """The part of the image around the map's peak, enlarged to a square."""
    left, top, right, bottom = patch_box(cells, share)
    box = (left * image.width, top * image.height, right * image.width, bottom * image.height)
    return image.convert("RGB").resize((side, side), Image.Resampling.BICUBIC, box)


def spotlight(image: Image.Image, cells: Floats, side: int) -> Image.Image:
    """The whole image, dimmed but where the map is high, and outlined there."""
    whole = np.asarray(image.convert("RGB").resize((side, side), Image.Resampling.LANCZOS)) / 255
    strength = Image.fromarray((cells / max(cells.max(), 1e-9)).astype(np.float32))
    strength = strength.resize((side, side), Image.Resampling.BICUBIC)
    inside = np.asarray(strength) > 0.4
    outline = (inside != np.roll(inside, 1, 0)) | (inside != np.roll(inside, 1, 1))
    outline[0] = outline[:, 0] = False
    shown = np.where(inside[..., None], whole, whole * 0.45)
    shown[outline] = np.array(SPEAKS_FOR) / 255
    return to_image(shown)
