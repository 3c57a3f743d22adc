"""From pixels to explained predictions. Every route and command gets its numbers here."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..bundle.annotations import Annotation, Annotations, AnnotationStore, key
from ..bundle.graphs import Floats
from ..bundle.manifest import Task
from ..bundle.store import Bundle
from ..bundle.tables import activation_text
from ..choices import Device
from ..errors import ConceptLensError, InvalidBundle, NotFound, Unsupported
from ..images import DicomHeader, ImageInput, OpenedImage, Pixels, open_image
from .clap import ClapConcepts
from .concepts import ConceptSpace
from .icsn import IcsnConcepts
from .intended_use import contradictions
from .results import UNRELIABLE_LABEL, ModelId, Notice, Prediction
from .sessions import Arrays, Graph

Record = dict[str, Any]
"""A `Prediction`'s fields. The server writes them as JSON without building the objects."""

Input = TypeVar("Input")
Answer = TypeVar("Answer")

_SPACES: dict[str, type[ConceptSpace]] = {"clap": ClapConcepts, "icsn": IcsnConcepts}
_TINY_GRAPHS = ("head", "familiarity")  # faster on one CPU thread than anywhere else
DONT_RELY = " Don't rely on this result."
_UNFAMILIAR = Notice(
    code="unfamiliar_image",
    message=f"The image is unlike those that the model was trained on.{DONT_RELY}",
)


@dataclass(frozen=True)
class Case:
    """An image, ready for the model."""

    pixels: Pixels
    header: DicomHeader | None = None


def to_probabilities(logits: Floats, task: Task) -> Floats:
    logits = logits.astype(np.float64)
    if task == "exclusive":
        return np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
    return np.exp(-np.logaddexp(0, -logits))


def row_of(batch: Arrays, row: int) -> Arrays:
    return {name: array[row] for name, array in batch.items()}


def answer_readable(
    images: Iterable[Input],
    read: Callable[[Input], Case],
    answer: Callable[[Sequence[Case]], Sequence[Answer]],
) -> list[Answer | ConceptLensError]:
    """In order, from one call of `answer`. An image that can't be read gives its error instead."""
    outcomes: list[Case | ConceptLensError] = []
    for image in images:
        try:
            outcomes.append(read(image))
        except ConceptLensError as error:
            outcomes.append(type(error)(str(error)))  # without the traceback, which holds the file
    cases = [each for each in outcomes if isinstance(each, Case)]
    answers = iter(answer(cases) if cases else ())
    return [next(answers) if isinstance(each, Case) else each for each in outcomes]


class Predictor:
    """Safe to call from several threads."""

    def __init__(
        self,
        bundle: Bundle,
        name: str,
        annotations: AnnotationStore | None = None,
        device: Device = "cpu",
        threads: int = 0,
    ) -> None:
        self.bundle, self.annotations = bundle, annotations
        self.manifest = manifest = bundle.manifest
        self.id = ModelId(name=name, version=manifest.version(), kind=manifest.kind)
        self.graphs = {
            stem: Graph(file, content, *(("cpu", 1) if stem in _TINY_GRAPHS else (device, threads)))
            for file, content in bundle.files.items()
            if (stem := file.removesuffix(".onnx")) != file
        }
        self.provider = self.graphs["encoder"].provider
        self.space = _SPACES[manifest.kind](manifest, self.graphs)
        self.labels = [label.name for label in manifest.labels]

        self.blank = self._try_out()
        # The head graph is the one source of the weights; it is linear, so they can be read off.
        inputs = len(self.blank["code"])
        probed = self.score(np.vstack([np.zeros(inputs), np.eye(inputs)]))
        self.weights: Floats = (probed["logits"][1:] - probed["logits"][0]).T
        self.baseline: list[float] = (
            probed["logits"][0] - probed["contributions"][0].sum(1)
        ).tolist()

    def _try_out(self) -> Arrays:
        """A black image's encoding, if the graphs take and give what the manifest says."""
        recipe = self.manifest.preprocessing
        problem = f"The manifest and the graphs of {self.id.name} don't fit each other."
        try:
            batch = self.encode(np.zeros((1, recipe.size, recipe.size, recipe.channels), np.uint8))
            shape = self._head(batch["code"])["contributions"].shape
            typical = np.array(self.manifest.typical)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise InvalidBundle(problem) from error
        inputs, styles = batch["code"].shape[1], batch["style"].shape[1]
        if (
            shape != (1, len(self.labels), len(self.space.ids))
            or typical.shape != (1 + len(self.labels), inputs + styles)
            or inputs != sum(len(concept.slots) or 1 for concept in self.space.concepts)
        ):
            raise InvalidBundle(problem)
        return row_of(batch, 0)

    def read(self, image: ImageInput | OpenedImage) -> Case:
        opened = open_image(image)
        return Case(opened.pixels(self.manifest.preprocessing), opened.header)

    def encode(self, pixels: Pixels) -> Arrays:
        """A batch's encodings, with `familiar`."""
        batch = self.space.encode(pixels)
        distance = self.graphs["familiarity"](features=batch["features"])["distance"]
        return {**batch, "familiar": distance <= 1}

    def _head(self, codes: Floats) -> Arrays:
        if "head" in self.graphs:
            return self.graphs["head"](code=codes)
        contributions = np.zeros((len(codes), 0, len(self.space.ids)))
        return {"logits": contributions.sum(2), "contributions": contributions}

    def score(self, codes: Floats) -> Arrays:
        """`logits`, `contributions`, `probabilities` and `decisions` for a batch of codes."""
        scores = self._head(codes)
        probabilities = to_probabilities(scores["logits"], self.manifest.task)
        return {**scores, "probabilities": probabilities, "decisions": self.decide(probabilities)}

    def decide(self, probabilities: Floats) -> NDArray[np.bool_]:
        if self.manifest.task == "exclusive":
            return probabilities.argmax(1)[:, None] == np.arange(len(self.labels))
        return probabilities >= np.array([label.threshold for label in self.manifest.labels])

    def predict(self, cases: Sequence[Case]) -> list[Prediction]:
        batch = self.encode(np.stack([case.pixels for case in cases]))
        return self.explain(batch, [case.header for case in cases])

    def explain(self, batch: Arrays, headers: Sequence[DicomHeader | None]) -> list[Prediction]:
        return list(map(Prediction.model_validate, self.records(batch, headers)))

    def records(self, batch: Arrays, headers: Sequence[DicomHeader | None]) -> list[Record]:
        batch, names = {**batch, **self.score(batch["code"])}, self.names()
        return [self._record(row_of(batch, row), each, names) for row, each in enumerate(headers)]

    def _record(self, row: Arrays, header: DicomHeader | None, names: Annotations) -> Record:
        probabilities, logits, contributions, decisions = (
            row[name].tolist() for name in ("probabilities", "logits", "contributions", "decisions")
        )
        order = sorted(range(len(self.labels)), key=probabilities.__getitem__, reverse=True)
        labels = []
        for index in order:
            label = self.manifest.labels[index]
            labels.append(
                {
                    "name": label.name,
                    "probability": probabilities[index],
                    "logit": logits[index],
                    "baseline": self.baseline[index],
                    "contributions": dict(zip(self.space.ids, contributions[index], strict=True)),
                    "reliable": not label.unreliable,
                }
            )
            if label.threshold is not None:
                labels[-1]["threshold"] = label.threshold
        concepts = []
        for concept, fields in zip(self.space.concepts, self.space.describe(row), strict=True):
            name = names.of(concept.id).name or concept.source or concept.id
            concepts.append({"id": concept.id, "name": name, **fields})
            if concept.slots and (slot_name := names.of(concept.id, fields["slot"]).name):
                concepts[-1]["slot_name"] = slot_name
        return {
            "model": self.id,
            "predicted": [self.labels[index] for index in order if decisions[index]],
            "familiar": bool(row["familiar"]),
            "labels": labels,
            "concepts": concepts,
            "warnings": self.warnings(row, header),
        }

    def warnings(self, row: Arrays, header: DicomHeader | None) -> list[Notice]:
        """For one image's encoding and scores."""
        warnings = [] if row["familiar"] else [_UNFAMILIAR]
        warnings += [
            Notice(code="outside_intended_use", message=message)
            for message in contradictions(header, self.manifest.intended_use)
        ]
        return warnings + [
            Notice(code=UNRELIABLE_LABEL, message=f"{each.name} is unreliable: {each.unreliable}.")
            for each, predicted in zip(self.manifest.labels, row["decisions"], strict=True)
            if predicted and each.unreliable
        ]

    def names(self) -> Annotations:
        return self.annotations.read() if self.annotations else Annotations(concept_space="")

    def annotate(
        self,
        concept: str,
        changes: dict[str, object],
        slot: int | None = None,
        etag: str | None = None,
    ) -> Annotation:
        assert self.annotations is not None  # only a bundle that isn't written yet has none
        slots = self.space.concepts[self.space.index(concept)].slots
        if slot is not None and slot not in range(len(slots)):
            raise NotFound(f"{concept} has no slot {slot}.")
        return self.annotations.update(key(concept, slot), changes, etag)

    def concept_title(self, concept: str) -> str:
        """For readers: the id, the name, and who gave it."""
        source = next((each.source for each in self.space.concepts if each.id == concept), None)
        name = self.names().of(concept).marked() or source
        return f"{concept}: {name}" if name else concept

    def value_text(self, concept: str, value: float, marked: bool = True) -> str:
        """For readers: an activation with any measured value, or a slot with its name."""
        if not self.manifest.has_slots:
            scaled = (each for each in self.space.concepts if each.id == concept and each.scale)
            return activation_text(value, next((each.measured(value) for each in scaled), None))
        named = self.names().of(concept, int(value))
        return f"slot {value:g} {named.marked() if marked else named.name or ''}".strip()

    def typical(self, label: str | None = None) -> tuple[Floats, Floats]:
        """The code and the style of a typical training image, or of one with that label."""
        row = np.array(self.manifest.typical[self.label_index(label) + 1 if label else 0])
        code, style = np.split(row, [len(self.blank["code"])])
        return code, style

    def prototype(self, concept: str, slot: int) -> Floats:
        """The decoder's picture of a typical image with that slot."""
        if not self.manifest.has_slots:
            raise Unsupported("This model's concepts have no slots.")
        code, style = self.typical()
        code = self.space.with_value(code, self.space.index(concept), slot)
        picture: Floats = self.space.decode(code[None], style[None])[0]
        return picture

    def need_labels(self) -> None:
        if not self.labels:
            raise Unsupported("This model was trained without labels: it gives concepts alone.")

    def label_index(self, label: str) -> int:
        self.need_labels()
        if label not in self.labels:
            raise NotFound(f"There is no label {label!r}. The model has {', '.join(self.labels)}.")
        return self.labels.index(label)
