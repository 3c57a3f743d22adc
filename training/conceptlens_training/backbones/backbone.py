"""A pretrained network, cut after the layers that serve, as a grid of patch features."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conceptlens.errors import InvalidData

from ..core.layers import local_mean
from ..core.precision import autocast
from .context import Context
from .libraries import LIBRARIES
from .library import Description


class Backbone(nn.Module):
    """It describes itself: `grid` cells a side, and `channels` for each of its layers."""

    mean: Tensor
    deviation: Tensor
    colours: nn.Conv2d | None
    """Brings another laboratory's colours to those that the network knows."""

    def __init__(
        self,
        network: Any,
        description: Description,
        layers: Sequence[int],
        size: int,
        context: int = 0,
    ) -> None:
        """`layers` count the network's blocks from 1. Without any, the usual ones are taken.

        With a `context`, layers of that width follow, and their output alone describes a patch.
        """
        super().__init__()
        self.description = description
        self.pretrained = network
        self._library = LIBRARIES[description.library]
        self.register_buffer("mean", torch.tensor(description.mean).view(-1, 1, 1))
        self.register_buffer("deviation", torch.tensor(description.deviation).view(-1, 1, 1))
        self.colours = None
        self._cut(layers)
        self.eval().requires_grad_(False)

        # A convolution that is wider than its stride centres a cell's view on the cell's corner.
        first = next(each for each in network.modules() if isinstance(each, nn.Conv2d))
        self._looks_at_corners = first.kernel_size != first.stride
        self._shift = 0
        maps = self.maps(torch.zeros(1, 3, size, size))
        self.channels = [each.shape[1] for each in maps]
        self.pretrained_channels = sum(self.channels)
        self.grid = maps[-1].shape[2]
        if size % self.grid or any(each.shape[2] % self.grid for each in maps):
            raise InvalidData(
                f"image_size {size} isn't a whole number of {description.name}'s cells. Choose a"
                " multiple of its stride, such as 224 or 448."
            )
        if self._looks_at_corners:
            self._shift = size // self.grid // 2 - 1
        self.context = None
        if context:
            self.context = Context(self.pretrained_channels, context, self.grid)
            self.context.requires_grad_(False)
            self.channels = [context]

    @classmethod
    def rebuilt(
        cls, stored: Mapping[str, Tensor], layers: Sequence[int], size: int, context: int
    ) -> Self:
        """With random weights, from the description among a run's or a bundle's stored weights."""
        text = stored["backbone.description"].numpy().tobytes()
        description = Description.model_validate_json(text)
        network = LIBRARIES[description.library].build(description)
        backbone = cls(network, description, layers, size, context)
        if "backbone.colours.weight" in stored:
            backbone.add_colours()
        return backbone

    def add_colours(self) -> nn.Conv2d:
        """Return the correction of colours. A new one changes nothing."""
        if self.colours is None:
            self.colours = nn.Conv2d(3, 3, 1).requires_grad_(False)
            nn.init.dirac_(self.colours.weight)
            nn.init.zeros_(self.colours.get_parameter("bias"))
        return self.colours

    def stored_description(self) -> dict[str, Tensor]:
        """As a tensor of bytes, so that it travels with the weights."""
        text = bytearray(self.description.model_dump_json().encode())
        return {"backbone.description": torch.frombuffer(text, dtype=torch.uint8)}

    def fingerprint(self) -> bytes:
        """Return a digest of all that the pretrained layers' output depends on."""
        digest = hashlib.sha256(self.description.model_dump_json(exclude={"name"}).encode())
        corrections = self.colours.parameters() if self.colours else ()
        for tensor in (*self.pretrained.state_dict().values(), *corrections):
            digest.update(tensor.cpu().contiguous().numpy().tobytes())
        return digest.digest()

    def _cut(self, layers: Sequence[int]) -> None:
        count = self._library.block_count(self.pretrained)
        layers = sorted(set(layers)) or self._library.usual_layers(self.pretrained)
        if layers[-1] > count:
            raise InvalidData(f"backbone.layers: {self.description.name} has only {count} blocks.")
        self._blocks = self._library.cut(self.pretrained, layers)

    @property
    def takes_any_size(self) -> bool:
        """True only where it is certain: a network that starts with patches may fix their count."""
        return self._looks_at_corners and self.context is None

    def upper_blocks(self, count: int) -> list[nn.Module]:
        """What a tuning trains: that many blocks from the top, and the context."""
        blocks = self._blocks[-count:] if count else []
        return [*blocks, self.context] if self.context else blocks

    def train(self, mode: bool = True) -> Self:
        """Only the blocks that are being tuned let their batch norms follow the new images."""
        super().train(False)
        for block in self._blocks:
            block.train(mode and any(each.requires_grad for each in block.parameters()))
        return self

    def autocast(self, wanted: bool) -> torch.autocast:
        """Return the context for running it. A CPU's depthwise convolutions lose by bfloat16."""
        convolutions = (each for each in self.modules() if isinstance(each, nn.Conv2d))
        return autocast(self.mean.device, wanted, all(each.groups == 1 for each in convolutions))

    def maps(self, images: Tensor) -> list[Tensor]:
        """Each layer's feature map, for grey or colour images in 0..1."""
        x = (images - self.mean) / self.deviation
        if self.colours:
            x = self.colours(x)
        if shift := self._shift:  # so that each cell looks at its own centre
            x = F.pad(x[:, :, shift:, shift:], (0, shift, 0, shift), mode="replicate")
        return self._library.maps(self.pretrained, x)

    def pooled(self, maps: Sequence[Tensor]) -> Tensor:
        """The maps averaged down to the last one's cells: (images, grid, grid, all channels)."""
        pooled = []
        for each in maps:
            step = each.shape[2] // maps[-1].shape[2]
            if step > 1 and self._looks_at_corners:
                each = local_mean(each, step - 1, step)
            elif step > 1:
                each = F.avg_pool2d(each, step)
            pooled.append(each.float())
        return torch.cat(pooled, 1).permute(0, 2, 3, 1)

    def in_context(self, features: Tensor) -> Tensor:
        """Pooled maps, through the context if there is one."""
        return self.context(features) if self.context else features

    def on_the_grid(self, maps: Sequence[Tensor]) -> Tensor:
        """What describes each patch."""
        return self.in_context(self.pooled(maps))

    def forward(self, images: Tensor) -> Tensor:
        """(images, grid, grid, all channels)"""
        return self.on_the_grid(self.maps(images))
