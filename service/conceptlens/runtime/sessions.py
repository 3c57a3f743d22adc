"""ONNX Runtime sessions, on the device that was asked for or not at all."""

import ctypes
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stdout
from functools import cache
from importlib.metadata import distributions
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from ..choices import Device
from ..errors import DeviceUnavailable, InvalidBundle, InvalidRequest
from ..util.machine import usable_cores

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when the library loads

import onnxruntime as ort

Arrays = dict[str, NDArray[Any]]

CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"
BYTES = "tensor(uint8)"
CUDA_BATCHES = (8, 32)
"""cuDNN has to plan its convolutions for each new batch size. So on CUDA each of these
sizes has its own session, and batches are padded to one of them."""

# A run's memory grows with the area of its images, so a batch is limited in pixels.
CPU_BATCH_PIXELS = 64 * 64**2
_CUDA_BATCH_PIXELS = 32 * 224**2

_CAPABILITY_MAJOR = 75  # the driver's number for that attribute; the minor one follows
_CAPABILITIES = {(7, 5), (9, 0), (12, 0)}  # and all of 8.x

_TINY_GRAPHS = ("head", "familiarity")  # faster on one CPU thread than anywhere else

# TF32 would break agreement with the CPU; an exhaustive search would slow the start.
_CUDA_OPTIONS = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}


def _why_the_card_is_unsupported(driver: ctypes.CDLL) -> str | None:
    """ONNX Runtime's Linux wheel holds code only for some generations of card."""
    major, minor = ctypes.c_int(), ctypes.c_int()
    for number, attribute in ((major, _CAPABILITY_MAJOR), (minor, _CAPABILITY_MAJOR + 1)):
        driver.cuDeviceGetAttribute(ctypes.byref(number), attribute, 0)
    is_known_wheel = sys.platform == "linux" and ort.__version__.startswith("1.32.")
    capability = (major.value, minor.value)
    if not is_known_wheel or capability in _CAPABILITIES or major.value in (0, 8):
        return None
    return (
        f"ONNX Runtime {ort.__version__} has no code for this card, whose compute capability is"
        f" {major.value}.{minor.value}. It runs on 7.5, 8.x, 9.0 and 12.0"
    )


def why_builds_clash() -> str | None:
    """Both builds of ONNX Runtime own the same folder, and pip installs one over the other."""
    builds = ("onnxruntime", "onnxruntime-gpu")
    if all(any(distributions(name=name)) for name in builds):
        return (
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other."
            " Uninstall both, and then install onnxruntime-gpu alone"
        )
    return None


@cache
def why_no_cuda() -> str | None:
    if CUDA not in ort.get_available_providers():
        return why_builds_clash() or "this build of ONNX Runtime has no CUDA provider"
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed, or LD_LIBRARY_PATH lacks its folder"
    if driver.cuInit(0):
        return "the NVIDIA driver shows this process no GPU"
    if reason := _why_the_card_is_unsupported(driver):
        return reason
    with redirect_stdout(sys.stderr):  # it prints what it misses
        ort.preload_dlls()
    return None


def cause_of(error: BaseException) -> str:
    """Return an error's message in one short line. ONNX Runtime puts pages of C++ before it."""
    text = " ".join(str(error).split())
    failure = re.search(r"\b(CUDA|CUDNN|CUDNN_FE|CUBLAS|CURAND|CUFFT) failure\b", text)
    return text[failure.start() if failure else 0 :][:400]


class Graph:
    """One ONNX graph, called with named arrays. The first axis of each is the batch."""

    def __init__(
        self, name: str, content: bytes, device: Device, threads: int = 0, side: int = 1
    ) -> None:
        """`side` is that of the model's images, by which large batches are split."""
        if device not in get_args(Device):
            raise InvalidRequest(f"The device must be auto, cpu or cuda, not {device!r}.")
        ort.disable_telemetry_events()
        ort.set_default_logger_severity(3)
        self._name = name
        self._content = content
        self._threads = threads or usable_cores()
        self._cpu_batch = max(1, CPU_BATCH_PIXELS // side**2)
        most = max(1, _CUDA_BATCH_PIXELS // side**2)
        self.cuda_batches = sorted({min(size, most) for size in CUDA_BATCHES})
        self._padded: dict[int, ort.InferenceSession] = {}
        self._cuda_lock = threading.Lock()
        self.why_cpu = "the CPU was asked for" if device == "cpu" else why_no_cuda()
        if not self.why_cpu and b"QuantizeLinear" in content:  # CUDA would convolve in floats
            self.why_cpu = "the model was exported with --int8, which is meant for CPUs"
        self._session = self._open([_CPU])
        self._outputs = [output.name for output in self._session.get_outputs()]
        self.inputs: dict[str, tuple[list[int], str]] = {
            each.name: (each.shape[1:], each.type) for each in self._session.get_inputs()
        }
        """The shape of one row, and ONNX's name for the type."""
        if not self.why_cpu:
            self.why_cpu = self._try_cuda()
        if device == "cuda" and self.why_cpu:
            raise DeviceUnavailable(f"CUDA was asked for and can't be used: {self.why_cpu}.")
        self.provider = _CPU if self.why_cpu else CUDA

    def _open(self, providers: list[Any], batch: int | None = None) -> ort.InferenceSession:
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1 if batch else self._threads
        options.log_severity_level = 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if batch:
            options.add_free_dimension_override_by_name("N", batch)
        try:
            # With its fallback, a session that fails on the GPU would move to the CPU unseen.
            session = ort.InferenceSession(self._content, options, providers, enable_fallback=0)
        except Exception as error:  # ONNX Runtime's errors share no base class
            kind = DeviceUnavailable if batch else InvalidBundle
            raise kind(f"{self._name} can't be loaded: {cause_of(error)}") from error
        session.disable_fallback()  # ONNX Runtime 1.22 ignores the argument
        return session

    def _open_on_cuda(self, batch: int) -> ort.InferenceSession:
        session = self._open([(CUDA, _CUDA_OPTIONS), _CPU], batch)
        # Without its libraries, ONNX Runtime runs on the CPU and still lists CUDA as available.
        if session.get_providers()[0] != CUDA:
            raise DeviceUnavailable("its libraries didn't load; install the extra named cuda")
        return session

    def _try_cuda(self) -> str | None:
        """Why it fails, if it does. Some libraries are loaded only by the first run."""
        zeros = {
            name: np.zeros((1, *shape), np.uint8 if kind == BYTES else np.float32)
            for name, (shape, kind) in self.inputs.items()
        }
        try:
            self._run_padded(zeros)
        except Exception as error:
            self._padded.clear()
            return cause_of(error)
        return None

    def __call__(self, **inputs: NDArray[Any]) -> Arrays:
        for name, array in inputs.items():
            if array.dtype == np.float64:
                inputs[name] = array.astype(np.float32)
        run = self._run_on_cpu if self.why_cpu else self._run_padded
        largest = self._cpu_batch if self.why_cpu else self.cuda_batches[-1]
        if batch_size(inputs) <= largest:
            return run(inputs)
        parts = [
            run({name: array[start : start + largest] for name, array in inputs.items()})
            for start in range(0, batch_size(inputs), largest)
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in self._outputs}

    def _run_on_cpu(self, inputs: Arrays) -> Arrays:
        return dict(zip(self._outputs, self._session.run(self._outputs, inputs), strict=True))

    def _run_padded(self, inputs: Arrays) -> Arrays:
        """On CUDA, with the last row repeated up to the next of `cuda_batches`."""
        rows = batch_size(inputs)
        size = min(each for each in self.cuda_batches if each >= rows)
        taken = np.minimum(np.arange(size), rows - 1)
        padded = {name: array[taken] for name, array in inputs.items()}
        with self._cuda_lock:
            if size not in self._padded:
                self._padded[size] = self._open_on_cuda(size)
            outputs = self._padded[size].run(self._outputs, padded)
        return {name: array[:rows] for name, array in zip(self._outputs, outputs, strict=True)}


def batch_size(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


OpenGraph = Callable[[str, bytes, Device, int, int], Graph]
"""It takes what `Graph` takes."""


class Graphs(Mapping[str, Graph]):
    """A bundle's graphs, by the stems of their files. Each is opened when it is first used."""

    def __init__(
        self,
        files: Mapping[str, bytes],
        device: Device,
        threads: int,
        side: int,
        open_graph: OpenGraph = Graph,
    ) -> None:
        """`threads` is for each run; 0 is all cores."""
        onnx = (name for name in files if name.endswith(".onnx"))
        self._contents = {name.removesuffix(".onnx"): files[name] for name in onnx}
        self._device = device
        self._threads = threads
        self._side = side
        self._open = open_graph
        self._lock = threading.Lock()
        self.opened: dict[str, Graph] = {}

    def __getitem__(self, stem: str) -> Graph:
        if stem in self.opened:
            return self.opened[stem]
        with self._lock:
            if stem not in self.opened:
                tiny = stem in _TINY_GRAPHS
                device: Device = "cpu" if tiny else self._device
                threads = 1 if tiny else self._threads
                content, side = self._contents[stem], 1 if tiny else self._side
                self.opened[stem] = self._open(f"{stem}.onnx", content, device, threads, side)
        return self.opened[stem]

    def __contains__(self, stem: object) -> bool:
        return stem in self._contents

    def __iter__(self) -> Iterator[str]:
        return iter(self._contents)

    def __len__(self) -> int:
        return len(self._contents)
