"""Each method's way from a code to a picture. A bundle needn't have one."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..bundle.store import Bundle, prototype_file, sample_file
from ..choices import View
from ..concepts import Concepts
from ..errors import InvalidBundle, NotFound, Unsupported
from ..images import Pixels, open_image
from ..util.arrays import Floats
from .encoders import Encoding, RunGraph


class Painter(Protocol):
    """Its pictures are (height, width, channels) in 0..1."""

    concepts: frozenset[str]
    """The ids of the concepts that it can draw."""
    graphs: dict[str, RunGraph]
    """A server replaces these with ones that join several requests into a batch."""
    styles: int
    """How many style latents it reads beside the code."""
    usual_view: View
    repaints_regions: bool
    """Whether `change` replaces some regions and is exactly 0 elsewhere."""

    def change(self, pixels: Pixels, encoding: Encoding, variants: Encoding) -> Floats:
        """Return what to add to one image to show each variant of its encoding."""

    def reconstruct(self, variants: Encoding) -> Floats:
        """Return the model's own picture of each variant."""

    def sampled_labels(self) -> list[int]:
        """Return the positions of the labels that have a sample."""

    def sample(self, label: int | None = None) -> Floats:
        """Return a picture of a typical training image, or of one with that label."""

    def prototype(self, concept: int, value: float) -> Floats:
        """Return a picture of a typical image in which that concept has that value."""


def _drawing_graphs(graphs: Mapping[str, RunGraph], *names: str) -> dict[str, RunGraph]:
    """A graph is looked up only when it is run, for that is when it is opened."""

    def run(name: str, **inputs: NDArray[Any]) -> dict[str, NDArray[Any]]:
        return graphs[name](**inputs)

    if names[0] not in graphs:
        raise InvalidBundle(f"The bundle is said to draw, but has no {names[0]}.onnx.")
    return {name: partial(run, name) for name in names if name in graphs}


class DecoderPainter:
    """An autoencoder's decoder draws the image from the code and a style."""

    repaints_regions = False

    def __init__(self, bundle: Bundle, concepts: Concepts, graphs: Mapping[str, RunGraph]) -> None:
        self._concepts = concepts
        typical = bundle.manifest.typical
        if len(typical) != 1 + len(bundle.manifest.labels) or len(set(map(len, typical))) > 1:
            raise InvalidBundle("The manifest's typical codes don't fit its labels or each other.")
        self._typical = np.array(typical)
        self.concepts = frozenset(concepts.ids)
        self.graphs = _drawing_graphs(graphs, "decoder", "editor")
        self.styles = self._typical.shape[1] - concepts.width
        # iCSN changes whole shapes, and adding its change to the image would leave a ghost.
        self.usual_view: View = "reconstruction" if bundle.manifest.kind == "icsn" else "image"

    def _decode(self, codes: Floats, styles: Floats | None) -> Floats:
        return self.graphs["decoder"](code=codes, style=styles)["picture"]

    def reconstruct(self, variants: Encoding) -> Floats:
        return self._decode(variants.code, variants.style)

    def change(self, pixels: Pixels, encoding: Encoding, variants: Encoding) -> Floats:
        """An editor sees the image, and so draws better than the decoder. It knows no style."""
        assert encoding.style is not None and variants.style is not None
        count = len(variants.code)
        if "editor" in self.graphs and (variants.style == encoding.style).all():
            copies, old = np.repeat(pixels[None], count, axis=0), np.tile(encoding.code, (count, 1))
            return self.graphs["editor"](pixels=copies, old=old, new=variants.code)["change"]
        codes = np.vstack([encoding.code, variants.code])
        pictures = self._decode(codes, np.vstack([encoding.style, variants.style]))
        return pictures[1:] - pictures[0]

    def sampled_labels(self) -> list[int]:
        return list(range(len(self._typical) - 1))

    def sample(self, label: int | None = None) -> Floats:
        code, style = np.split(
            self._typical[0 if label is None else label + 1], [self._concepts.width]
        )
        return self._decode(code[None], style[None])[0]

    def prototype(self, concept: int, value: float) -> Floats:
        code, style = np.split(self._typical[0], [self._concepts.width])
        return self._decode(self._concepts.with_value(code, concept, value)[None], style[None])[0]


class PartsPainter:
    """It repaints the cells of parts. Its samples and prototypes were made at the export."""

    styles = 0
    usual_view: View = "image"
    repaints_regions = True

    def __init__(self, bundle: Bundle, concepts: Concepts, graphs: Mapping[str, RunGraph]) -> None:
        self._bundle = bundle
        self._ids = concepts.ids
        parts = [index for index, domain in enumerate(concepts.domains) if domain.can_be_absent]
        self._columns = [concepts.columns[index].start for index in parts]
        draws = "traverse" in bundle.manifest.capabilities  # or it only holds samples
        self.concepts = frozenset(concepts.ids[index] for index in parts if draws)
        self.graphs = _drawing_graphs(graphs, "painter", "planner") if draws else {}

    def _painted(self, pixels: Pixels, encoding: Encoding, codes: Floats) -> Floats:
        copies, patches = (
            np.repeat(pixels[None], len(codes), axis=0),
            encoding.with_codes(codes).patches,
        )
        return self.graphs["painter"](pixels=copies, patches=patches, code=codes)["change"]

    def change(self, pixels: Pixels, encoding: Encoding, variants: Encoding) -> Floats:
        """Of a sweep of one part, only the two ends are painted.

        A larger change only ever adds cells to a smaller one, so every other frame is a piece of an
        end. The planner says which.
        """
        codes = variants.code[:, self._columns]
        moves = codes - encoding.code[self._columns]
        if len(codes) <= 2 or moves.any(0).sum() != 1 or "planner" not in self.graphs:
            return self._painted(pixels, encoding, codes)
        moves = moves.sum(1)
        ends = np.where(moves < 0, moves.argmin(), moves.argmax())
        painted = np.unique(ends[moves != 0])
        changes = dict(zip(painted, self._painted(pixels, encoding, codes[painted]), strict=True))
        brushes = self.graphs["planner"](patches=variants.patches, code=codes)["brush"]
        pieces = np.zeros((len(codes), *pixels.shape), np.float32)
        for row in np.flatnonzero(moves):
            share = Image.fromarray(brushes[row] / np.maximum(brushes[ends[row]], 1e-6))
            share = share.resize(pixels.shape[:2], Image.Resampling.BILINEAR)
            is_an_end = row == ends[row]
            pieces[row] = changes[ends[row]] * (
                is_an_end or np.asarray(share)[..., None].clip(0, 1)
            )
        return pieces

    def reconstruct(self, variants: Encoding) -> Floats:
        raise Unsupported("This model repaints parts of the image. It has no reconstruction.")

    def _picture(self, file: str) -> Floats:
        as_it_is = {"margins": "kept", "zoom": 1}
        preprocessing = self._bundle.manifest.preprocessing.model_copy(update=as_it_is)
        return open_image(self._bundle.files[file]).pixels(preprocessing) / 255

    def sampled_labels(self) -> list[int]:
        labels = range(len(self._bundle.manifest.labels))
        return [label for label in labels if sample_file(label) in self._bundle.files]

    def sample(self, label: int | None = None) -> Floats:
        """Without a label, it is the first sample that there is."""
        labels = self.sampled_labels()
        if label is None and labels:
            label = labels[0]
        if label is None or label not in labels:
            names = ", ".join(self._bundle.manifest.labels[each].name for each in labels)
            raise NotFound(f"The model has no sample of that label. It has: {names or 'none'}.")
        return self._picture(sample_file(label))

    def prototype(self, concept: int, value: float) -> Floats:
        """There is one picture for a part, which has much of it."""
        id = self._ids[concept]
        if prototype_file(id) not in self._bundle.files:
            raise NotFound(f"The model has no picture of {id}. Use `conceptlens examples`.")
        return self._picture(prototype_file(id))


def painter_of(
    bundle: Bundle, concepts: Concepts, graphs: Mapping[str, RunGraph]
) -> Painter | None:
    if not {"traverse", "sample"} & set(bundle.manifest.capabilities):
        return None
    painter = PartsPainter if bundle.manifest.kind == "parts" else DecoderPainter
    return painter(bundle, concepts, graphs)
