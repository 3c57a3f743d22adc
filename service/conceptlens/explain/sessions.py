"""ONNX Runtime sessions, on the device that was asked for or not at all."""

import ctypes
import os
import sys
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..errors import DeviceUnavailable, InvalidBundle, InvalidRequest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when the library loads

import onnxruntime as ort

Device = Literal["auto", "cpu", "cuda"]
Arrays = dict[str, NDArray[Any]]

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
# TF32 would break agreement with the CPU; an exhaustive search would stall each new batch size.
_CUDA_OPTIONS = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}


def _why_no_cuda() -> str | None:
    if _CUDA not in ort.get_available_providers():
        return "this build of ONNX Runtime has no CUDA provider"
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed"
    ort.preload_dlls()
    return None


class Graph:
    def __init__(self, name: str, content: bytes, device: Device, threads: int = 0) -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise InvalidRequest(f"The device must be auto, cpu or cuda, not {device!r}.")
        ort.disable_telemetry_events()
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        obstacle = "the CPU was asked for" if device == "cpu" else _why_no_cuda()
        providers: list[Any] = [_CPU] if obstacle else [(_CUDA, _CUDA_OPTIONS), _CPU]
        try:
            self._session = ort.InferenceSession(content, options, providers)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise InvalidBundle(f"{name} can't be loaded: {error}") from error
        # Without its libraries, ONNX Runtime runs on the CPU and still lists CUDA as available.
        self.provider: str = self._session.get_providers()[0]
        if device == "cuda" and self.provider != _CUDA:
            cause = obstacle or "its libraries didn't load; install the extra named cuda"
            raise DeviceUnavailable(f"CUDA was asked for and can't be used: {cause}.")
        self._outputs = [output.name for output in self._session.get_outputs()]

    def __call__(self, **inputs: NDArray[Any]) -> Arrays:
        inputs = {
            n: x.astype(np.float32) if x.dtype == np.float64 else x for n, x in inputs.items()
        }
        return dict(zip(self._outputs, self._session.run(self._outputs, inputs), strict=True))
