"""The painter's critic says of each cell which prototype it shows, or that it was painted.

One head looks at the pixels, and one at each of the frozen backbone's layers. So a painted lesion
must have a real one's colour and grain, and can't merely please the encoder.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from .layers import convolution


class _Head(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, example: Tensor, grid: int, answers: int, width: int) -> None:
        """`example` is a batch of what it will see."""
        super().__init__()
        self.register_buffer("mean", example.mean((0, 2, 3))[:, None, None])
        deviation = example.std((0, 2, 3))
        self.register_buffer("deviation", (deviation + 0.2 * deviation.mean())[:, None, None])
        halvings = (example.shape[2] // grid).bit_length() - 1
        channels = example.shape[1]
        layers: list[nn.Module] = []
        for level in range(halvings):
            after = width * max(1, 5 - halvings + level)
            layers += [spectral_norm(convolution(channels, after, stride=2)), nn.LeakyReLU(0.2)]
            channels = after
        layers += [spectral_norm(nn.Conv2d(channels, 6 * width, 1)), nn.LeakyReLU(0.2)]
        self.layers = nn.Sequential(*layers)
        self.output = nn.Conv2d(6 * width, answers, 1)

    def forward(self, seen: Tensor, grid: int) -> Tensor:
        standard = (seen - self.mean.to(seen.dtype)) / self.deviation.to(seen.dtype)
        logits = 4 * self.output(self.layers(standard)).float()
        return F.adaptive_avg_pool2d(logits, grid).log_softmax(1)


class Critic(nn.Module):
    def __init__(self, examples: Sequence[Tensor], grid: int, prototypes: int, width: int) -> None:
        """`examples` are a batch of images, and then the backbone's maps of them."""
        super().__init__()
        self.heads = nn.ModuleList(_Head(each, grid, prototypes + 1, width) for each in examples)

    def forward(self, seen: Sequence[Tensor], grid: int) -> Tensor:
        """Log-probabilities: (heads, images, prototypes and then "painted", rows, columns)."""
        return torch.stack([head(each, grid) for head, each in zip(self.heads, seen, strict=True)])
