"""What the painter and the sketcher are built from."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def convolution(before: int, after: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(before, after, 3, stride, padding=1)


def silent(layer: nn.Conv2d) -> nn.Conv2d:
    """The layer, set to give zeros until it is trained."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def resized(maps: Tensor, like: Tensor) -> Tensor:
    """Smoothly, to the other's height and width."""
    if maps.shape[2:] in ((1, 1), like.shape[2:]):
        return maps
    return F.interpolate(maps, like.shape[2:], mode="bilinear")


class Block(nn.Module):
    """A residual block in which a condition scales and shifts the features, place by place."""

    def __init__(self, width: int, condition: int) -> None:
        super().__init__()
        self.first = convolution(width, width)
        self.modulation = nn.Conv2d(condition, 2 * width, 1)
        self.second = silent(convolution(width, width))

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        scale, shift = resized(self.modulation(condition), features).chunk(2, dim=1)
        # Place by place too, so that a square of an image gives what the whole image does.
        normal = F.layer_norm(features.movedim(1, 3), features.shape[1:2]).movedim(3, 1)
        hidden = torch.addcmul(shift, self.first(F.silu(normal)), 1 + scale)
        return features + self.second(F.silu(hidden))


def turned(images: Tensor, turn: int) -> Tensor:
    """One of the eight turns and mirrorings of the last two axes. 1 only mirrors."""
    quarters, mirrored = divmod(turn, 2)
    images = images.rot90(quarters, (-2, -1))
    return images.flip(-1) if mirrored else images


def random_turn(flips: str) -> int:
    """For `turned`: one of those that the setting `flips` allows."""
    return int(torch.randint({"none": 1, "horizontal": 2, "all": 8}[flips], ()))


@torch.no_grad()
def update_average(average: nn.Module, network: nn.Module, step: int, memory: int) -> None:
    """A running mean of the weights, over about `memory` steps. It draws better than the last."""
    weight = 1 / min(1 + step / 10, memory)
    for mean, latest in zip(average.parameters(), network.parameters(), strict=True):
        mean.lerp_(latest, weight)
