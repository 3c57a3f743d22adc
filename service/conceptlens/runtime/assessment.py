"""Decides what is reported for an image. HTTP, tables, sheets and DICOM results all follow it."""

from collections.abc import Sequence

from ..bundle.manifest import Manifest, Task
from .intended_use import contradictions
from .results import Assessment, Notice, Prediction

_UNRELIABLE_LABEL = "unreliable_label"
_UNFAMILIAR = "The image is unlike those that the model was trained on."


def assess(
    manifest: Manifest, predicted: Sequence[str], familiar: bool, about_use: Sequence[Notice]
) -> tuple[Assessment, list[Notice]]:
    """The assessment of an image with those predicted labels, and the warnings that go with it.

    `about_use` is what `check_use` makes of the image's tags.
    """
    obstacles, warnings = [], []
    if not familiar:
        obstacles.append(_UNFAMILIAR)
        message = f"{_UNFAMILIAR} Don't rely on this result."
        warnings.append(Notice(code="unfamiliar_image", message=message))
    obstacles += contradictions(about_use)
    warnings += about_use

    unreliable = set()
    for label in manifest.labels:
        if label.unreliable and label.name in predicted:
            unreliable.add(label.name)
            message = f"{label.name} is unreliable: {label.unreliable}."
            warnings.append(Notice(code=_UNRELIABLE_LABEL, message=message))

    reported = [] if obstacles else predicted
    assessment = Assessment(
        assessed=not obstacles,
        findings=[name for name in reported if name not in unreliable],
        uncertain=[name for name in reported if name in unreliable],
        why_not=" ".join(obstacles) or None,
    )
    return assessment, warnings


def headline(prediction: Prediction, task: Task) -> str:
    """The assessment in a few words."""
    if not prediction.assessment.assessed:
        return "Not assessed"
    if prediction.assessment.findings:
        return ", ".join(prediction.assessment.findings)
    if not prediction.labels:
        return "Concepts only"
    reliable = [label.reliable for label in prediction.labels]
    if task == "exclusive" or not any(reliable):
        return "No reliable finding"
    return "No finding" if all(reliable) else "No finding among the labels assessed"


def about_the_image(warnings: Sequence[Notice]) -> list[Notice]:
    """Without those about unreliable labels, which a picture marks where it shows them."""
    return [warning for warning in warnings if warning.code != _UNRELIABLE_LABEL]
