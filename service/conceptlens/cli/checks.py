"""`conceptlens doctor`: whether this machine reads, predicts and trains rightly, and how fast."""

import io
import os
import platform
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, Literal

import imagecodecs
import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from ..bundle.store import shipped
from ..choices import Device
from ..errors import ConceptLensError
from ..images import open_image
from ..runtime.gpus import visible_gpus
from ..runtime.model import Model, load_model
from ..runtime.reference import warm_and_check
from ..runtime.sessions import CUDA, CUDA_BATCHES, cause_of, ort, why_builds_clash, why_no_cuda
from ..util.machine import usable_cores
from ..util.schema import Result
from ..version import __version__

_SIDE = 64
_MOST_ERROR = 3.0  # grey levels, on average: some of the formats are lossy
_TIMED_SECONDS = 0.5
_PILLOW_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "AVIF", "JPEG2000")
_DICOM_ENCODERS: dict[uid.UID, Callable[[NDArray[Any]], Any]] = {
    uid.JPEGBaseline8Bit: imagecodecs.jpeg8_encode,
    uid.JPEGLosslessSV1: partial(imagecodecs.jpeg8_encode, lossless=True, predictor=1),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: partial(imagecodecs.jpeg2k_encode, codecformat="j2k"),
    uid.HTJ2KLossless: partial(imagecodecs.htj2k_encode, reversible=True),
}


class Check(Result):
    area: Literal["machine", "decoder", "model", "training"]
    name: str
    state: Literal["ok", "failed", "skipped"]
    detail: str


def attempt(area: Any, name: str, work: Callable[[], str]) -> Check:
    """`work` gives the detail. Whatever it raises is a finding, and stops no other check."""
    try:
        return Check(area=area, name=name, state="ok", detail=work())
    except Exception as error:
        known = isinstance(error, ConceptLensError)
        detail = cause_of(error) if known else f"{type(error).__name__}: {cause_of(error)}"
        return Check(area=area, name=name, state="failed", detail=detail)


def has_a_gpu() -> bool:
    """A container may have the device, and lack the driver's library that would count it."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and bool(visible_gpus() or any(Path("/dev").glob("nvidia[0-9]*")))


def machine_checks() -> Iterator[Check]:
    system = f"{platform.system()} {platform.machine()}, {usable_cores()} usable cores"
    providers = ", ".join(ort.get_available_providers())
    facts = {
        "system": system,
        "software": f"Python {platform.python_version()}, ConceptLens {__version__}",
        "providers": f"ONNX Runtime {ort.__version__}: {providers}",
    }
    for name, detail in facts.items():
        yield Check(area="machine", name=name, state="ok", detail=detail)
    if bentoml := next(iter(distributions(name="bentoml")), None):
        yield Check(area="machine", name="BentoML", state="ok", detail=bentoml.version)
    else:
        detail = "It isn't installed, so this machine can't serve."
        yield Check(area="machine", name="BentoML", state="skipped", detail=detail)
    if clash := why_builds_clash():
        yield Check(area="machine", name="ONNX Runtime", state="failed", detail=f"{clash}.")
    elif reason := why_no_cuda():
        # The build for CPUs was somebody's choice. With the other, a GPU that is there must work.
        is_a_fault = CUDA in ort.get_available_providers() and has_a_gpu()
        state: Any = "failed" if is_a_fault else "skipped"
        detail = f"No model is run on a GPU: {reason}."
        yield Check(area="machine", name="CUDA", state=state, detail=detail)


def _ramp() -> NDArray[np.uint8]:
    return np.add.outer(np.arange(_SIDE) * 3, np.arange(_SIDE)).astype(np.uint8)


def _pillow_file(format: str) -> bytes:
    content = io.BytesIO()
    Image.fromarray(_ramp()).save(content, format)
    return content.getvalue()


def _dicom_file(syntax: uid.UID) -> bytes:
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(_ramp(), "MONOCHROME2", 8)
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    elif syntax in _DICOM_ENCODERS:
        dataset.PixelData = encapsulate([bytes(_DICOM_ENCODERS[syntax](_ramp()))])
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    dataset.file_meta.TransferSyntaxUID = syntax
    content = io.BytesIO()
    dataset.save_as(content, enforce_file_format=True)
    return content.getvalue()


def _read_back(write: Callable[[], bytes]) -> str:
    found = np.asarray(open_image(write()).fitted("L", _SIDE), np.float32)
    error = float(np.abs(found - _ramp()).mean())
    if error > _MOST_ERROR:
        raise ConceptLensError(f"The picture comes back {error:.0f} grey levels off.")
    return ""


def decoder_checks() -> Iterator[Check]:
    """A generated picture is saved in each format, and read as a user's would be."""
    writers: dict[str, Callable[[], bytes]] = {
        format: partial(_pillow_file, format) for format in _PILLOW_FORMATS
    }
    writers["JPEG XL"] = lambda: bytes(imagecodecs.jpegxl_encode(_ramp()))
    plain = (uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless)
    for syntax in (*plain, *_DICOM_ENCODERS):
        writers[f"DICOM, {syntax.keyword}"] = partial(_dicom_file, syntax)
    for name, write in writers.items():
        yield attempt("decoder", name, partial(_read_back, write))


def _rate(model: Model, batch: int) -> float:
    """Decoded images a second through the encoder."""
    encoder = model.graphs["encoder"]
    inputs = {
        name: np.zeros((batch, *shape), np.uint8) for name, (shape, _) in encoder.inputs.items()
    }
    start, done = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < _TIMED_SECONDS:
        encoder(**inputs)
        done += batch
    return done / seconds


def _check_model(name: str, device: Device) -> str:
    model = load_model(shipped()[name], device)
    warm_and_check(model)
    rate = _rate(model, CUDA_BATCHES[-1 if device == "cuda" else 0])
    return f"{len(model.graphs)} graphs match their references. It encodes {rate:,.0f} images/s."


def model_checks() -> Iterator[Check]:
    devices: list[Device] = ["cpu"] if why_no_cuda() else ["cpu", "cuda"]
    for device in devices:
        for name in shipped():
            yield attempt("model", f"{name} on {device}", partial(_check_model, name, device))
