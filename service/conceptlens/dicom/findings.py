"""What a report says of one image: enough to write the report without the model."""

import hashlib
from typing import NamedTuple

from pydicom import Dataset

from ..bundle.manifest import Code
from ..choices import ImageStatus
from ..concepts.results import value_of
from ..images.dicom import is_another_kind_of_object
from ..images.header import tag_text
from ..labels.dataset import fold
from ..runtime.model import Model
from ..runtime.results import LabelResult, Prediction
from ..runtime.study import ImageAnswer
from ..util.schema import Strict
from .identifiers import is_uid

PRIVATE_SCHEME = "99CONCEPTLENS"


class Term(Strict):
    scheme: str
    value: str
    meaning: str


class Contribution(Strict):
    concept: Term
    in_words: str
    """With the direction: a concept can speak for a label by being low."""
    logit: float


class Finding(Strict):
    label: str
    term: Term
    uncertain: bool
    probability: float
    threshold: float | None
    baseline: float
    contributions: tuple[Contribution, ...]


class ImageSource(Strict):
    """How a report names an image. A case store keeps it, so its fields are part of that format."""

    sop_class: str = ""
    series: str = ""
    instance: str = ""
    view: str = ""
    is_image: bool = True

    @classmethod
    def of(cls, source: Dataset) -> "ImageSource":
        return cls(
            sop_class=tag_text(source, "SOPClassUID"),
            series=tag_text(source, "SeriesInstanceUID"),
            instance=tag_text(source, "SOPInstanceUID"),
            view=tag_text(source, "ViewPosition"),
            is_image=not is_another_kind_of_object(source),
        )

    def has_valid_uids(self) -> bool:
        """Return whether a result can refer to the image. Otherwise it is listed in words alone."""
        return all(map(is_uid, (self.sop_class, self.series, self.instance)))


class ImageReport(Strict):
    """What a report says of an image. A case store keeps this too."""

    status: ImageStatus
    why_not: str | None
    """None if the image was assessed."""
    headline: str
    reason: str
    findings: tuple[Finding, ...] = ()
    not_assessed: tuple[Term, ...] = ()
    model_labelled: bool = False
    """Whether a model gave any of the concepts' names."""

    def answer(self) -> ImageAnswer:
        sure, uncertain = (
            {each.label: each.probability for each in self.findings if each.uncertain == wanted}
            for wanted in (False, True)
        )
        return ImageAnswer(self.status, self.headline, sure, uncertain)


class ReportedImage(NamedTuple):
    source: ImageSource
    report: ImageReport
    picture: str
    """Differs for other pixels under the same UIDs, so that the results' own UIDs do too."""


def _private(letter: str, identity: str, meaning: str) -> Term:
    """The value follows from the meaning, so that it means the same for every model."""
    value = letter + hashlib.sha256(identity.encode()).hexdigest()[:14].upper()
    return Term(scheme=PRIVATE_SCHEME, value=value, meaning=meaning)


def _label_term(model: Model, name: str) -> Term:
    code: Code | None = model.manifest.about.codes.get(name)
    return Term(**dict(code)) if code else _private("L", fold(name), name)


def _finding(model: Model, prediction: Prediction, label: LabelResult) -> Finding:
    names = model.names.read()
    values = [value_of(each) for each in prediction.concepts]
    contributions = []
    for index, (id, logit) in enumerate(label.contributions.items()):
        if logit:
            title = f"Contribution of {model.names.title(id)}"
            term = _private("C", f"{model.manifest.concept_space} {title}", title)
            (words,) = model.concepts.phrases([index], values, names)
            contributions.append(Contribution(concept=term, in_words=words, logit=round(logit, 6)))
    return Finding(
        label=label.name,
        term=_label_term(model, label.name),
        uncertain=label.name in prediction.assessment.uncertain,
        probability=round(label.probability, 6),
        threshold=label.threshold,
        baseline=label.baseline,
        contributions=tuple(sorted(contributions, key=lambda each: -each.logit)),
    )


def image_report(model: Model, prediction: Prediction) -> ImageReport:
    assessment = prediction.assessment
    called = assessment.findings + assessment.uncertain
    return ImageReport(
        status="assessed" if assessment.assessed else "not_assessed",
        why_not=assessment.why_not,
        headline=assessment.headline,
        reason=prediction.reason,
        findings=tuple(
            _finding(model, prediction, e) for e in prediction.labels if e.name in called
        ),
        not_assessed=tuple(_label_term(model, name) for name in assessment.not_assessed),
        model_labelled=any(each.model_labelled for each in prediction.concepts),
    )
