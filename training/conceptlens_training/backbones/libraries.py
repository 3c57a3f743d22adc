"""The libraries that backbones come from. The first that takes a name is asked for it."""

from torch import nn

from .hugging_face import Transformers
from .library import Description, Library

LIBRARIES: dict[str, Library] = {"transformers": Transformers()}


def fetch(name: str) -> tuple[nn.Module, Description]:
    return next(each for each in LIBRARIES.values() if each.takes(name)).fetch(name)
