"""A report's words."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from ..runtime.study import StudyAnswer
from .findings import Finding, ReportedImage

_MOST_REASONS = 3


def reasons(finding: Finding) -> str:
    supporting = [each.in_words for each in finding.contributions if each.logit > 0]
    opposing = [each.in_words for each in reversed(finding.contributions) if each.logit < 0]
    text = f"For: {'; '.join(supporting[:_MOST_REASONS]) or 'no concept'}."
    return f"{text} Against: {'; '.join(opposing[:_MOST_REASONS])}." if opposing else text


def _about(image: ReportedImage) -> str:
    """Say what became of an image, in words that follow its number."""
    view = f" ({image.source.view})" if image.source.view else ""
    return " ".join(filter(None, (f"{view}: {image.report.headline}.", image.report.why_not)))


def _image_lines(images: Sequence[ReportedImage]) -> Iterator[str]:
    """List every image. Those in a row that have the same answer share a line."""
    first = 1
    for text, alike in groupby(map(_about, images)):
        last = first + len(list(alike)) - 1
        numbers = f"Image {first}" if last == first else f"Images {first} to {last}"
        yield f"{numbers} of {len(images)}{text}"
        first = last + 1


def summary(answer: StudyAnswer, images: Sequence[ReportedImage]) -> list[str]:
    """Return the lines that say what was found and what wasn't assessed, the answer first."""
    lines = [answer.text]
    if not images:
        return [*lines, "The study's images have since been filed under another patient."]
    every = [finding for image in images for finding in image.report.findings]
    called = answer.findings + answer.uncertain
    for label in called:
        own = (each for each in every if each.label == label)
        surest = max(own, key=lambda each: (not each.uncertain, each.probability))
        lines.append(f"{label}, probability {surest.probability:.0%}. {reasons(surest)}")
    if len(images) > 1 or answer.leading is None:
        lines += _image_lines(images)
    if answer.leading is not None:
        leading = images[answer.leading].report
        if silent := [term.meaning for term in leading.not_assessed]:
            lines.append(f"Not assessed: {', '.join(silent)}.")
        if called and leading.model_labelled:
            lines.append("Names of concepts are model-labelled. No expert has checked them.")
    return lines
