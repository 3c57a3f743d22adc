"""Predictions and model descriptions: the same fields in Python and in JSON."""

from ..bundle.lineage import Lineage, Parent
from ..bundle.manifest import About, IntendedUse, Task
from ..bundle.measures import Measures
from ..choices import Kind
from ..concepts.results import ConceptInfo, ConceptResult
from ..images import Preprocessing
from ..util.schema import Result, where_it_applies
from ..util.text import as_html, label_text


class Notice(Result):
    code: str
    message: str


class ModelId(Result):
    name: str
    version: str
    kind: Kind


class LabelResult(Result):
    name: str
    probability: float
    logit: float
    """Equals `baseline` plus the sum of `contributions`."""
    baseline: float
    contributions: dict[str, float]
    """By concept id."""
    reliable: bool
    threshold: float | None = where_it_applies()
    reported: bool = True
    """False for a label that is never a finding."""


class Assessment(Result):
    """What to report for the image."""

    assessed: bool
    """False if the image is unfamiliar, or its tags contradict the model's intended use."""
    findings: list[str]
    """The predicted labels that can be relied on, most probable first."""
    uncertain: list[str]
    """The labels in their uncertain band; or the predicted class, if it is unreliable."""
    why_not: str | None
    """Why the image isn't assessed, if it isn't."""
    not_assessed: list[str]
    """The labels that are neither named above nor ruled out, being unreliable or never reported."""
    headline: str
    """The answer in a few words, as the page, the reports and the tables give it."""


class Prediction(Result):
    model: ModelId
    """The model's name, version and kind."""
    predicted: list[str]
    """The most probable class, or every label that reaches its threshold."""
    familiar: bool | None
    """Whether the image is like the model's training images."""
    labels: list[LabelResult]
    """Each label's probability, logit, baseline and contributions, the most probable first."""
    concepts: list[ConceptResult]
    """Each concept's name and activation, and its share, value or slot."""
    warnings: list[Notice]
    """Each has a `code` and a `message`."""
    assessment: Assessment
    """What to report: the findings, the uncertain labels, or why the image wasn't assessed."""
    reason: str
    """Why, in one plain sentence from the concepts' names."""
    any_finding: float | None = where_it_applies()
    """For a multi-label model: from 0 to 1, to sort a worklist by."""
    check_first: list[str] | None = where_it_applies()
    """The supervised concepts' ids, by how far a person's answer is expected to move the labels."""
    differences: list[str] | None = where_it_applies()
    """For an unfamiliar image: how it differs from the model's own, such as `less sharp`."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.model.name}: {self.reason}>"

    def _repr_html_(self) -> str:
        names = {concept.id: concept.name for concept in self.concepts}
        rows = [["Label", "Probability", "Largest contribution"]]
        for label in self.labels:
            id, amount = max(label.contributions.items(), key=lambda item: item[1])
            largest = f"{names[id]}: {amount:+.2f}" if amount > 0 else "none"
            rows.append(
                [label_text(label.name, label.reliable), f"{label.probability:.1%}", largest]
            )
        notes = [warning.message for warning in self.warnings]
        if any(concept.model_labelled for concept in self.concepts):
            notes.append("Names of concepts are model-labelled.")
        return as_html(self.reason, rows, *notes)


class LabelInfo(Result):
    name: str
    baseline: float
    prevalence: float
    reliable: bool
    threshold: float | None = where_it_applies()
    reported: bool = True
    """False for a label that is never a finding."""
    uncertain_from: float | None = where_it_applies()
    sure_from: float | None = where_it_applies()


class ModelInfo(ModelId):
    task: Task
    labels: list[LabelInfo]
    concepts: list[ConceptInfo]
    capabilities: list[str]
    samples: list[str]
    """The labels whose synthetic sample gets that label."""
    provider: str
    """ONNX Runtime's execution provider."""
    concept_space: str
    preprocessing: Preprocessing
    intended_use: IntendedUse
    about: About
    metrics: Measures
    parent: Parent | None
    lineage: Lineage
