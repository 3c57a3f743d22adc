"""Layers that several kinds of model use."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BASE_SIZE = 64
"""Networks are laid out for this image size, and gain a layer for each doubling."""


def doublings(size: int) -> int:
    return int(math.log2(size // BASE_SIZE))


def conv_block(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class ChannelsLast(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.contiguous(memory_format=torch.channels_last)


def local_mean(maps: Tensor, reach: int, stride: int = 1) -> Tensor:
    """The mean of the cells within `reach` of every `stride`-th one, of those that there are.

    Before torch 2.14, CUDA's gradient of this is wrong for channels-last maps (pytorch #188344).
    """
    if maps.is_cuda:
        maps = maps.contiguous()
    return F.avg_pool2d(maps, 2 * reach + 1, stride, reach, count_include_pad=False)
