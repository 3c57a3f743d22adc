"""A loaded bundle: from pixels to explained predictions. Every caller gets its numbers here."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from ..bundle.folder import CARD, read_file
from ..bundle.graphs import Familiarity
from ..bundle.manifest import Capability
from ..bundle.names import AnnotationStore
from ..bundle.store import Bundle, find
from ..choices import Device
from ..concepts import Concepts
from ..errors import ConceptLensError, InvalidBundle, NotFound, Unsupported
from ..images import WHOLE, DicomHeader, ImageInput, OpenedImage, Pixels, Region, open_image
from ..images.depth import to_bytes
from ..limits import MAX_BATCH_IMAGES
from ..util.arrays import Flags, Floats
from .assembly import assemble
from .classifier import Classifier
from .describing import describe_concepts, describe_labels
from .differences import UsualLook
from .encoders import Encoding, encoder_of
from .intended_use import check_use
from .names import ConceptNames
from .painters import Painter, painter_of
from .results import ModelId, ModelInfo, Notice, Prediction
from .sessions import Graph, Graphs, OpenGraph

Input = TypeVar("Input")


@dataclass(frozen=True)
class PreparedImage:
    """An image, ready for the model."""

    pixels: Pixels
    header: DicomHeader | None = None
    region: Region = WHOLE
    picture: Region = WHOLE
    """Both as in `Framed`."""


class Model:
    """Safe to call from several threads. `conceptlens.Model` is its public handle."""

    def __init__(
        self,
        bundle: Bundle,
        name: str,
        *,
        folder: Path | None = None,
        annotations: AnnotationStore | None = None,
        device: Device = "cpu",
        threads: int = 0,
        open_graph: OpenGraph = Graph,
    ) -> None:
        self.bundle = bundle
        self.manifest = bundle.manifest
        self.folder = folder
        self.id = ModelId(name=name, version=self.manifest.version(), kind=self.manifest.kind)
        side = self.manifest.preprocessing.size
        self.graphs = Graphs(bundle.files, device, threads, side, open_graph)
        self.provider = self.graphs["encoder"].provider
        self.concepts = Concepts(self.manifest.concepts)
        self.encoder = encoder_of(self.manifest.kind, self.graphs, self.concepts.vocabulary)
        self.painter = painter_of(bundle, self.concepts, self.graphs)
        self.classifier = Classifier(self.manifest, self.graphs.get("head"))
        self.names = ConceptNames(self.concepts, annotations)
        self._check_that_graphs_fit()

    def can(self, capability: Capability) -> bool:
        return capability in self.manifest.capabilities

    def need_painter(self) -> Painter:
        if self.painter is None or not self.painter.concepts:
            raise Unsupported("This model draws no pictures. Its what-ifs give the numbers.")
        return self.painter

    def read(self, image: ImageInput | OpenedImage) -> PreparedImage:
        opened = open_image(image)
        pixels, region, picture = opened.framed(self.manifest.preprocessing)
        return PreparedImage(pixels, opened.header, region, picture)

    def blank_image(self) -> PreparedImage:
        """A black image, to try the model on."""
        preprocessing = self.manifest.preprocessing
        return PreparedImage(
            np.zeros((preprocessing.size, preprocessing.size, preprocessing.channels), np.uint8)
        )

    def encode(self, prepared: Sequence[PreparedImage]) -> Encoding:
        return self.encoder.encode(np.stack([case.pixels for case in prepared]))

    def out_of_distribution_scores(self, encoding: Encoding) -> Floats:
        """Return each image's distance from the training images. 1 is the limit."""
        return self.graphs["familiarity"](features=encoding.features)["distance"]

    def familiar(self, encoding: Encoding) -> Flags:
        """For each image, whether it is like those that the model was trained on."""
        return self.out_of_distribution_scores(encoding) <= 1

    @cached_property
    def _usual_look(self) -> UsualLook:
        familiarity = Familiarity.of(self.bundle.files["familiarity.onnx"])
        return UsualLook(familiarity, self.manifest.preprocessing.channels)

    def differences(self, features: Floats) -> list[str]:
        """Return in plain words how an image with those features differs from the model's own."""
        return [] if self.encoder.features_are_errors else self._usual_look.differences(features)

    def assemble(
        self,
        codes: Floats,
        familiar: Sequence[bool],
        about_use: Sequence[Sequence[Notice]],
        similarities: Floats | None = None,
    ) -> list[Prediction]:
        """Return the prediction for each code, under the concepts' present names."""
        parts = (self.id, self.concepts, self.classifier, self.names.read())
        return assemble(*parts, codes, familiar, about_use, similarities)

    def about_use(self, image: PreparedImage) -> list[Notice]:
        """Compare an image's tags with what the model is for."""
        return check_use(image.header, self.manifest.intended_use)

    def explain(self, encoding: Encoding, prepared: Sequence[PreparedImage]) -> list[Prediction]:
        """Return the prediction for each row of the encoding."""
        familiar, about_use = self.familiar(encoding).tolist(), list(map(self.about_use, prepared))
        predictions = self.assemble(encoding.code, familiar, about_use, encoding.similarities)
        return [
            each
            if each.familiar
            else each.model_copy(update={"differences": self.differences(own)})
            for each, own in zip(predictions, encoding.features, strict=True)
        ]

    def predict(self, prepared: Sequence[PreparedImage]) -> list[Prediction]:
        return self.explain(self.encode(prepared), prepared)

    def predict_each(self, images: Iterable[ImageInput]) -> Iterator[Prediction | ConceptLensError]:
        """In order, batch by batch. An image that can't be read gives its error in its place."""
        remaining = iter(images)
        while True:
            batch = islice(remaining, MAX_BATCH_IMAGES)
            outcomes = predict_readable(batch, self.read, self.predict)
            if not outcomes:
                return
            yield from outcomes

    @cached_property
    def samples(self) -> list[str]:
        """The labels whose synthetic sample gets that label."""
        if not (self.painter and self.can("sample")):
            return []
        labels = []
        for index in self.painter.sampled_labels():
            label = self.classifier.labels[index]
            picture = Image.fromarray(to_bytes(self.painter.sample(index)).squeeze())
            if label in self.predict([self.read(picture)])[0].predicted:
                labels.append(label)
        return labels

    def info(self) -> ModelInfo:
        manifest = self.manifest
        drawable = self.painter.concepts if self.painter else ()
        capabilities: list[str] = list(manifest.capabilities)
        if self.bundle.examples:
            capabilities.append("examples")
        return ModelInfo(
            **dict(self.id),
            task=manifest.task,
            labels=describe_labels(manifest),
            concepts=describe_concepts(manifest, self.names.read(), drawable),
            capabilities=capabilities,
            samples=self.samples,
            provider=self.provider,
            concept_space=manifest.concept_space,
            preprocessing=manifest.preprocessing,
            intended_use=manifest.intended_use,
            about=manifest.about,
            metrics=manifest.metrics,
            parent=manifest.lineage.parent,
            lineage=manifest.lineage,
        )

    def card(self) -> str:
        """The model card, in Markdown."""
        if self.folder:
            with contextlib.suppress(FileNotFoundError):
                return read_file(self.folder, CARD).decode("utf-8-sig", errors="replace")
        raise NotFound("The bundle has no model card.")

    def _check_that_graphs_fit(self) -> None:
        problem = f"The manifest and the graphs of {self.id.name} don't fit each other."
        try:
            fits = self._encoder_fits() and self._head_fits()
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise InvalidBundle(problem) from error
        if not fits:
            raise InvalidBundle(problem)

    def _encoder_fits(self) -> bool:
        batch = self.encode([self.blank_image()])
        self.familiar(batch)
        encoding = batch[0]
        if geometry := self.manifest.map:
            shape = (len(self.manifest.mapped_concepts()), geometry.rows, geometry.columns)
            if encoding.cells is None or encoding.cells.shape != shape:
                return False
        styles = 0 if encoding.style is None else len(encoding.style)
        if self.painter and self.painter.styles != styles:
            return False
        return len(encoding.code) == self.concepts.width

    def _head_fits(self) -> bool:
        """The version hashes the head's graph, so the manifest's weights must be the graph's."""
        inputs = self.concepts.width
        labels = len(self.manifest.labels)
        codes = np.vstack([np.zeros(inputs), np.eye(inputs)])
        found = self.classifier.classify(codes)
        if found.contributions.shape[1:] != (labels, len(self.concepts.ids)):
            return False
        if not self.manifest.labels:
            return self.manifest.head is None
        head = self.classifier.head
        shapes = (head.weights.shape, head.baseline.shape, head.centre.shape)
        if shapes != ((labels, inputs), (labels,), (inputs,)):
            return False
        expected = self.classifier.logits(codes)
        return np.allclose(found.logits, expected, rtol=1e-4, atol=1e-3)


def load_model(
    model: str | os.PathLike[str],
    device: Device = "cpu",
    annotations: str | os.PathLike[str] | None = None,
    threads: int = 0,
    copy: str | os.PathLike[str] | None = None,
    open_graph: OpenGraph = Graph,
) -> Model:
    """Open a bundle folder or a shipped model. `annotations` is a folder for its names.

    With `copy`, the bundle is read from there. The model's own folder, which may since have been
    replaced or removed, then gives only the model's name and its concepts' names.
    """
    folder = Path(model) if copy else find(model)
    bundle = Bundle.read(Path(copy) if copy else folder)
    elsewhere = Path(annotations) if annotations else None
    store = AnnotationStore.of(bundle.manifest, folder, elsewhere)
    store.read()  # a damaged file should stop the start, not a request
    return Model(
        bundle,
        folder.name,
        folder=folder,
        annotations=store,
        device=device,
        threads=threads,
        open_graph=open_graph,
    )


def predict_readable(
    images: Iterable[Input],
    read: Callable[[Input], PreparedImage],
    predict: Callable[[Sequence[PreparedImage]], Sequence[Prediction]],
) -> list[Prediction | ConceptLensError]:
    """In order, from one call of `predict`. An image that can't be read gives its error instead."""
    outcomes: list[PreparedImage | ConceptLensError] = []
    for image in images:
        try:
            outcomes.append(read(image))
        except ConceptLensError as error:
            outcomes.append(type(error)(str(error)))  # without the traceback, which holds the file
    prepared = [each for each in outcomes if isinstance(each, PreparedImage)]
    predictions = iter(predict(prepared) if prepared else ())
    return [next(predictions) if isinstance(each, PreparedImage) else each for each in outcomes]
