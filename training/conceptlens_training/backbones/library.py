"""What the parts model needs of a library of pretrained networks. An adapter provides it."""

from collections.abc import Sequence
from typing import Any, Protocol

from torch import Tensor, nn

from conceptlens.util.schema import Strict


class Description(Strict):
    """All that is needed, beside the weights, to build a backbone again without its source."""

    name: str
    """With the commit, if it is from a hub. Of a folder, only its own name."""
    library: str = "transformers"
    """The key of its adapter in `LIBRARIES`."""
    architecture: dict[str, Any]
    """What its library builds it from."""
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    """By which it expects each colour to be normalised."""


class Library(Protocol):
    def takes(self, name: str) -> bool:
        """Return whether that name or folder is one for this library."""

    def fetch(self, name: str) -> tuple[nn.Module, Description]:
        """Return the whole pretrained network. Read only safetensors, and run none of its code."""

    def build(self, description: Description) -> nn.Module:
        """Return the whole network with random weights."""

    def blocks(self, network: Any) -> nn.ModuleList | None:
        """Return the network's own list of blocks, from which the upper ones are then deleted."""

    def choose_outputs(self, network: Any, layers: Sequence[int]) -> None:
        """Make `maps` give the outputs of those blocks, counted from 1."""

    def maps(self, network: Any, images: Tensor) -> list[Tensor]:
        """Return each chosen block's output, as (images, channels, rows, columns)."""
