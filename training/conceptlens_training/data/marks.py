"""Draws callipers and text into images, as a scanner does, for a model to learn to ignore."""

import string

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor


def _drawing(side: int, random: np.random.Generator) -> np.ndarray:
    """Return how far each pixel is covered, from 0 to 255."""
    layer = Image.new("L", (side, side))
    draw, arm = ImageDraw.Draw(layer), side * random.uniform(0.008, 0.02)
    centre = random.uniform(0.25, 0.75, 2) * side
    for _ in range(random.integers(1, 4)):
        reach = random.uniform(-0.2, 0.2, 2) * side
        ends = centre - reach, centre + reach
        for x, y in ends:
            slant = arm * random.integers(2)
            draw.line((x - arm, y - slant, x + arm, y + slant), 255)
            draw.line((x + slant, y - arm, x - slant, y + arm), 255)
        for x, y in np.linspace(*ends, random.choice([0, 12, 24])):
            draw.point((x, y), 255)
    font = ImageFont.load_default(max(6, side * random.uniform(0.025, 0.05)))
    for _ in range(random.integers(3)):
        text = "".join(random.choice(list(string.ascii_uppercase + string.digits + "    "), 12))
        draw.text(tuple(random.uniform(0, 0.9, 2) * side), text, 255, font)
    return np.asarray(layer)


def with_marks(images: Tensor, share: float) -> Tensor:
    """Draw them into about that share of the images."""
    if not share:
        return images
    random = np.random.default_rng(int(torch.randint(2**31, ())))
    layers = np.zeros((len(images), 1, *images.shape[2:]), np.uint8)
    for row in np.flatnonzero(random.random(len(images)) < share):
        layers[row] = _drawing(images.shape[2], random)
    return images + (1 - images) * torch.tensor(layers, device=images.device) / 255
