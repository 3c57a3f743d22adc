"""CLAP's encoder backbones and decoders: a compact set for CPUs, and the paper's Table 3."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...backbones.backbone import Backbone
from ...core.layers import ChannelsLast, conv_block, doublings
from .config import ClapConfig


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.block = conv_block(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.block(x)


@dataclass
class Features:
    core: Tensor
    """(images, channels, rows, columns). Concept means are linear in its average."""
    style: Tensor
    """(images, channels)"""
    stages: list[Tensor]
    """Earlier feature maps, from fine to coarse."""

    def texture(self) -> Tensor:
        """How much there is of each early feature."""
        return torch.cat([stage.mean((2, 3)) for stage in self.stages], 1).float()


class CompactBackbone(nn.Module):
    """A convolutional trunk for the core latents and a much smaller one for the style.

    The trunk's first layers are new ones, or else a pretrained network's.
    """

    def __init__(
        self, config: ClapConfig, channels: int, size: int, pretrained: Backbone | None = None
    ) -> None:
        super().__init__()
        w = config.width
        self.pretrained, self._pretrained_size = pretrained, config.backbone_size
        # Strided convolutions centre each cell's view this far up and left of its place.
        self.cell_shift = 0 if pretrained else 3 / 8
        if pretrained:
            stages = [conv_block(pretrained.pretrained_channels, 4 * w, kernel=1)]
        else:
            halvings = [conv_block(w, w, 2, 4) for _ in range(doublings(size))]
            stages = [
                nn.Sequential(conv_block(channels, w, 2, 4), *halvings),  # 32 x 32
                nn.Sequential(conv_block(w, 2 * w, 2), Residual(2 * w)),  # 16 x 16
                conv_block(2 * w, 4 * w, 2),  # 8 x 8
            ]
        self.stages = nn.ModuleList(stages)
        grid = pretrained.grid if pretrained else 8
        # Anatomy has fixed places, which convolutions followed by an average can't tell apart.
        self.position = nn.Parameter(torch.zeros(1, 4 * w, grid, grid))
        blocks = [Residual(4 * w) for _ in range(config.depth)]
        self.top = nn.Sequential(*blocks, conv_block(4 * w, 6 * w, kernel=1))
        self.style = nn.Sequential(
            nn.AvgPool2d(size // 32),
            conv_block(channels, 16, 2, 4),
            conv_block(16, 32, 2),
            conv_block(32, 48, 2),
            nn.Flatten(),
        )
        self.core_channels = 6 * w
        self.style_channels = 48 * 4 * 4

    def forward(self, images: Tensor) -> Features:
        centred = images * 2 - 1
        x = centred
        stages = []
        if self.pretrained:
            maps = self.pretrained.maps(
                F.interpolate(images, self._pretrained_size, mode="bilinear")
            )
            x, stages = self.pretrained.pooled(maps).permute(0, 3, 1, 2), maps[:-1]
        for stage in self.stages:
            x = stage(x)
            stages.append(x)
        return Features(self.top(x + self.position), self.style(centred), stages)


class PaperBackbone(nn.Module):
    core_channels = style_channels = 256
    pretrained, cell_shift = None, 0

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(inputs, 64, 3, 2, 1), nn.LeakyReLU(0.01), nn.Dropout2d(0.1))
            for inputs in (channels, 64, 64, 64)
        )
        self.top = nn.Sequential(nn.Flatten(), nn.Linear(1024, 256), nn.ReLU())

    def forward(self, images: Tensor) -> Features:
        x = images
        stages = []
        for stage in self.stages:
            x = stage(x)
            stages.append(x)
        x = self.top(x)
        return Features(x[:, :, None, None], x, stages[:3])


class Decoder(nn.Module):
    """f = f' . B: `mix` is the paper's B, whose core columns the sparsity penalty reads."""

    def __init__(self, config: ClapConfig, channels: int, size: int) -> None:
        super().__init__()
        paper = config.network == "paper"
        self.mix = nn.Linear(config.latents + config.styles, 512 if paper else 128)
        self.draw = _paper_decoder(channels) if paper else _compact_decoder(channels, size)

    def forward(self, core: Tensor, style: Tensor) -> Tensor:
        """Pixel logits."""
        mixed = F.relu(self.mix(torch.cat([core, style], 1)))
        return self.draw(mixed).float()


def _compact_decoder(channels: int, size: int) -> nn.Sequential:
    growing = [
        nn.Sequential(nn.Upsample(scale_factor=2), conv_block(24, 24))
        for _ in range(doublings(size))
    ]
    return nn.Sequential(
        nn.Linear(128, 64 * 4 * 4),
        nn.ReLU(inplace=True),
        nn.Unflatten(1, (64, 4, 4)),
        ChannelsLast(),
        nn.Upsample(scale_factor=2),
        conv_block(64, 40),
        nn.Upsample(scale_factor=2),
        conv_block(40, 24),
        *growing,
        nn.Conv2d(24, channels * 4, 3, padding=1),
        nn.PixelShuffle(2),
        nn.Upsample(scale_factor=2, mode="bilinear"),
    )


def _paper_decoder(channels: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(512, 1024),
        nn.Unflatten(1, (64, 4, 4)),
        nn.ConvTranspose2d(64, 64, 3, 2, 0),
        nn.ReLU(),
        nn.ConvTranspose2d(64, 64, 3, 2, 1),
        nn.ReLU(),
        nn.ConvTranspose2d(64, 64, 3, 2, 1),
        nn.ReLU(),
        nn.ConvTranspose2d(64, channels, 4, 2, 2),
    )
