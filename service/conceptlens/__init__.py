"""Image classifiers that decide through visible concepts. Research software, not a medical device.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import ConceptLensError

if TYPE_CHECKING:
    from .evaluation.calibrate import calibrate
    from .evaluation.evaluate import evaluate
    from .explain.model import Model, load
    from .explain.results import Prediction

__version__ = "0.1.0"
__all__ = ["ConceptLensError", "Model", "Prediction", "calibrate", "evaluate", "load"]

_HOMES = {
    "Model": ".explain.model",
    "load": ".explain.model",
    "Prediction": ".explain.results",
    "calibrate": ".evaluation.calibrate",
    "evaluate": ".evaluation.evaluate",
}


def __getattr__(name: str) -> object:
    """Imports on first use, so that the command starts quickly."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
