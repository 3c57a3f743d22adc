"""Decides the answer for a study. Its DICOM report and its row in a table both follow it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..choices import ImageStatus
from ..util.text import counted


@dataclass(frozen=True)
class ImageAnswer:
    """What became of one of a study's images."""

    status: ImageStatus
    headline: str = ""
    findings: Mapping[str, float] = field(default_factory=dict)
    """The probability of each finding, by its label."""
    uncertain: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class StudyAnswer:
    text: str
    """The answer in a sentence or two. It opens with "Incomplete" if an image failed."""
    findings: list[str]
    """The labels that are a finding of any image, most probable first."""
    uncertain: list[str]
    leading: int | None
    """The position of the assessed image with the surest finding, if any image was assessed."""


def _most_probable_first(found: Sequence[Mapping[str, float]]) -> list[str]:
    every = sorted((-chance, label) for labels in found for label, chance in labels.items())
    return list(dict.fromkeys(label for _, label in every))


def summarise_study(images: Sequence[ImageAnswer]) -> StudyAnswer:
    """Combine the answers for all the images of a study, whether they were assessed or not."""
    findings = _most_probable_first([image.findings for image in images])
    uncertain = _most_probable_first([image.uncertain for image in images])
    uncertain = [label for label in uncertain if label not in findings]

    def importance(position: int) -> list[float]:
        image = images[position]
        return [max(each.values(), default=0) for each in (image.findings, image.uncertain)]

    assessed = [position for position, image in enumerate(images) if image.status == "assessed"]
    leading = max(assessed, key=importance, default=None)
    failed = sum(image.status == "failed" for image in images)

    sentences = []
    if failed:
        sentences.append(f"Incomplete: {failed} of {counted(len(images), 'image')} failed.")
    if findings:
        sentences.append(
            f"{'Findings' if len(findings) > 1 else 'Finding'}: {', '.join(findings)}."
        )
    if uncertain:
        sentences.append(f"Uncertain: {', '.join(uncertain)}.")
    if leading is None:
        sentences.append("Not assessed.")
    elif not (findings or uncertain):
        headline = images[leading].headline
        sentences.append(f"The rest: {headline}." if failed else f"{headline}.")
    return StudyAnswer(" ".join(sentences), findings, uncertain, leading)
