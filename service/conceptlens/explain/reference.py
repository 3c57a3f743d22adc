"""Reference outputs: what each graph gave, when the bundle was made, for inputs made by a formula.

Hashes show that the files are whole. These show that this runtime and device compute them right.
"""

import math

import numpy as np

from ..bundle.store import Bundle
from ..errors import InvalidBundle
from .predictor import Predictor
from .sessions import BYTES, CUDA, CUDA_BATCHES, Arrays, Graph

_ROWS, _KEPT = 2, 12  # inputs; values kept of each output
_TOLERANCE = 1e-3


def _probe(graph: Graph, rows: int) -> Arrays:
    """Waves. The first rows are the same for any number of rows. Stored bundles depend on this."""
    inputs: Arrays = {}
    for number, (name, (shape, kind)) in enumerate(graph.inputs.items()):
        steps = np.arange(rows * math.prod(shape)).reshape(rows, *shape)
        if kind == BYTES:
            inputs[name] = (64 + np.abs(steps * 7 // 5 % 254 - 127)).astype(np.uint8)
        else:
            inputs[name] = np.sin(steps * (1.7 + number)).astype(np.float32)
    return inputs


def _outputs(graph: Graph, rows: int) -> dict[str, list[float]]:
    return {
        name: flat[np.linspace(0, len(flat) - 1, min(_KEPT, len(flat))).astype(int)].tolist()
        for name, output in graph(**_probe(graph, rows)).items()
        for flat in [output[:_ROWS].ravel()]
    }


def with_reference(bundle: Bundle) -> Bundle:
    reference = {
        file: {
            name: [float(f"{value:.6g}") for value in values]
            for name, values in _outputs(Graph(file, content, "cpu", 1), _ROWS).items()
        }
        for file, content in bundle.files.items()
        if file.endswith(".onnx")
    }
    return bundle.changed(reference=reference)


def warm_and_check(predictor: Predictor) -> None:
    """Runs every graph at each batch size that needs warming, and compares it with the bundle."""
    for stem, graph in predictor.graphs.items():
        for rows in CUDA_BATCHES if graph.provider == CUDA else [_ROWS]:
            found = _outputs(graph, rows)
            for name, expected in predictor.manifest.reference.get(f"{stem}.onnx", {}).items():
                error = math.inf
                if expected and len(found.get(name, ())) == len(expected):
                    error = np.abs(np.subtract(found[name], expected)).max()
                if not error <= _TOLERANCE * max([1, *map(abs, expected)]):
                    raise InvalidBundle(
                        f"With {graph.provider}, the {stem} of {predictor.id.name} misses its"
                        f" reference output {name!r} by {error:.2g}. Try another device, or the"
                        " version of ONNX Runtime in constraints.txt."
                    )
