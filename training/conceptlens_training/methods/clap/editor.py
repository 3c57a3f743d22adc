"""The editor: what to add to an image so that its activations become other ones.

CLAP's decoder draws from thirty numbers. It can't know where this leaf's spots are, so it can't
remove them. The editor sees the image. It is trained afterwards, against the frozen encoder.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from ...core.layers import BASE_SIZE, doublings, local_mean


def _down(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, 2, 1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.LeakyReLU(0.2, inplace=True),
    )


def _unbiased(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, 0.2)
    return nn.Sequential(conv, nn.LeakyReLU(0.2, inplace=True))


class Editor(nn.Module):
    """A U-Net whose skip connections are gated by gates(new) - gates(old).

    Nothing after the gates has a bias, so unchanged activations give exactly no change.
    """

    def __init__(self, concepts: int, channels: int, size: int, width: int) -> None:
        super().__init__()
        w = width
        self.fold = size // BASE_SIZE  # larger images are folded into channels
        folded = channels * self.fold**2
        self.widths = [w, 2 * w, 3 * w]
        self.down = nn.ModuleList([_down(folded, w, 4), _down(w, 2 * w), _down(2 * w, 3 * w)])
        self.position = nn.Parameter(torch.zeros(1, 3 * w, 8, 8))
        self.context = nn.Sequential(nn.Conv2d(3 * w, 3 * w, 3, padding=1), nn.LeakyReLU(0.2))
        self.gates = nn.Sequential(
            nn.Linear(concepts, 96), nn.SiLU(), nn.Linear(96, 2 * sum(self.widths), bias=False)
        )
        self.up = nn.ModuleList(
            [
                _unbiased(3 * w, 2 * w),
                nn.Sequential(_unbiased(2 * w, w + w // 2), _unbiased(w + w // 2, w, 1)),
                _unbiased(w, w),
            ]
        )
        self.smooth = nn.Conv2d(w, folded, 1, bias=False)
        self.detail = nn.Conv2d(w, folded * 4, 3, padding=1, bias=False)
        for output in (self.smooth, self.detail):
            nn.init.zeros_(output.weight)

    def forward(self, images: Tensor, old: Tensor, new: Tensor) -> Tensor:
        """The change to the pixels. `old` and `new` are activations, in standard deviations."""
        x = images * 2 - 1
        if self.fold > 1:
            x = F.pixel_unshuffle(x, self.fold)
        skips = []
        for layer in self.down:
            x = layer(x)
            skips.append(x)
        skips[-1] = x + self.context(x + self.position)
        gates = (self.gates(new) - self.gates(old))[:, :, None, None]
        gates_by_level = gates.split([2 * width for width in self.widths], 1)
        for level, layer in enumerate(self.up):
            gain, shift = gates_by_level[-1 - level].chunk(2, 1)
            gated = torch.addcmul(shift, skips[-1 - level], gain)
            if level:
                gated = gated + F.interpolate(x, scale_factor=2, mode="bilinear")
            x = layer(gated)
        smooth = F.pixel_shuffle(self.smooth(x), self.fold)
        # Whatever is even across these channels would become a grid in the picture: remove it.
        detail = self.detail(x)
        detail = detail - local_mean(detail, 1)
        smooth = F.interpolate(smooth, scale_factor=2, mode="bilinear")
        return (0.5 * smooth + 0.15 * F.pixel_shuffle(detail, 2 * self.fold)).float()


class Critic(nn.Module):
    """Scores each patch for being real, and the whole for suiting the given activations."""

    def __init__(self, concepts: int, channels: int, size: int, width: int) -> None:
        super().__init__()
        widths = [channels] + [width] * (1 + doublings(size))
        widths += [2 * width, 3 * width, 4 * width]
        self.layers = nn.ModuleList(
            spectral_norm(nn.Conv2d(inputs, outputs, 3 if index else 4, 2, 1))
            for index, (inputs, outputs) in enumerate(zip(widths, widths[1:], strict=False))
        )
        self.patch = nn.Conv2d(2 * width, 1, 3)
        self.whole = nn.Linear(7 * width, 1)
        self.condition = nn.Sequential(nn.Linear(concepts, 96), nn.SiLU(), nn.Linear(96, 7 * width))

    def forward(
        self, images: Tensor, activations: Tensor, conditioned: Tensor
    ) -> tuple[list[Tensor], Tensor]:
        """The scores, and the pooled features. `conditioned` is 1 where activations count."""
        x = (images - 0.5) * 8
        maps = []
        for layer in self.layers:
            x = F.leaky_relu(layer(x), 0.2)
            maps.append(x)
        pooled = torch.cat([each.mean((2, 3)) for each in maps[-2:]], 1)
        suits = (self.condition(activations) * pooled).sum(1) * conditioned
        scores = [self.patch(maps[-3]), self.whole(pooled)[:, 0] + suits]
        return [each.float() for each in scores], pooled.float()
