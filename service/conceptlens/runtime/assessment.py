"""Decides what is reported for an image. HTTP, tables, sheets and DICOM results all follow it."""

from collections.abc import Sequence

from ..bundle.manifest import Label, Manifest
from ..util.arrays import Flags, Floats
from .intended_use import contradictions
from .results import Assessment, Notice

HEADLINES = {"not_assessed": "Not assessed", "failed": "Failed"}
"""For an image without an assessment, by its status."""

_UNRELIABLE_LABEL = "unreliable_label"
FROM_THE_CODE = ("unfamiliar_image", "unlearned_value", "nothing_found", _UNRELIABLE_LABEL)
"""The codes of the warnings that `assess` makes itself."""
_NOTHING_FOUND = (
    "The model finds no lesion or other object to describe. That doesn't mean that there is none."
)
_UNFAMILIAR = "The image is unlike those that the model was trained on."


def _is_sure(label: Label, probability: Floats | float) -> Flags | bool:
    """Whether a predicted label is a finding."""
    return (probability >= (label.sure_from or 0)) & (label.reported and not label.unreliable)


def assess(
    manifest: Manifest,
    probabilities: Floats,
    decisions: Flags,
    familiar: bool,
    about_use: Sequence[Notice],
    unlearned: Sequence[str],
    found_nothing: bool = False,
) -> tuple[Assessment, list[Notice]]:
    """The assessment of an image with those numbers for its labels, and its warnings.

    `about_use` is what `check_use` makes of the image's tags, and `unlearned` are the image's
    values that the head knows nothing of.
    """
    obstacles, warnings = [], []
    if not familiar:
        obstacles.append(_UNFAMILIAR)
        message = f"{_UNFAMILIAR} Don't rely on this result."
        warnings.append(Notice(code="unfamiliar_image", message=message))
    if found_nothing:
        obstacles.append(_NOTHING_FOUND)
        warnings.append(Notice(code="nothing_found", message=_NOTHING_FOUND))
    if unlearned:
        message = f"The model has learned no labels for images whose {' and '.join(unlearned)}."
        obstacles.append(message)
        warnings.append(Notice(code="unlearned_value", message=message))
    obstacles += contradictions(about_use)
    warnings += about_use

    findings, uncertain = [], []
    chances, said = probabilities.tolist(), decisions.tolist()
    for index in sorted(range(len(chances)), key=chances.__getitem__, reverse=True):
        label = manifest.labels[index]
        in_the_band = label.uncertain_from is not None and chances[index] >= label.uncertain_from
        # An unreliable label raises no doubt, unless it is the one class that the model chose.
        may_be_named = label.reported and (manifest.task == "exclusive" or not label.unreliable)
        if said[index] and _is_sure(label, chances[index]):
            findings.append(label.name)
        elif may_be_named and (said[index] or in_the_band):
            uncertain.append(label.name)
    for label, is_predicted in zip(manifest.labels, said, strict=True):
        if label.unreliable and is_predicted:
            message = f"{label.name} is unreliable: {label.unreliable}."
            warnings.append(Notice(code=_UNRELIABLE_LABEL, message=message))

    if obstacles:
        findings, uncertain = [], []
    silent = (each.name for each in manifest.labels if each.unreliable or not each.reported)
    not_assessed = sorted(name for name in silent if name not in uncertain)
    headline = HEADLINES["not_assessed"]
    if not obstacles:
        headline = _headline(manifest, findings, uncertain, not_assessed)
    assessment = Assessment(
        assessed=not obstacles,
        findings=findings,
        uncertain=uncertain,
        why_not=" ".join(obstacles) or None,
        not_assessed=not_assessed,
        headline=headline,
    )
    return assessment, warnings


def _headline(
    manifest: Manifest, findings: list[str], uncertain: list[str], not_assessed: list[str]
) -> str:
    """Put the assessment of an assessed image in a few words."""
    if findings:
        return ", ".join(findings)
    if uncertain:
        return f"Uncertain: {', '.join(uncertain)}"
    if not manifest.labels:
        return "Concepts only"
    if manifest.task == "exclusive" or len(not_assessed) == len(manifest.labels):
        return "No reliable finding"
    return "No finding among the labels assessed" if not_assessed else "No finding"


def about_the_image(warnings: Sequence[Notice]) -> list[Notice]:
    """Without those about unreliable labels, which a picture marks where it shows them."""
    return [warning for warning in warnings if warning.code != _UNRELIABLE_LABEL]
