"""The painter redraws the cells of an image whose layout has changed, and no others."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..model import Codebook
from .layers import Block, convolution, resized, silent

_LOOK_SCALE = 8.0  # brings a unit vector's numbers near 1


def looks(codebook: Codebook, layout: Tensor) -> Tensor:
    """A layout with each prototype's own vector in place of its number, which may change."""
    vectors = F.normalize(codebook.prototypes, dim=1)
    return _LOOK_SCALE * torch.einsum("pe,nprc->nerc", vectors, layout)


def changed_cells(old: Tensor, new: Tensor) -> Tensor:
    """(images, 1, rows, columns), from two layouts: 1 where a quarter of the cell is another."""
    return (2 * (new - old).abs().sum(1, keepdim=True)).clamp(max=1)


def _softened(maps: Tensor) -> Tensor:
    return F.avg_pool2d(F.pad(maps, (1, 1, 1, 1), mode="replicate"), 3, stride=1)


def coarse_brush(changed: Tensor) -> Tensor:
    """`brush`, at four values along each cell's side."""
    quarters = F.interpolate(changed, scale_factor=4.0)
    return _softened(F.max_pool2d(quarters, 5, stride=1, padding=2))


def brush(changed: Tensor, like: Tensor) -> Tensor:
    """For each pixel, how far it may change. It fades to 0 within a cell of the changed ones."""
    return resized(coarse_brush(changed), like)


class Painter(nn.Module):
    """A U-Net that sees the image, so that outline, veins and light can stay as they are."""

    def __init__(self, channels: int, embedding: int, width: int) -> None:
        super().__init__()
        self._embedding = embedding
        widths = [width, 2 * width, 3 * width, 4 * width]
        condition = 3 * width
        self.condition = nn.Sequential(nn.Conv2d(2 * embedding, condition, 1), nn.SiLU())
        befores = [4 * (channels + 2), *widths[:-1]]
        self.down = nn.ModuleList(map(convolution, befores, widths, [1, 2, 2, 2]))
        self.grain = nn.ModuleList(silent(nn.Conv2d(4, each, 1)) for each in widths[1:])
        self.down_blocks = nn.ModuleList(Block(each, condition) for each in widths[1:])
        self.middle = nn.ModuleList(Block(widths[-1], condition) for _ in range(2))
        self.up = nn.ModuleList(nn.Conv2d(widths[n + 1], widths[n], 1) for n in (2, 1, 0))
        self.up_blocks = nn.ModuleList(Block(widths[n], condition) for n in (2, 1))
        self.finish = convolution(width, width)
        self.output = silent(convolution(width, 4 * (channels + 1)))

    def forward(
        self, images: Tensor, old: Tensor, new: Tensor, mask: Tensor, noise: Tensor
    ) -> Tensor:
        """What to add to images in 0..1. `old` and `new` are `looks`, and `mask` is a `brush`.

        `noise` is standard normal, shaped like the mask. Spots and grain are made from it.
        """
        condition = self.condition(torch.cat([old, new], 1))
        inputs = F.pixel_unshuffle(torch.cat([4 * images - 2, mask, 0.5 * noise], 1), 2)
        features = self.down[0](inputs.contiguous(memory_format=torch.channels_last))
        grain = F.pixel_unshuffle(noise, 2)
        skips = [features]
        for down, spread, block in zip(self.down[1:], self.grain, self.down_blocks, strict=True):
            grain = 2 * F.avg_pool2d(grain, 2, ceil_mode=True)
            features = block(down(F.silu(features)) + spread(grain), condition)
            skips.append(features)
        features = skips.pop()
        for block in self.middle:
            features = block(features, condition)
        for level, up in enumerate(self.up):
            skip = skips.pop()
            features = resized(up(features), skip) + skip
            if level < len(self.up_blocks):
                features = self.up_blocks[level](features, condition)
        features = features + self.finish(F.silu(features))
        output = F.pixel_shuffle(self.output(F.silu(features)), 2).float()
        # Each pixel keeps some of its own colour, and gets a push. Both are in logits, so that
        # no gradient can drive it ever further beyond black or white.
        kept = 1.22 * torch.sigmoid(1.5 + 3 * _softened(output[:, :1]))  # 1 before any training
        own = 0.04 + 0.92 * images.clamp(0, 1)
        painted = torch.sigmoid(kept * (own / (1 - own)).log() + output[:, 1:])
        return mask * (painted - own) / 0.92

    def finished(self, sketches: Tensor, grid: int, noise: Tensor) -> Tensor:
        """Whole pictures in 0..1, of the noise's size, from the sketcher's small ones."""
        images = F.interpolate(sketches, noise.shape[2:], mode="bicubic")
        nothing = images.new_zeros(len(images), self._embedding, grid, grid)
        return images + self(images, nothing, nothing, torch.ones_like(noise), noise)
