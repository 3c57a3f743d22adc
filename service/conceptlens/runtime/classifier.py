"""From codes to logits, contributions, probabilities and decisions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ..bundle.graphs import Head
from ..bundle.manifest import Manifest, Task
from ..concepts import Concepts
from ..errors import NotFound, Unsupported
from ..util.arrays import Flags, Floats
from .results import LabelResult
from .sessions import Graph


def to_probabilities(logits: Floats, task: Task) -> Floats:
    """A softmax over the last axis for exclusive classes, and otherwise a sigmoid."""
    logits = logits.astype(np.float64)
    if task == "exclusive":
        return np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
    return np.exp(-np.logaddexp(0, -logits))


def any_finding(probabilities: Floats) -> Floats:
    """The chance of at least one label along the last axis, if they were independent."""
    return 1 - np.prod(1 - probabilities, axis=-1)


@dataclass(frozen=True)
class Classification:
    """Each array is (images, labels), but for `contributions`: (images, labels, concepts)."""

    logits: Floats
    contributions: Floats
    probabilities: Floats
    decisions: Flags

    def ranking(self, row: int) -> list[int]:
        """One image's labels by position, the most probable first."""
        probabilities = self.probabilities[row].tolist()
        return sorted(range(len(probabilities)), key=probabilities.__getitem__, reverse=True)


class Classifier:
    """The head with its labels. A model without labels has one that gives none."""

    def __init__(self, manifest: Manifest, graph: Graph | None) -> None:
        self.manifest = manifest
        self._graph = graph
        self._concept_ids = [concept.id for concept in manifest.concepts]
        self._vocabulary = Concepts(manifest.concepts).vocabulary
        self.labels = [label.name for label in manifest.labels]
        self._reported = np.array([label.reported for label in manifest.labels], bool)
        self.baseline = manifest.head.baseline if manifest.head else ()

    @cached_property
    def head(self) -> Head:
        self.need_labels()
        assert self.manifest.head
        return self.manifest.head.as_arrays()

    def need_labels(self) -> None:
        if not self.labels:
            raise Unsupported("This model was trained without labels: it gives concepts alone.")

    def index(self, label: str) -> int:
        self.need_labels()
        if label not in self.labels:
            raise NotFound(f"There is no label {label!r}. The model has {', '.join(self.labels)}.")
        return self.labels.index(label)

    def logits(self, codes: Floats) -> Floats:
        return self.head.logits(self._vocabulary.for_the_head(codes))

    def classify(self, codes: Floats) -> Classification:
        """`codes` is (images, inputs)."""
        if self._graph:
            vocabulary = self._vocabulary
            outputs = self._graph(code=vocabulary.for_the_head(codes) if vocabulary else codes)
            logits, contributions = outputs["logits"], outputs["contributions"]
        else:
            logits = np.zeros((len(codes), 0))
            contributions = np.zeros((len(codes), 0, len(self._concept_ids)))
        probabilities = to_probabilities(logits, self.manifest.task)
        return Classification(logits, contributions, probabilities, self.decide(probabilities))

    def check_first(self, codes: Floats, classification: Classification) -> list[list[str]]:
        """Return for each code the supervised concepts' ids, the most worth checking first."""
        to_chances = partial(to_probabilities, task=self.manifest.task)
        vocabulary = self._vocabulary
        order = vocabulary.check_order(codes, self.head.weights, classification.logits, to_chances)
        return [[vocabulary.ids[index] for index in row] for row in order.tolist()]

    def decide(self, probabilities: Floats) -> Flags:
        """The most probable class, or every reported label that reaches its threshold."""
        if self.manifest.task == "exclusive":
            return probabilities.argmax(1)[:, None] == np.arange(len(self.labels))
        thresholds = np.array([label.threshold for label in self.manifest.labels])
        return (probabilities >= thresholds) & self._reported

    def any_finding(self, classification: Classification, row: int) -> float | None:
        """For a multi-label model, one image's score over the labels that are reported."""
        if self.manifest.task != "multilabel":
            return None
        return float(any_finding(classification.probabilities[row, self._reported]))

    def predicted(self, classification: Classification, row: int) -> list[str]:
        """The labels that one image gets, the most probable first."""
        decisions = classification.decisions[row].tolist()
        return [self.labels[index] for index in classification.ranking(row) if decisions[index]]

    def contributions_to(
        self, labels: Sequence[str], classification: Classification, row: int
    ) -> dict[str, list[float]]:
        """For each of those labels, every concept's contribution in one image."""
        return {
            label: classification.contributions[row, self.labels.index(label)].tolist()
            for label in labels
        }

    def results(self, classification: Classification, row: int) -> list[LabelResult]:
        """Every label in one image, the most probable first."""
        probabilities = classification.probabilities[row].tolist()
        logits = classification.logits[row].tolist()
        contributions = classification.contributions[row].tolist()
        results = []
        for index in classification.ranking(row):
            label = self.manifest.labels[index]
            results.append(
                LabelResult(
                    name=label.name,
                    probability=probabilities[index],
                    logit=logits[index],
                    baseline=self.baseline[index],
                    contributions=dict(zip(self._concept_ids, contributions[index], strict=True)),
                    reliable=not label.unreliable,
                    threshold=label.threshold,
                    reported=label.reported,
                )
            )
        return results
