"""A report's words."""

from collections.abc import Sequence

from ..render.case_sheet import RESEARCH_USE
from .findings import Finding, ImageReport

_MOST_REASONS = 3


def leading(images: Sequence[ImageReport]) -> ImageReport:
    """The assessed image with the most probable finding, which is the one to show."""

    def importance(image: ImageReport) -> tuple[bool, tuple[bool, float]]:
        findings = ((not each.uncertain, each.probability) for each in image.findings)
        return not image.why_not, max(findings, default=(False, 0.0))

    return max(images, key=importance)


def reasons(finding: Finding) -> str:
    supporting = [each.in_words for each in finding.contributions if each.logit > 0]
    opposing = [each.in_words for each in reversed(finding.contributions) if each.logit < 0]
    text = f"For: {'; '.join(supporting[:_MOST_REASONS]) or 'no concept'}."
    return f"{text} Against: {'; '.join(opposing[:_MOST_REASONS])}." if opposing else text


def _findings(images: Sequence[ImageReport]) -> list[Finding]:
    """Each label once, from the image in which it is surest."""
    every = [finding for image in images for finding in image.findings]
    every.sort(key=lambda each: (each.uncertain, -each.probability))
    first: dict[str, Finding] = {}
    for finding in every:
        first.setdefault(finding.label, finding)
    return list(first.values())


def summary(images: Sequence[ImageReport], number: int) -> str:
    """The answer comes first. `number` counts the versions of the study's report."""
    assessed = [image for image in images if not image.why_not]
    findings = _findings(assessed)
    sure = [each.label for each in findings if not each.uncertain]
    doubtful = [each.label for each in findings if each.uncertain]
    if not assessed:
        opening = "Not assessed."
    elif sure:
        opening = f"{'Findings' if len(sure) > 1 else 'Finding'}: {', '.join(sure)}."
    else:
        opening = "No certain finding." if doubtful else f"{assessed[0].headline}."
    lines = [f"{opening} Uncertain: {', '.join(doubtful)}." if doubtful else opening]
    for finding in findings:
        lines.append(f"{finding.label}, probability {finding.probability:.0%}. {reasons(finding)}")
    for position, image in enumerate(images, 1):
        name = f"Image {position} of {len(images)}{f' ({image.view})' if image.view else ''}"
        if image.why_not:
            lines.append(f"{name} wasn't assessed. {image.why_not}")
        elif len(images) > 1:
            lines.append(f"{name}: {image.headline}.")
    last = images[-1]
    if assessed and last.not_assessed:
        lines.append(f"Not assessed: {', '.join(term.meaning for term in last.not_assessed)}.")
    if findings and last.model_labelled:
        lines.append("Names of concepts are model-labelled. No expert has checked them.")
    if number > 1:
        lines.append(f"Version {number}: it replaces the last, for another image has arrived.")
    lines.append(f"{RESEARCH_USE} ConceptLens model {last.model}, version {last.version}.")
    return "\n".join(lines)
