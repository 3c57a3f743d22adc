"""The patches of real training images that a bundle holds, if it is asked to."""

from collections import defaultdict

from PIL import Image

from conceptlens.drawing.canvas import to_image
from conceptlens.explain.examples import PATCH_SIDE, find_examples, patch, patch_grid, patch_share
from conceptlens.runtime.model import Model

from ..data.cache import Cache

_MOST_IMAGES = 2000


def example_patches(model: Model, cache: Cache) -> dict[str, bytes]:
    """By concept, a PNG file of its patches."""
    rows = cache.rows("train", most=_MOST_IMAGES)
    finder = find_examples(model, cache.chunks(rows), lambda position: cache.groups[rows[position]])
    grids: dict[str, list[list[Image.Image]]] = defaultdict(list)
    for (index, _), examples in finder.found().items():
        share = patch_share(model.concepts.domains[index])
        patches = [
            patch(to_image(cache.pixels[rows[each.image]] / 255), each.cells, share, PATCH_SIDE)
            for each in examples
        ]
        if patches:
            grids[model.concepts.ids[index]].append(patches)
    return {concept: patch_grid(grid) for concept, grid in grids.items()}
