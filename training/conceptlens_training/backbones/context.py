"""Small, new layers above a backbone, which know where in the frame a cell lies."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_POSITION_UNIT = 30.0  # so that it learns fast enough at the backbone's rate


class Context(nn.Module):
    """In a radiograph, a texture means one thing at the lung's apex and another at its base."""

    def __init__(self, channels: int, width: int, grid: int) -> None:
        super().__init__()
        self.linear = nn.Conv2d(channels, width, 1)
        self.position = nn.Parameter(torch.zeros(width, grid, grid))
        self.layers = nn.ModuleList(
            nn.Conv2d(width, width, 3, padding=reach, dilation=reach) for reach in (1, 2)
        )

    def forward(self, features: Tensor) -> Tensor:
        """(images, rows, columns, channels) to (images, rows, columns, width)."""
        normal = F.layer_norm(features, features.shape[3:]).permute(0, 3, 1, 2)
        hidden: Tensor = self.linear(normal) + _POSITION_UNIT * self.position
        for layer in self.layers:
            hidden = hidden + layer(F.relu(hidden))
        return F.relu(hidden).float().permute(0, 2, 3, 1)
