"""The patches of real training images that a bundle holds, if it is asked to."""

from conceptlens.drawing.canvas import to_image
from conceptlens.explain.examples import PATCH_SIDE, find_examples, patch, patch_grid, patch_share
from conceptlens.runtime.model import Model

from ..data.cache import Cache

_MOST_IMAGES = 2000


def example_patches(model: Model, cache: Cache) -> dict[str, bytes]:
    """By concept, a PNG file of its patches."""
    rows = cache.rows("train", most=_MOST_IMAGES)
    finder = find_examples(model, cache.chunks(rows), lambda position: cache.groups[rows[position]])
    found, grids = finder.found(), {}
    for index, (id, domain) in enumerate(
        zip(model.concepts.ids, model.concepts.domains, strict=True)
    ):
        # An expert's values each get a row, even an empty one, so that the page can name the rows.
        names = getattr(domain, "names", ()) or [name for own, name in found if own == index]
        grid = [
            [
                patch(
                    to_image(cache.pixels[rows[e.image]] / 255),
                    e.cells,
                    patch_share(domain),
                    PATCH_SIDE,
                )
                for e in found.get((index, name), [])
            ]
            for name in names
        ]
        if any(grid):
            grids[id] = patch_grid(
                grid if getattr(domain, "names", ()) else list(filter(None, grid))
            )
    return grids
