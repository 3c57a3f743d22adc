"""Pictures that a model draws without being given an image."""

from PIL import Image

from ..arrays import Floats
from ..errors import Unsupported
from ..explain.canvas import Canvas, to_image
from ..runtime.model import Model
from .layout import captioned


def sample(model: Model, label: str | None, size: int, caption: bool) -> Image.Image:
    """A typical training image, or one with that label."""
    _need_samples(model)
    index = model.classifier.index(label) if label else None
    return _enlarged(model, model.concepts.sample(index), size, caption)


def prototype(model: Model, concept: str, slot: int, size: int, caption: bool) -> Image.Image:
    """A typical image with that slot."""
    _need_samples(model)
    return _enlarged(model, model.concepts.prototype(concept, slot), size, caption)


def _need_samples(model: Model) -> None:
    if not model.can("sample"):
        raise Unsupported("This model draws no pictures of its own.")


def _enlarged(model: Model, picture: Floats, size: int, caption: bool) -> Image.Image:
    return captioned(Canvas(model, to_image(picture), size).original, caption)
