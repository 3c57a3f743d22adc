"""Reference outputs: what each graph gave, when the bundle was made, for inputs made by a formula.

Hashes show that the files are whole. These show that this runtime and device compute them right.
"""

import math
from collections.abc import Iterable

import numpy as np

from ..bundle.store import Bundle
from ..errors import InvalidBundle
from .model import Model
from .sessions import BYTES, CUDA, Arrays, Graph

_ROWS = 2  # of the inputs
_KEPT = 12  # values of each output
_TOLERANCE = 1e-3


def _probe(graph: Graph, rows: int) -> Arrays:
    """Fixed inputs for a graph: a triangle wave for bytes, and a sine for floats.

    The first rows are the same for any number of rows. Stored bundles depend on these formulas.
    """
    inputs: Arrays = {}
    for number, (name, (shape, kind)) in enumerate(graph.inputs.items()):
        steps = np.arange(rows * math.prod(shape)).reshape(rows, *shape)
        if kind == BYTES:
            inputs[name] = (64 + np.abs(steps * 7 // 5 % 254 - 127)).astype(np.uint8)
        else:
            inputs[name] = np.sin(steps * (1.7 + number)).astype(np.float32)
    return inputs


def _outputs(graph: Graph, rows: int) -> dict[str, list[float]]:
    """Evenly spaced values from the first rows of each output."""
    kept = {}
    for name, output in graph(**_probe(graph, rows)).items():
        values = output[:_ROWS].ravel()
        places = np.linspace(0, len(values) - 1, min(_KEPT, len(values))).astype(int)
        kept[name] = values[places].tolist()
    return kept


def with_reference(bundle: Bundle) -> Bundle:
    """The bundle with each graph's reference outputs, computed on the CPU."""
    reference = {}
    for file, content in bundle.files.items():
        if file.endswith(".onnx"):
            outputs = _outputs(Graph(file, content, "cpu", 1), _ROWS)
            reference[file] = {
                name: [float(f"{value:.6g}") for value in values]
                for name, values in outputs.items()
            }
    return bundle.changed(reference=reference)


def _largest_error(found: list[float], expected: list[float]) -> float:
    if not expected or len(found) != len(expected):
        return math.inf
    return float(np.abs(np.subtract(found, expected)).max())


def warm_and_check(model: Model, only: Iterable[str] | None = None) -> None:
    """Runs every graph at each batch size that needs warming, and compares it with the bundle."""
    for stem in list(only or model.graphs):
        graph = model.graphs[stem]
        reference = model.manifest.reference.get(f"{stem}.onnx", {})
        batch_sizes = graph.cuda_batches if graph.provider == CUDA else [_ROWS]
        for rows in batch_sizes:
            found = _outputs(graph, rows)
            for name, expected in reference.items():
                error = _largest_error(found.get(name, []), expected)
                if not error <= _TOLERANCE * max([1, *map(abs, expected)]):
                    raise InvalidBundle(
                        f"With {graph.provider}, the {stem} of {model.id.name} misses its"
                        f" reference output {name!r} by {error:.2g}. Try another device, or the"
                        " version of ONNX Runtime in constraints.txt."
                    )
