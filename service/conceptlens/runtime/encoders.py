"""Each method's way from pixels to a code, through the graphs of its bundles."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from ..choices import Kind
from ..concepts.vocabulary import Vocabulary
from ..images import Pixels
from ..util.arrays import Floats

RunGraph = Callable[..., dict[str, NDArray[Any]]]
"""An ONNX graph: from named inputs to named outputs."""

_PATCHES = 16  # along each side, for the error of the worst patch


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """What an encoder finds in a batch of images. `encoding[row]` drops the first axis."""

    code: Floats
    """(images, columns): the head's input."""
    features: Floats
    """(images, features), by which familiarity is judged."""
    cells: Floats | None = None
    """(images, concepts with a map, rows, columns): each activation, split over the image. A
    supervised concept's cells sum to 1, and say where it was read."""
    similarities: Floats | None = None
    """Shaped like the code: how like each choice the image is. Without it, the code stands in."""
    deviation: Floats | None = None
    """Shaped like the code: the posterior's standard deviation."""
    style: Floats | None = None
    """(images, style latents): what a decoder needs beside the code."""
    style_deviation: Floats | None = None
    patches: Floats | None = None
    """(images, rows, columns, embedding): what a codebook of parts reads, and its painter too."""

    def __getitem__(self, row: int) -> Self:
        return self._with_each_array(lambda array: array[row])

    def with_codes(self, codes: Floats) -> Self:
        """Return a batch that differs from this one image's encoding only in the code."""
        copies = self._with_each_array(lambda array: np.repeat(array[None], len(codes), axis=0))
        return replace(copies, code=codes)

    def _with_each_array(self, change: Callable[[Floats], Floats]) -> Self:
        arrays = {name: change(array) for name, array in vars(self).items() if array is not None}
        return type(self)(**arrays)


class Encoder(Protocol):
    graphs: Mapping[str, RunGraph]
    features_are_errors: bool
    """If so, only large features are unfamiliar."""

    def encode(self, pixels: Pixels) -> Encoding:
        """Encode a batch of images, shaped (images, height, width, channels)."""


@dataclass
class ClapEncoder:
    graphs: Mapping[str, RunGraph]
    features_are_errors = False

    def encode(self, pixels: Pixels) -> Encoding:
        return Encoding(**self.graphs["encoder"](pixels=pixels))


@dataclass
class PartsEncoder:
    graphs: Mapping[str, RunGraph]
    vocabulary: Vocabulary
    features_are_errors = False

    def encode(self, pixels: Pixels) -> Encoding:
        """The encoder reads the supervised concepts, and a codebook the parts that follow them."""
        encoded = self.graphs["encoder"](pixels=pixels)
        if "patches" in encoded:
            for name, parts in self.graphs["codebooks"](patches=encoded["patches"]).items():
                encoded[name] = np.hstack([encoded[name], parts]) if name in encoded else parts
        if self.vocabulary:
            found = encoded.pop("objectness") >= 0.5 if "objectness" in encoded else None
            encoded["code"] = self.vocabulary.as_served(encoded["code"], found)
        return Encoding(**encoded)


@dataclass
class IcsnEncoder:
    graphs: Mapping[str, RunGraph]
    features_are_errors = True

    def encode(self, pixels: Pixels) -> Encoding:
        """The features are the mean error of the reconstruction, and that of its worst patch."""
        encoded = self.graphs["encoder"](pixels=pixels)
        matched = self.graphs["codebooks"](encodings=encoded["encodings"])
        # This isn't the painter's decoder: a prediction mustn't queue behind pictures.
        pictures = self.graphs["decoder"](code=matched["code"], style=encoded["style"])["picture"]
        error = np.abs(pictures - pixels / np.float32(255))
        bands = error.reshape(len(pixels), _PATCHES, pixels.shape[1] // _PATCHES, -1).mean(2)
        patches = bands.reshape(len(pixels), _PATCHES**2, -1).mean(2)
        features = np.column_stack([patches.mean(1), patches.max(1)])
        return Encoding(**matched, style=encoded["style"], features=features)


def encoder_of(kind: Kind, graphs: Mapping[str, RunGraph], vocabulary: Vocabulary) -> Encoder:
    if kind == "parts":
        return PartsEncoder(graphs, vocabulary)
    return ClapEncoder(graphs) if kind == "clap" else IcsnEncoder(graphs)
