"""Pictures that a model draws without being given an image."""

from contextlib import suppress

import numpy as np
from PIL import Image

from ..concepts.domains import Choices
from ..drawing.canvas import Canvas, check_side, to_image
from ..drawing.layout import captioned
from ..errors import InvalidRequest, NotFound, Unsupported
from ..runtime.maps import concept_cells
from ..runtime.model import Model
from ..runtime.painters import Painter
from ..util.arrays import Floats
from .examples import patch

_CLOSE_UP = 0.4  # the side of what is shown of a part's prototype, as a share of the image's


def sample(model: Model, label: str | None, size: int, caption: bool) -> Image.Image:
    """Draw a typical training image, or one with that label."""
    painter = _sampler(model)
    index = model.classifier.index(label) if label else None
    return _enlarged(model, painter.sample(index), size, caption)


def prototype(
    model: Model, concept: str, slot: int | None, size: int, caption: bool
) -> Image.Image:
    """Draw a typical image with much of the concept, or with that slot. A part is seen close."""
    painter, index = _sampler(model), model.concepts.index(concept)
    domain = model.concepts.domains[index]
    if concept not in painter.concepts:
        raise Unsupported(f"This model can't draw {concept}. See `conceptlens examples`.")
    if isinstance(domain, Choices) and slot is None:
        raise InvalidRequest("This concept has a prototype for each slot. Say which slot.")
    if not isinstance(domain, Choices) and slot is not None:
        raise Unsupported("This concept has no slots.")
    picture = painter.prototype(index, np.inf if slot is None else slot)
    if not domain.can_be_absent:
        return _enlarged(model, picture, size, caption)
    check_side(size)
    image = to_image(picture)
    cells = concept_cells(model, model.encode([model.read(image)])[0].cells).get(concept)
    return captioned(patch(image, cells, _CLOSE_UP, size), caption)


def sample_to_sweep(model: Model, concept: str, size: int) -> Image.Image:
    """Draw an image on which a traversal shows the concept well. A part needs one that has it."""
    painter = _sampler(model)
    if painter.repaints_regions and concept in painter.concepts:
        with suppress(NotFound):
            picture = painter.prototype(model.concepts.index(concept), np.inf)
            return _enlarged(model, picture, size, caption=False)
    return _enlarged(model, painter.sample(), size, caption=False)


def _sampler(model: Model) -> Painter:
    if not (model.painter and model.can("sample")):
        raise Unsupported("This model draws no pictures of its own.")
    return model.painter


def _enlarged(model: Model, picture: Floats, size: int, caption: bool) -> Image.Image:
    return captioned(Canvas(model, to_image(picture), size).original, caption)
