"""Mixed precision: in a training step the networks run in bfloat16, and the losses in float32."""

import torch


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def autocast(device: torch.device, wanted: bool) -> torch.autocast:
    """The context for a step's forward pass. Networks give their outputs in float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted and has_bfloat16(device))
