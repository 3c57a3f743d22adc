"""The libraries that backbones come from. The first that takes a model is asked for it."""

from torch import nn

from .from_timm import Timm
from .from_transformers import Transformers
from .library import Description, Library
from .sources import CONFIG, Source

LIBRARIES: dict[str, Library] = {"timm": Timm(), "transformers": Transformers()}


def fetch(name: str) -> tuple[nn.Module, Description]:
    source = Source.find(name)
    config = source.settings(CONFIG)
    return next(each for each in LIBRARIES.values() if each.takes(config)).fetch(source)
