"""A bundle with all three types of concept, made by adding two to a shipped parts model."""

import numpy as np
import onnx

from conceptlens.bundle.graphs import Head
from conceptlens.bundle.store import Bundle, find
from conceptlens.concepts.continuous import ContinuousConcept
from conceptlens.concepts.names import Annotations
from conceptlens.concepts.slots import Slot, SlotConcept
from conceptlens.reports.publish import publish
from conceptlens.runtime.reference import with_reference

NUMBER = ContinuousConcept(id="c20", source="size", low=-2, high=2, scale=(12, 3))
CHOICE = SlotConcept(id="c21", source="stain", slots=(Slot(share=1 / 3),) * 3)
# Both read the mean patch: the number is one projection of it, and the slot the highest of three.
MORE_CODE = """
more () => () {
    pooled = ReduceMean <keepdims = 0> (patches, grid_axes)
    number = MatMul(pooled, to_number)
    scores = MatMul(pooled, to_scores)
    choice = Hardmax <axis = 1> (scores)
    code = Concat <axis = 1> (parts_code, number, choice)
}
"""


def _with_more_code(content):
    model, random = onnx.load_from_string(content), np.random.default_rng(0)
    graph = model.graph
    for node in graph.node:
        node.output[:] = ["parts_code" if name == "code" else name for name in node.output]
    graph.node.extend(onnx.parser.parse_graph(MORE_CODE).node)
    embedding = graph.input[0].type.tensor_type.shape.dim[-1].dim_value
    arrays = {
        "grid_axes": np.array([1, 2]),
        "to_number": random.normal(size=(embedding, 1)).astype(np.float32),
        "to_scores": random.normal(size=(embedding, 3)).astype(np.float32),
    }
    graph.initializer.extend(onnx.numpy_helper.from_array(v, name) for name, v in arrays.items())
    graph.output[0].type.tensor_type.shape.dim[1].dim_value += 4
    return model.SerializeToString()


def write_mixed(folder):
    parts = Bundle.read(find("blood"))
    old, head = parts.manifest, parts.manifest.head.as_arrays()
    weights = np.random.default_rng(1).normal(scale=0.3, size=(len(old.labels), 4))
    wider = Head(np.hstack([head.weights, weights]), head.baseline, np.pad(head.centre, (0, 4)))
    mixed = parts.changed(
        {"codebooks.onnx": _with_more_code(parts.files["codebooks.onnx"])},
        concepts=(*old.concepts, NUMBER, CHOICE),
        map=old.map.model_copy(update={"concepts": tuple(each.id for each in old.concepts)}),
        capabilities=(*old.capabilities, "slots"),
    )
    publish(
        with_reference(mixed.with_head(wider)),
        folder / "mixed",
        Annotations(concept_space=old.concept_space),
    )
