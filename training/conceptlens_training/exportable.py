"""What a kind of model hands to `export`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from conceptlens.bundle.graphs import Floats, Head
from conceptlens.bundle.manifest import Concept


@dataclass(frozen=True)
class GraphSource:
    module: nn.Module
    inputs: dict[str, Tensor]
    """A batch made from real images."""
    outputs: Sequence[str]


@dataclass(frozen=True)
class Exportable:
    graphs: dict[str, GraphSource]
    state: dict[str, Tensor]
    """Every weight, under the name that it has in the graphs."""
    head: Head | None
    logits: Tensor | None
    """The torch model's own, for the images in the encoder's inputs."""
    concepts: list[Concept]
    typical: Callable[[NDArray[np.bool_]], Floats]
    """A code and a style that stand for the chosen training images."""
    feature_blocks: list[int]
