"""The planner and the painter as one graph: from an image and a wanted code, to its change."""

import torch
from torch import Tensor, nn

from ....data.cache import from_pixels
from ..model import Parts
from .exercises import layout_of, presence_of
from .painter import Painter, brush, changed_cells, coarse_brush, looks
from .planner import Planner


class Planning(nn.Module):
    """The planner alone. From it, a traversal takes its frames out of the pictures of its ends."""

    def __init__(self, model: Parts, planner: Planner) -> None:
        super().__init__()
        self._numbers = model.concepts()
        self.codebook = model.codebook
        self.planner = planner

    def layouts(self, patches: Tensor, code: Tensor) -> tuple[Tensor, Tensor]:
        """Return the image's own layout, and the one with that code."""
        match = self.codebook(patches)
        old = layout_of(match)
        return old, self.planner(old, presence_of(match, self._numbers), code, self.planner.scatter)

    def forward(self, patches: Tensor, code: Tensor) -> Tensor:
        """Return how far each quarter of a cell's side may change: (images, rows, columns)."""
        return coarse_brush(changed_cells(*self.layouts(patches, code)))[:, 0]


class Repainting(Planning):
    noise: Tensor
    """Always the same, so that the same request gives the same picture."""

    def __init__(self, model: Parts, planner: Planner, painter: Painter, size: int) -> None:
        super().__init__(model, planner)
        self.painter = painter
        noise = torch.randn(1, 1, size, size, generator=torch.Generator().manual_seed(0))
        self.register_buffer("noise", noise.half().float())

    def forward(self, pixels: Tensor, patches: Tensor, code: Tensor) -> Tensor:  # type: ignore[override]
        """What to add to the pixels, in 0..1 and in their layout. `patches` are the encoder's."""
        images = from_pixels(pixels)
        old, new = self.layouts(patches, code)
        mask = brush(changed_cells(old, new), images)
        old_looks, new_looks = looks(self.codebook, old), looks(self.codebook, new)
        change: Tensor = self.painter(
            images, old_looks, new_looks, mask, self.noise.expand_as(mask)
        )
        return change.permute(0, 2, 3, 1)
