"""Pictures that a model draws without being given an image."""

from PIL import Image

from ..drawing.canvas import Canvas, check_side, to_image
from ..drawing.layout import captioned
from ..errors import Unsupported
from ..runtime.model import Model
from ..util.arrays import Floats
from .examples import patch


def sample(model: Model, label: str | None, size: int, caption: bool) -> Image.Image:
    """A typical training image, or one with that label."""
    _need_samples(model)
    index = model.classifier.index(label) if label else None
    return _enlarged(model, model.concepts.sample(index), size, caption)


def prototype(
    model: Model, concept: str, slot: int | None, size: int, caption: bool
) -> Image.Image:
    """A typical image with much of the concept, or with that slot. A part is shown close up."""
    _need_samples(model)
    picture = model.concepts.prototype(concept, slot)
    share = model.concepts.prototype_side
    if share == 1:
        return _enlarged(model, picture, size, caption)
    check_side(size)
    image = to_image(picture)
    cells = model.encode([model.read(image)])[0].cells
    assert cells is not None
    return captioned(patch(image, cells[model.concepts.index(concept)], share, size), caption)


def sample_to_sweep(model: Model, concept: str, size: int) -> Image.Image:
    """A synthetic image on which a traversal shows the concept well."""
    _need_samples(model)
    return _enlarged(model, model.concepts.sample_to_sweep(concept), size, caption=False)


def _need_samples(model: Model) -> None:
    if not model.can("sample"):
        raise Unsupported("This model draws no pictures of its own.")


def _enlarged(model: Model, picture: Floats, size: int, caption: bool) -> Image.Image:
    return captioned(Canvas(model, to_image(picture), size).original, caption)
