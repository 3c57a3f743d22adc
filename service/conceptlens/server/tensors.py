"""The Open Inference Protocol's bodies: JSON, perhaps followed by binary tensors."""

import base64
import json
import math
import struct
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json, to_json

from ..errors import InvalidRequest, TooLarge
from ..limits import MAX_BATCH_IMAGES, MAX_JSON_BYTES, MAX_JSON_VALUES, check_bytes
from ..util.schema import describe

LENGTH_HEADER = "Inference-Header-Content-Length"
_LENGTH = struct.Struct("<I")
_PIXEL_TYPES = {"UINT8": "u1", "UINT16": "<u2", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8"}
_CHANNELS = (1, 3, 4)

Image = bytes | NDArray[Any]
"""An image file, or pixels as (height, width) or (height, width, channels)."""


class _Tensor(BaseModel):
    name: str
    parameters: dict[str, bool | int | float | str] = {}


class _Input(_Tensor):
    datatype: str
    shape: list[Annotated[int, Field(ge=0)]] = Field(max_length=4)


class InferenceRequest(BaseModel):
    id: str | None = Field(default=None, max_length=1000)
    parameters: dict[str, bool | int | float | str] = {}
    inputs: list[_Input] = Field(max_length=1)
    outputs: list[_Tensor] = Field(default=[], max_length=16)


def _description_and_data(text: bytes) -> tuple[InferenceRequest, Any]:
    """Check all of the JSON but its `data`, for which pydantic would make an error a number."""
    if text.count(b",") + text.count(b"[") + text.count(b"{") > MAX_JSON_VALUES:
        raise TooLarge(
            f"The JSON may hold at most {MAX_JSON_VALUES:,} values. Send a binary tensor."
        )
    try:
        parsed = from_json(text)
    except ValueError as error:
        raise InvalidRequest(f"The body isn't JSON: {error}") from error
    data = None
    match parsed:
        case {"inputs": [*inputs]}:
            for each in inputs:
                data = each.pop("data", None) if isinstance(each, dict) else None
    check_bytes(len(to_json(parsed)), MAX_JSON_BYTES)
    try:
        return InferenceRequest.model_validate(parsed), data
    except ValidationError as error:
        raise InvalidRequest(describe(error)) from error


def _files_in_binary(data: memoryview) -> list[bytes]:
    """Each file has its length before it."""
    files: list[bytes] = []
    while data and len(files) <= MAX_BATCH_IMAGES:
        end = _LENGTH.size + (_LENGTH.unpack_from(data)[0] if len(data) >= _LENGTH.size else 0)
        if end > len(data):
            raise InvalidRequest("The binary tensor is cut short.")
        files.append(bytes(data[_LENGTH.size : end]))
        data = data[end:]
    return files


def _files_in_json(data: Any) -> list[bytes]:
    try:
        texts = [text for each in data for text in (each if isinstance(each, list) else [each])]
        return [base64.b64decode(text, validate=True) for text in texts[: MAX_BATCH_IMAGES + 1]]
    except (ValueError, TypeError):
        raise InvalidRequest("In JSON, each image is its file in base64.") from None


def _pixels(tensor: _Input, data: Any, binary: memoryview) -> NDArray[Any]:
    """Return the images with their channels last, whether they came first or last."""
    shape, kind = tensor.shape, np.dtype(_PIXEL_TYPES[tensor.datatype])
    channels_first = len(shape) == 4 and shape[3] not in _CHANNELS
    if len(shape) < 3 or not all(shape) or (channels_first and shape[1] not in _CHANNELS):
        raise InvalidRequest(
            "Pixels have the shape [images, channels, height, width], [images, height, width,"
            f" channels] or [images, height, width]. This tensor has {shape}."
        )
    try:
        values = np.frombuffer(binary, kind) if data is None else _numbers(data, kind)
        pixels = values.reshape(shape)
    except (ValueError, TypeError):
        raise InvalidRequest(
            f"The shape {shape} needs {math.prod(shape):,} {tensor.datatype} numbers."
        ) from None
    if kind.kind == "f" and not 0 <= pixels.min() <= pixels.max() <= 255:
        raise InvalidRequest(
            "Floats must run from 0 to 1, or from 0 to 255. Don't normalise them: the model does."
        )
    return pixels.transpose(0, 2, 3, 1) if channels_first else pixels


def _numbers(data: Any, kind: np.dtype[Any]) -> NDArray[Any]:
    exact = np.array(data, np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        values = exact.astype(kind)
    if kind.kind == "u" and (values != exact).any():
        raise ValueError
    return values


def parse_request(body: bytes, json_length: str | None) -> tuple[InferenceRequest, Sequence[Image]]:
    """Return the request and its images. Its datatype and shape are checked before its data."""
    if json_length is not None and not (json_length.isdecimal() and len(json_length) < 12):
        raise InvalidRequest(f"{LENGTH_HEADER} must be a number.")
    end = len(body) if json_length is None else int(json_length)
    request, data = _description_and_data(body[:end])
    if [each.name for each in request.inputs] != ["image"]:
        raise InvalidRequest("The one input is `image`: image files as BYTES, or pixels.")
    (tensor,), binary = request.inputs, memoryview(body)[end:]
    if tensor.datatype not in ("BYTES", *_PIXEL_TYPES):
        raise InvalidRequest(
            f"The datatype must be BYTES for files, or for pixels one of {', '.join(_PIXEL_TYPES)}."
        )
    count = math.prod(tensor.shape if tensor.datatype == "BYTES" else tensor.shape[:1])
    if count > MAX_BATCH_IMAGES:
        raise TooLarge(f"A request may hold at most {MAX_BATCH_IMAGES} images.")
    if not count:
        raise InvalidRequest("The input `image` is empty.")
    if tensor.datatype != "BYTES":
        return request, list(_pixels(tensor, data, binary))
    files = _files_in_binary(binary) if data is None else _files_in_json(data)
    if len(files) != count:
        raise InvalidRequest(f"The shape {tensor.shape} doesn't fit the number of files.")
    return request, files


def write_response(
    request: InferenceRequest, header: dict[str, Any], outputs: Mapping[str, Sequence[Any]]
) -> tuple[bytes, int | None]:
    """The body, and its JSON's length if tensors follow. An output is numbers, or else strings."""
    described, tensors = [], []
    for wanted in request.outputs or [_Tensor(name=name) for name in outputs]:
        values = outputs[wanted.name]
        entry: dict[str, Any]
        if isinstance(values[0], str):
            entry = {"datatype": "BYTES", "shape": [len(values)], "data": values}
            raw = b"".join(_LENGTH.pack(len(text)) + text for text in map(str.encode, values))
        else:
            array = np.array(values, "<f4")
            entry = {"datatype": "FP32", "shape": array.shape, "data": array.ravel().tolist()}
            raw = array.tobytes()
        if wanted.parameters.get("binary_data", request.parameters.get("binary_data_output")):
            del entry["data"]
            entry["parameters"] = {"binary_data_size": len(raw)}
            tensors.append(raw)
        described.append({"name": wanted.name, **entry})
    identity = {"id": request.id} if request.id else {}
    text = json.dumps(header | identity | {"outputs": described}).encode()
    return text + b"".join(tensors), len(text) if tensors else None
