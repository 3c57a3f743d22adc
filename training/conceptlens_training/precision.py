"""Mixed precision: convolutions train in bfloat16. Losses, heads and validation stay in float32."""

from functools import partial

import torch
from torch import Tensor, nn


def _forward(layers: nn.Sequential, x: Tensor) -> Tensor:
    with torch.autocast("cuda", torch.bfloat16, enabled=layers.training):
        return nn.Sequential.forward(layers, x).float()


def can_mix(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def mix_precision(module: nn.Module) -> None:
    if not isinstance(module, nn.Sequential):
        for child in module.children():
            mix_precision(child)
    elif any(isinstance(each, nn.Conv2d | nn.ConvTranspose2d) for each in module.modules()):
        module.forward = partial(_forward, module)  # type: ignore[method-assign]
