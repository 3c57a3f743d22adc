"""Brings an earlier format's manifest up to today's, in memory. A bundle keeps its version.

Each step has its own schema of the fields that it changes. Other fields pass through.
"""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from ..util.schema import Strict

Record = dict[str, Any]


class _Concept1(Strict):
    id: str
    low: float = 0.0
    high: float = 0.0
    slots: list[Record] = []
    source: str | None = None
    scale: tuple[float, float] | None = None


class _Manifest1(BaseModel):
    labels: list[Record]
    concepts: list[_Concept1]
    training: Record


def _tagged(concept: _Concept1) -> Record:
    """Format 1 told a discrete concept by its having slots."""
    if concept.slots:
        return {"type": "slots", **concept.model_dump(include={"id", "source", "slots"})}
    return {"type": "continuous", **concept.model_dump(exclude={"slots"})}


def _head_weights(files: Mapping[str, bytes]) -> Record | None:
    """Format 1 had them only as the constants of its graph."""
    import onnx  # slow to import, and today's format doesn't need it

    if "head.onnx" not in files:
        return None
    constants = onnx.load_from_string(files["head.onnx"]).graph.initializer
    return {
        constant.name: onnx.numpy_helper.to_array(constant).tolist()
        for constant in constants
        if constant.name in ("weights", "baseline", "centre")
    }


def _map_geometry(files: Mapping[str, bytes]) -> Record | None:
    """Format 1's encoders shifted their cells themselves. One cell alone makes no map."""
    import onnx

    for output in onnx.load_from_string(files.get("encoder.onnx", b"")).graph.output:
        if output.name == "cells":
            rows, columns = (axis.dim_value for axis in output.type.tensor_type.shape.dim[2:])
            if rows > 1:
                return {"rows": rows, "columns": columns, "shift": 0.0}
    return None


def _from_format_1(record: Record, files: Mapping[str, bytes]) -> Record:
    old = _Manifest1.model_validate(record)
    geometry = _map_geometry(files)
    capabilities = ["predict", "traverse", "intervene", "sample"]
    if old.labels:
        capabilities.append("counterfactual")
    if geometry:
        capabilities.append("locate")
    capabilities.append("slots" if any(concept.slots for concept in old.concepts) else "retire")
    return {
        **record,
        "format": 2,
        "capabilities": capabilities,
        "concepts": [_tagged(concept) for concept in old.concepts],
        "head": _head_weights(files),
        "map": geometry,
        "training": {"format": 1, "values": old.training},
    }


class _Manifest2(BaseModel):
    labels: list[Record]
    concepts: list[Record]
    parent: Record | None = None


def _from_format_2(record: Record, files: Mapping[str, bytes]) -> Record:
    """Format 2 knew of its lineage only the parent, and built the offset of a share into the code.

    Of the operating points, only which labels are unreported can be told from what it stored.
    """
    old = _Manifest2.model_validate(record)
    unreported = [str(label.get("name")) for label in old.labels if label.get("reported") is False]
    is_quantised = record.get("kind") == "parts" and b"QuantizeLinear" in files.get(
        "encoder.onnx", b""
    )
    lineage = {
        "mode": "new" if not old.parent else "revise" if old.parent.get("feedback") else "adapt",
        "parent": old.parent,
        "operating_points": {"by_label": dict.fromkeys(unreported, {"measure": "unreported"})},
        "precision": "int8" if is_quantised else "float32",
    }
    concepts = [
        each | {"share_offset": 0.005} if each.get("type") == "parts" else each
        for each in old.concepts
    ]
    rest = {name: value for name, value in record.items() if name != "parent"}
    return rest | {"format": 3, "concepts": concepts, "lineage": lineage}


_STEPS = {1: _from_format_1, 2: _from_format_2}


def upgrade(record: Record, files: Mapping[str, bytes]) -> Record:
    """A manifest's JSON in today's format. `files` are the bundle's, by name."""
    while record["format"] in _STEPS:
        record = _STEPS[record["format"]](record, files)
    return record
