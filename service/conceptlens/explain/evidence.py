"""Draws an evidence map over its image."""

import numpy as np
from PIL import Image

from ..arrays import Floats
from ..runtime.model import Model
from .canvas import Canvas


def overlay(model: Model, canvas: Canvas, cells: Floats) -> tuple[Image.Image, float]:
    """The map over the image, and the value that gets the full colour."""
    full = max(float(np.abs(cells).max()), model.concepts.least_full_colour)
    return canvas.overlaid(cells / full), full
