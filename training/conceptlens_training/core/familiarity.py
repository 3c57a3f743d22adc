"""The features by which a convolutional model's familiarity is judged."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

_COMPONENTS = 48


def _pooled(x: Tensor, cells: int = 1) -> Tensor:
    """Each channel's means over a grid of cells x cells, flattened."""
    if cells == 1:
        return x.mean((2, 3))
    return F.avg_pool2d(x, x.shape[2] // cells).flatten(1)


def appearance_blocks(images: Tensor, stages: Sequence[Tensor]) -> list[Tensor]:
    """Tone and sharpness, coarse layout, and how much of each texture there is.

    `stages` are feature maps of the images. Each block is (images, features).
    """
    first, *others = images.split(1, 1)  # ONNX Runtime averages over channels slowly
    grey = sum(others, first) * (1 / images.shape[1])
    centred = grey - grey.mean((2, 3), keepdim=True)
    # Again, for the first mean's rounding, which a flat image's low contrast would magnify.
    centred = centred - centred.mean((2, 3), keepdim=True)
    contrast = _pooled(centred.abs()) + 1e-3
    steps = (grey[:, :, 1:] - grey[:, :, :-1], grey[..., 1:] - grey[..., :-1])
    edges = [each.abs().mean((2, 3)) + 1e-4 for each in steps]
    return [
        torch.cat([_pooled(images), *(each.log() for each in (contrast, *edges))], 1),
        _pooled(centred, 8) / contrast,
        *((_pooled(stage).abs() + 0.02).log() for stage in stages),
    ]


def left_less_right(patches: Tensor) -> Tensor:
    """Return how the patches of each third of the rows differ between the image's two halves.

    Averages over the whole image hardly change when it is mirrored. These change their sign.
    `patches` is (images, rows, columns, channels). Only the last channels are used, which are a
    parts model's principal components.
    """
    half, strongest = patches.shape[2] // 2, patches[..., -_COMPONENTS:]
    difference = strongest[:, :, :half].mean(2) - strongest[:, :, -half:].mean(2)
    bands = difference.tensor_split(min(3, patches.shape[1]), dim=1)
    return torch.cat([band.mean(1) for band in bands], 1)
