"""Spreads the workers over the GPUs."""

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


def take_gpu(worker: int) -> None:
    """Hides all GPUs but this worker's. It must come before CUDA's first use in the process."""
    if gpus := visible_gpus():
        os.environ[_VISIBLE] = gpus[worker % len(gpus)]
