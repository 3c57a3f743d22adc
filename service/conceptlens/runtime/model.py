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
from ..bundle.manifest import Capability
from ..bundle.names import Annotations, AnnotationStore
from ..bundle.store import Bundle, find
from ..choices import Device
from ..concepts import Encoding, concepts_of
from ..errors import ConceptLensError, InvalidBundle, NotFound
from ..images import WHOLE, DicomHeader, ImageInput, OpenedImage, Pixels, Region, open_image
from ..images.depth import to_bytes
from ..limits import MAX_BATCH_IMAGES
from ..util.arrays import Flags, Floats
from .assessment import assess
from .classifier import Classification, Classifier
from .intended_use import check_use
from .names import ConceptNames
from .reason import give_reason
from .results import Assessment, LabelInfo, ModelId, ModelInfo, Notice, Prediction
from .sessions import Graphs

Input = TypeVar("Input")


@dataclass(frozen=True)
class Case:
    """An image, ready for the model."""

    pixels: Pixels
    header: DicomHeader | None = None
    region: Region = WHOLE
    """The part of the image that the pixels show."""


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
    ) -> None:
        self.bundle = bundle
        self.manifest = bundle.manifest
        self.folder = folder
        self.id = ModelId(name=name, version=self.manifest.version(), kind=self.manifest.kind)
        self.graphs = Graphs(bundle.files, device, threads, self.manifest.preprocessing.size)
        self.provider = self.graphs["encoder"].provider
        self.concepts = concepts_of(bundle, self.graphs)
        self.classifier = Classifier(self.manifest, self.graphs.get("head"))
        self.names = ConceptNames(self.concepts, annotations)
        self._check_that_graphs_fit()

    def can(self, capability: Capability) -> bool:
        return capability in self.manifest.capabilities

    def read(self, image: ImageInput | OpenedImage) -> Case:
        opened = open_image(image)
        pixels, region = opened.framed(self.manifest.preprocessing)
        return Case(pixels, opened.header, region)

    def blank_case(self) -> Case:
        """A black image, to try the model on."""
        recipe = self.manifest.preprocessing
        return Case(np.zeros((recipe.size, recipe.size, recipe.channels), np.uint8))

    def encode(self, cases: Sequence[Case]) -> Encoding:
        return self.concepts.encode(np.stack([case.pixels for case in cases]))

    def strangeness(self, encoding: Encoding) -> Floats:
        """For each image, its distance from the training images. 1 is the limit."""
        return self.graphs["familiarity"](features=encoding.features)["distance"]

    def familiar(self, encoding: Encoding) -> Flags:
        """For each image, whether it is like those that the model was trained on."""
        return self.strangeness(encoding) <= 1

    def judge(
        self,
        classification: Classification,
        row: int,
        values: Sequence[float],
        familiar: bool,
        about_use: Sequence[Notice],
        names: Annotations,
    ) -> tuple[Assessment, list[Notice], str]:
        """Return one image's assessment, warnings and reason. Nothing else decides them."""
        assessment, warnings = assess(
            self.manifest,
            classification.probabilities[row],
            classification.decisions[row],
            familiar,
            about_use,
            self.concepts.unlearned(values, names),
        )
        contributions = self.classifier.contributions_to(
            assessment.findings + assessment.uncertain, classification, row
        )
        reason = give_reason(self.concepts, names, values, assessment, contributions)
        return assessment, warnings, reason

    def explain(self, encoding: Encoding, cases: Sequence[Case]) -> list[Prediction]:
        """Return the prediction for each row of the encoding."""
        classification = self.classifier.classify(encoding.code)
        familiar = self.familiar(encoding).tolist()
        names = self.names.read()
        predictions = []
        for row, case in enumerate(cases):
            about_use = check_use(case.header, self.manifest.intended_use)
            values = self.concepts.values(encoding.code[row])
            assessment, warnings, reason = self.judge(
                classification, row, values, familiar[row], about_use, names
            )
            predictions.append(
                Prediction(
                    model=self.id,
                    predicted=self.classifier.predicted(classification, row),
                    familiar=familiar[row],
                    labels=self.classifier.results(classification, row),
                    concepts=self.concepts.results(encoding[row], names),
                    warnings=warnings,
                    assessment=assessment,
                    reason=reason,
                    any_finding=self.classifier.any_finding(classification, row),
                )
            )
        return predictions

    def predict(self, cases: Sequence[Case]) -> list[Prediction]:
        return self.explain(self.encode(cases), cases)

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
        if not self.can("sample"):
            return []
        labels = []
        for index in self.concepts.sampled_labels():
            label = self.classifier.labels[index]
            picture = Image.fromarray(to_bytes(self.concepts.sample(index)).squeeze())
            if label in self.predict([self.read(picture)])[0].predicted:
                labels.append(label)
        return labels

    def info(self) -> ModelInfo:
        manifest = self.manifest
        names = self.names.read()
        labels = [
            LabelInfo(
                name=label.name,
                baseline=baseline,
                prevalence=label.prevalence,
                reliable=not label.unreliable,
                threshold=label.threshold,
                reported=label.reported,
                uncertain_from=label.uncertain_from,
                sure_from=label.sure_from,
            )
            for label, baseline in zip(manifest.labels, self.classifier.baseline, strict=True)
        ]
        capabilities: list[str] = list(manifest.capabilities)
        if self.bundle.examples:
            capabilities.append("examples")
        return ModelInfo(
            **dict(self.id),
            task=manifest.task,
            labels=labels,
            concepts=[self.concepts.info(index, names) for index in range(len(manifest.concepts))],
            capabilities=capabilities,
            samples=self.samples,
            provider=self.provider,
            concept_space=manifest.concept_space,
            preprocessing=manifest.preprocessing,
            intended_use=manifest.intended_use,
            about=manifest.about,
            metrics=manifest.metrics,
            parent=manifest.parent,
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
        batch = self.encode([self.blank_case()])
        self.familiar(batch)
        encoding = batch[0]
        if geometry := self.manifest.map:
            shape = (len(self.manifest.concepts), geometry.rows, geometry.columns)
            if encoding.cells is None or encoding.cells.shape != shape:
                return False
        return len(encoding.code) == self.concepts.inputs and self.concepts.fits(encoding)

    def _head_fits(self) -> bool:
        """The version hashes the head's graph, so the manifest's weights must be the graph's."""
        inputs = self.concepts.inputs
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
        return np.allclose(found.logits, head.logits(codes), rtol=1e-4, atol=1e-4)


def load_model(
    model: str | os.PathLike[str],
    device: Device = "cpu",
    annotations: str | os.PathLike[str] | None = None,
    threads: int = 0,
    copy: str | os.PathLike[str] | None = None,
) -> Model:
    """Open a bundle folder or a shipped model. `annotations` is a folder for its names.

    With `copy`, the bundle is read from there. The model's own folder, which may since have been
    replaced or removed, then gives only the model's name and its concepts' names.
    """
    folder = Path(model) if copy else find(model)
    bundle = Bundle.read(Path(copy) if copy else folder)
    elsewhere = Path(annotations) if annotations else None
    store = AnnotationStore(folder, bundle.manifest.concept_space, elsewhere)
    store.read()  # a damaged file should stop the start, not a request
    return Model(
        bundle, folder.name, folder=folder, annotations=store, device=device, threads=threads
    )


def predict_readable(
    images: Iterable[Input],
    read: Callable[[Input], Case],
    predict: Callable[[Sequence[Case]], Sequence[Prediction]],
) -> list[Prediction | ConceptLensError]:
    """In order, from one call of `predict`. An image that can't be read gives its error instead."""
    outcomes: list[Case | ConceptLensError] = []
    for image in images:
        try:
            outcomes.append(read(image))
        except ConceptLensError as error:
            outcomes.append(type(error)(str(error)))  # without the traceback, which holds the file
    cases = [each for each in outcomes if isinstance(each, Case)]
    predictions = iter(predict(cases) if cases else ())
    return [next(predictions) if isinstance(each, Case) else each for each in outcomes]
