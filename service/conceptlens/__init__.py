"""Image classifiers that decide through visible concepts. Research software, not a medical device.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import ConceptLensError
from .version import __version__ as __version__

if TYPE_CHECKING:
    from .api import (
        Model,
        Prediction,
        adapt,
        calibrate,
        compare,
        describe,
        evaluate,
        export,
        load,
        score,
        train,
    )

__all__ = [
    "ConceptLensError",
    "Model",
    "Prediction",
    "adapt",
    "calibrate",
    "compare",
    "describe",
    "evaluate",
    "export",
    "load",
    "score",
    "train",
]


def __getattr__(name: str) -> object:
    """Imports on first use, so that the command starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".api", __name__), name)
