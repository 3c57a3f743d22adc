"""A prediction's reason: one plain sentence from the names of the concepts that speak for it."""

from collections.abc import Mapping, Sequence

from ..bundle.manifest import Manifest
from ..concepts import Concepts
from ..concepts.names import Annotations
from .results import Assessment

_MOST_LABELS = 3
_MOST_CONCEPTS = 3
_LEAST_OF_THE_LARGEST = 0.1  # a smaller contribution isn't worth a mention


def _listed(phrases: Sequence[str]) -> str:
    if len(phrases) < 2:
        return "".join(phrases)
    return f"{', '.join(phrases[:-1])} and {phrases[-1]}"


def _supporting(contributions: Sequence[float]) -> list[int]:
    """The positions of the concepts that speak most for a label, the strongest first."""
    order = sorted(range(len(contributions)), key=contributions.__getitem__, reverse=True)
    least = max(0, _LEAST_OF_THE_LARGEST * contributions[order[0]])
    return [index for index in order[:_MOST_CONCEPTS] if contributions[index] > least]


def give_reason(
    manifest: Manifest,
    concepts: Concepts,
    names: Annotations,
    values: Sequence[float],
    assessment: Assessment,
    contributions: Mapping[str, Sequence[float]],
) -> str:
    """`values` are the concepts' in the image. `contributions` has each reported label's."""
    if not assessment.assessed:
        return f"Not assessed. {assessment.why_not}"
    if not manifest.labels:
        return f"Concepts only: {_listed(concepts.phrases(range(len(values)), values, names))}."
    reported = [*assessment.findings, *assessment.uncertain]
    if not reported and manifest.task == "exclusive":
        return "No finding: the most probable class is one that isn't reported."
    if not reported:
        which = "label that is assessed" if assessment.not_assessed else "label"
        return f"No finding: no {which} reaches its threshold."
    unreliable = [label.name for label in manifest.labels if label.unreliable]
    clauses = []
    for label in reported[:_MOST_LABELS]:
        supporting = _supporting(contributions[label])
        signs = [index for index in supporting if concepts[index].is_a_sign()]
        phrases = list(dict.fromkeys(concepts.phrases(signs, values, names)))
        otherwise = "no visible sign" if supporting else "no concept speaks for it"
        subject = label.replace("_", " ")
        if label in assessment.uncertain:
            subject += " (unreliable)" if label in unreliable else " (uncertain)"
        clauses.append(f"{subject}: {_listed(phrases) or otherwise}")
    if len(reported) > _MOST_LABELS:
        clauses.append(f"and {len(reported) - _MOST_LABELS} more")
    sentence = "; ".join(clauses)
    return f"{sentence[0].upper()}{sentence[1:]}."
