"""Counts the GPUs, and gives a process one of them."""

import os

import pynvml

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def visible_gpus() -> list[str]:
    if _VISIBLE in os.environ:
        return [gpu.strip() for gpu in os.environ[_VISIBLE].split(",") if gpu.strip()]
    try:
        pynvml.nvmlInit()
        return list(map(str, range(pynvml.nvmlDeviceGetCount())))
    except pynvml.NVMLError:
        return []


def take_gpu(number: int) -> None:
    """Hide all GPUs but that one. This must come before CUDA's first use in the process."""
    if gpus := visible_gpus():
        os.environ[_VISIBLE] = gpus[number % len(gpus)]
