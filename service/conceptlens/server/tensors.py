"""The Open Inference Protocol's bodies: JSON, perhaps followed by binary tensors."""

import base64
import json
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from ..errors import InvalidRequest, TooLarge
from ..limits import MAX_BATCH_IMAGES
from ..schema import describe

LENGTH_HEADER = "Inference-Header-Content-Length"
_LENGTH = struct.Struct("<I")


class _Tensor(BaseModel):
    name: str
    parameters: dict[str, bool | int | float | str] = {}


class _Input(_Tensor):
    datatype: str
    data: list[str] | list[list[str]] | None = None


class InferenceRequest(BaseModel):
    id: str | None = Field(default=None, max_length=1000)
    parameters: dict[str, bool | int | float | str] = {}
    inputs: list[_Input] = Field(max_length=1)
    outputs: list[_Tensor] = Field(default=[], max_length=16)


def _elements(data: memoryview) -> list[bytes]:
    """Each has its length before it."""
    elements: list[bytes] = []
    while data and len(elements) <= MAX_BATCH_IMAGES:
        end = _LENGTH.size + (_LENGTH.unpack_from(data)[0] if len(data) >= _LENGTH.size else 0)
        if end > len(data):
            raise InvalidRequest("The binary tensor is cut short.")
        elements.append(bytes(data[_LENGTH.size : end]))
        data = data[end:]
    return elements


def parse_request(body: bytes, json_length: str | None) -> tuple[InferenceRequest, list[bytes]]:
    """The request and its image files. In JSON they are in base64."""
    if json_length is not None and not (json_length.isdecimal() and len(json_length) < 12):
        raise InvalidRequest(f"{LENGTH_HEADER} must be a number.")
    end = len(body) if json_length is None else int(json_length)
    try:
        request = InferenceRequest.model_validate_json(body[:end])
    except ValidationError as error:
        raise InvalidRequest(describe(error)) from error
    if [(each.name, each.datatype) for each in request.inputs] != [("image", "BYTES")]:
        raise InvalidRequest("The one input is `image`, of the datatype BYTES: image files.")
    data = request.inputs[0].data
    if data is None:
        images = _elements(memoryview(body)[end:])
    else:
        texts = [text for each in data for text in ([each] if isinstance(each, str) else each)]
        try:
            images = [base64.b64decode(text, validate=True) for text in texts]
        except ValueError:
            raise InvalidRequest("In JSON, each image is its file in base64.") from None
    if not images:
        raise InvalidRequest("The input `image` is empty.")
    if len(images) > MAX_BATCH_IMAGES:
        raise TooLarge(f"A request may hold at most {MAX_BATCH_IMAGES} images.")
    return request, images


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
