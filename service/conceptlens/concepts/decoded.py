"""What autoencoders share: a decoder draws the image from the code and a style."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ..images import Pixels
from ..util.arrays import Floats
from .base import ConceptSet, ConceptT, Encoding


@dataclass(frozen=True, kw_only=True)
class StyledEncoding(Encoding):
    style: Floats
    """(images, style latents): what the decoder needs beside the code."""


StyledT = TypeVar("StyledT", bound=StyledEncoding)


class DecodedConcepts(ConceptSet[ConceptT, StyledT]):
    def fits(self, encoding: StyledT) -> bool:
        if not {"traverse", "sample"} & set(self.manifest.capabilities):
            return True
        width = len(encoding.code) + len(encoding.style)
        typical_shape = np.shape(self.manifest.typical)
        return "decoder" in self.graphs and typical_shape == (1 + len(self.manifest.labels), width)

    def decode(self, codes: Floats, styles: Floats) -> Floats:
        """(pictures, height, width, channels) in 0..1."""
        return self.drawing_graphs["decoder"](code=codes, style=styles)["picture"]

    def reconstruct(self, variants: StyledT) -> Floats:
        return self.decode(variants.code, variants.style)

    def change(self, pixels: Pixels, encoding: StyledT, variants: StyledT) -> Floats:
        codes = np.vstack([encoding.code, variants.code])
        styles = np.vstack([encoding.style, variants.style])
        pictures = self.decode(codes, styles)
        return pictures[1:] - pictures[0]

    def typical(self, label: int | None = None) -> tuple[Floats, Floats]:
        """The code and the style of a typical training image, or of one with that label."""
        row = np.array(self.manifest.typical[0 if label is None else label + 1])
        return row[: self.inputs], row[self.inputs :]

    def sample(self, label: int | None) -> Floats:
        code, style = self.typical(label)
        return self.decode(code[None], style[None])[0]
