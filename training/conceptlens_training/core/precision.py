"""Mixed precision: in a training step the networks run in bfloat16, and the losses in float32."""

import torch


def has_bfloat16(device: torch.device, on_cpu: bool) -> bool:
    """In hardware: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return on_cpu and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def autocast(device: torch.device, wanted: bool, on_cpu: bool = False) -> torch.autocast:
    """The context for a step's forward pass. Networks give their outputs in float32.

    On a CPU only large networks gain, so those ask for it with `on_cpu`.
    """
    enabled = wanted and has_bfloat16(device, on_cpu)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)
