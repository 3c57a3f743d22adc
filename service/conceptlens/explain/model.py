"""The public face of a loaded bundle."""

import os
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path

from PIL import Image

from ..bundle.annotations import AnnotationStore
from ..bundle.graphs import Floats
from ..bundle.store import CARD, Bundle, find
from ..choices import DEFAULT_SIDE, DEFAULT_STEPS, Device, Span, View
from ..errors import ConceptLensError, NotFound
from ..images import ImageInput
from ..limits import MAX_BATCH_IMAGES
from . import evidence, traversal, whatif
from .canvas import Canvas, to_image
from .info import describe_model
from .predictor import Predictor, answer_readable
from .results import ModelInfo, Prediction
from .sheets import captioned


class Model:
    """Get one from `conceptlens.load`. An image is a path, a file's bytes or a Pillow image."""

    def __init__(self, folder: Path, predictor: Predictor) -> None:
        self._folder, self._predictor = folder, predictor

    @property
    def name(self) -> str:
        return self._predictor.id.name

    @property
    def version(self) -> str:
        return self._predictor.id.version

    def __repr__(self) -> str:
        return f"<conceptlens.Model {self.name} {self.version}>"

    def predict(self, image: ImageInput) -> Prediction:
        return self._predictor.predict([self._predictor.read(image)])[0]

    def predict_batch(self, images: Iterable[ImageInput]) -> list[Prediction | ConceptLensError]:
        """In order. An image that can't be read gives its error in its place."""
        results: list[Prediction | ConceptLensError] = []
        predictor, rest = self._predictor, iter(images)
        while some := answer_readable(
            islice(rest, MAX_BATCH_IMAGES), predictor.read, predictor.predict
        ):
            results += some
        return results

    def traverse(
        self,
        image: ImageInput,
        concept: str | None = None,
        *,
        steps: int = DEFAULT_STEPS,
        span: Span = "population",
        view: View | None = None,
        size: int | None = None,
        caption: bool = True,
    ) -> traversal.Traversal:
        """Sweeps one concept, or all. `s0`, `s1`... sweep a style latent, and `style` all those."""
        return traversal.traverse(self._predictor, image, concept, steps, span, view, size, caption)

    def locate(
        self,
        image: ImageInput,
        *,
        concept: str | None = None,
        label: str | None = None,
        size: int = DEFAULT_SIDE,
        caption: bool = True,
    ) -> evidence.EvidenceMap:
        """Where the evidence lies for a concept or a label; by default, the most probable label."""
        return evidence.locate(self._predictor, image, concept, label, size, caption)

    def intervene(
        self,
        image: ImageInput,
        values: Mapping[str, float],
        *,
        size: int = DEFAULT_SIDE,
        caption: bool = True,
    ) -> whatif.Intervention:
        """The prediction and the picture with those concepts set."""
        return whatif.intervene(self._predictor, image, values, size, caption)

    def counterfactual(
        self,
        image: ImageInput,
        label: str,
        *,
        present: bool = True,
        size: int = DEFAULT_SIDE,
        caption: bool = True,
    ) -> whatif.Counterfactual:
        """The least change of concepts that gives the label, or with `present=False` removes it."""
        return whatif.counterfactual(self._predictor, image, label, present, size, caption)

    def sample(
        self, label: str | None = None, *, size: int = DEFAULT_SIDE, caption: bool = True
    ) -> Image.Image:
        """The decoder's picture of a typical training image, or of one with that label."""
        code, style = self._predictor.typical(label)
        return self._enlarged(
            self._predictor.space.decode(code[None], style[None])[0], size, caption
        )

    def prototype(
        self, concept: str, slot: int, *, size: int = DEFAULT_SIDE, caption: bool = True
    ) -> Image.Image:
        """The decoder's picture of a typical image with that slot."""
        return self._enlarged(self._predictor.prototype(concept, slot), size, caption)

    def _enlarged(self, picture: Floats, size: int, caption: bool) -> Image.Image:
        return captioned(Canvas(self._predictor, to_image(picture), size).original, caption)

    def card(self) -> str:
        """The model card, in Markdown."""
        try:
            return (self._folder / CARD).read_text(encoding="utf-8-sig", errors="replace")
        except FileNotFoundError:
            raise NotFound("The bundle has no model card.") from None

    def info(self) -> ModelInfo:
        return describe_model(self._predictor)


def as_model(model: Model | str | os.PathLike[str]) -> Model:
    return model if isinstance(model, Model) else load(model)


def load(
    model: str | os.PathLike[str],
    *,
    device: Device = "auto",
    annotations: str | os.PathLike[str] | None = None,
    threads: int = 0,
) -> Model:
    """Opens a bundle folder or a shipped model, and checks its format and hashes.

    `annotations` is a folder for concept names, if they are kept outside the bundle.
    `threads` is the number for each run of a graph; 0 is one for each core.
    """
    folder = find(model)
    bundle = Bundle.read(folder)
    elsewhere = Path(annotations) if annotations else None
    store = AnnotationStore(folder, bundle.manifest.concept_space, elsewhere)
    store.read()  # a damaged file should stop the start, not a request
    return Model(folder, Predictor(bundle, folder.name, store, device, threads))
