"""A parts model from pixels to what its concepts are read from, as `encoder.onnx` holds it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...backbones.backbone import Backbone
from ...core.exportable import GraphSource
from ...core.familiarity import appearance_blocks, left_less_right
from ...data.cache import from_pixels
from .model import Projection
from .reader import Reader, objectness, outline_of


class Encoder(nn.Module):
    """The reader gives supervised concepts, and the projection the patches for a codebook."""

    def __init__(
        self,
        backbone: Backbone,
        projection: Projection | None,
        reader: Reader | None = None,
        has_sides: bool = False,
    ) -> None:
        """With `has_sides`, a mirrored image is another one, and familiarity should notice."""
        super().__init__()
        self.backbone, self.projection, self.reading = backbone, projection, reader
        self._has_sides = has_sides
        self.eval()

    def outputs(self, images: Tensor, maps: Sequence[Tensor]) -> dict[str, Tensor]:
        """Return all of the graph's outputs but `features`. `maps` are the backbone's."""
        features, found = self.backbone.on_the_grid(maps), {}
        if self.projection:
            found["patches"] = self.projection(features)
        if reader := self.reading:
            pooled, regions = reader.pooled(self.backbone, images, features)
            reliance = reader.reliance()
            if reader.finder:
                found["objectness"] = objectness(regions)
                cells = outline_of(regions).expand(-1, len(reliance), -1, -1) + 1e-9
            else:
                cells = (reliance @ regions.flatten(2)).unflatten(2, regions.shape[2:])
            found["code"] = reader.code(reader.outputs(pooled))
            found["cells"] = cells / cells.sum((2, 3), keepdim=True)
        return found

    def with_blocks(self, pixels: Tensor) -> tuple[dict[str, Tensor], list[Tensor]]:
        """Return those outputs, and the blocks of the features by which familiarity is judged."""
        images = from_pixels(pixels)
        maps = self.backbone.maps(images)
        found, blocks = self.outputs(images, maps), appearance_blocks(images, maps)
        return found, [*blocks, left_less_right(found["patches"])] if self._has_sides else blocks

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        found, blocks = self.with_blocks(pixels)
        return *found.values(), torch.cat(blocks, 1)

    def as_a_graph(self, pixels: Tensor) -> GraphSource:
        return GraphSource(self, {"pixels": pixels}, [*self.with_blocks(pixels[:1])[0], "features"])
