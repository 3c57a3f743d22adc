"""What the parts model needs of a library of pretrained networks. An adapter provides it."""

from collections.abc import Sequence
from typing import Any, Protocol

from torch import Tensor, nn

from conceptlens.util.schema import Strict

from .sources import Source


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
    def takes(self, config: dict[str, Any]) -> bool:
        """Return whether a model with that `config.json` is one for this library."""

    def fetch(self, source: Source) -> tuple[nn.Module, Description]:
        """Return the whole pretrained network. Read only safetensors, and run none of its code.

        A type of network that can't serve is refused before its weights are asked for.
        """

    def build(self, description: Description) -> nn.Module:
        """Return the whole network with random weights."""

    def block_count(self, network: Any) -> int:
        """Return the number of blocks whose outputs can describe a patch."""

    def usual_layers(self, network: Any) -> Sequence[int]:
        """Return middle blocks: the last know ImageNet's objects, and not where things are."""

    def cut(self, network: Any, layers: Sequence[int]) -> list[nn.Module]:
        """Make `maps` give the outputs of those blocks, counted from 1, and delete the later ones.

        Return the blocks that are left.
        """

    def maps(self, network: Any, images: Tensor) -> list[Tensor]:
        """Return those outputs, each (images, channels, rows, columns), for normalised images."""
