"""The first step, which uses no image's label: a scale, and the colours and the layers at it."""

from dataclasses import dataclass

import numpy as np
import torch

from conceptlens.images import Pixels, Preprocessing
from conceptlens.runtime.model import Model

from ..data.cache import to_tensor
from .fitting import Fitting
from .images import LocalImages
from .network import Network, Reading

_ZOOMS = (0.45, 0.55, 0.67, 0.82, 1.0, 1.25, 1.55)
_HUE_TURNS = (0, -35, 35, -70, 70)  # degrees. A descent alone doesn't find its way round so far.
_IMAGES_TO_TRY = 15
# Another zoom or hue must bring the distance below these shares. Enlarging cuts some of the image
# off, and lowers the distance also by smoothing noise.
_TO_REDUCE, _TO_ENLARGE, _TO_TURN = 1.0, 0.75, 0.7


@dataclass(frozen=True)
class Match:
    preprocessing: Preprocessing
    images: LocalImages
    network: Network
    reading: Reading
    """Of the labelled images."""

    def distance(self) -> float:
        """Return how far a typical image is from the nearest label. The model's own have 1."""
        home = self.network.home
        labels = len(home.prevalence)
        expected = home.expected(torch.cat([torch.eye(labels), torch.zeros(1, labels)]))
        nearest = torch.cdist(self.reading.gaps, expected).amin(1).square()
        return float(nearest.median() / home.usual_distance)


def matched(model: Model, images: LocalImages) -> Match:
    """Fit at the model's own scale and at the most promising other one, and return the better."""
    network, own = Network(model), model.manifest.preprocessing
    shares = np.nan_to_num(images.targets[images.labelled]).mean(0, keepdims=True)
    expected = network.home.expected(torch.tensor(shares))[0]

    def first_gap(pixels: Pixels, turn: float) -> float:
        network.match_tone(to_tensor(pixels), turn)
        return float((network.read(pixels).gaps.mean(0) - expected).square().sum())

    def fitted(preprocessing: Preprocessing) -> Match:
        framed = images.at_zoom(preprocessing)
        pixels = framed.pixels[framed.labelled]
        network.match_tone(to_tensor(pixels), turn)
        result = Fitting(model, framed).without_labels(network)
        return Match(preprocessing, framed, result, result.read(pixels))

    some = images.framed_by(own, _IMAGES_TO_TRY)
    turns = _HUE_TURNS if own.channels == 3 else [0]
    turn = min(turns, key=lambda each: first_gap(some, each) / (_TO_TURN if each else 1))
    scales = (own.model_copy(update={"zoom": zoom}) for zoom in _ZOOMS)
    best = min(scales, key=lambda e: first_gap(images.framed_by(e, _IMAGES_TO_TRY), turn))
    as_it_is = fitted(own)
    other = as_it_is if best == own else fitted(best)
    needed = _TO_ENLARGE if best.zoom > own.zoom else _TO_REDUCE
    return other if other.distance() < needed * as_it_is.distance() else as_it_is
