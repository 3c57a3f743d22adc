"""Assembles predictions from codes, for HTTP, Python, tables, reports and evaluation alike."""

from collections.abc import Sequence

from ..concepts import Concepts
from ..concepts.names import Annotations
from ..util.arrays import Floats
from .assessment import assess
from .classifier import Classifier
from .reason import give_reason
from .results import ModelId, Notice, Prediction


def assemble(
    model: ModelId,
    concepts: Concepts,
    classifier: Classifier,
    names: Annotations,
    codes: Floats,
    familiar: Sequence[bool],
    about_use: Sequence[Sequence[Notice]],
    similarities: Floats | None = None,
) -> list[Prediction]:
    """Return the prediction for each code. `about_use` is what each image's tags gave rise to."""
    manifest, classification = classifier.manifest, classifier.classify(codes)
    scores = codes if similarities is None else similarities
    check_first = classifier.check_first(codes, classification) if concepts.vocabulary else None
    is_empty = concepts.vocabulary.found_nothing(codes).tolist()
    classification.decisions[is_empty] = False
    predictions = []
    for row, code in enumerate(codes):
        values = concepts.values(code)
        assessment, warnings = assess(
            manifest,
            classification.probabilities[row],
            classification.decisions[row],
            familiar[row],
            about_use[row],
            concepts.phrases(concepts.unlearned(values), values, names),
            is_empty[row],
        )
        called = assessment.findings + assessment.uncertain
        contributions = classifier.contributions_to(called, classification, row)
        predictions.append(
            Prediction(
                model=model,
                predicted=classifier.predicted(classification, row),
                familiar=familiar[row],
                labels=classifier.results(classification, row),
                concepts=concepts.results(values, scores[row], names),
                warnings=warnings,
                assessment=assessment,
                reason=give_reason(manifest, concepts, names, values, assessment, contributions),
                any_finding=classifier.any_finding(classification, row),
                check_first=check_first[row] if check_first else None,
            )
        )
    return predictions
