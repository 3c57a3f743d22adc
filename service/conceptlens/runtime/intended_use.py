"""Compares a DICOM file's tags with what a model is for. A missing tag contradicts nothing."""

from ..bundle.manifest import IntendedUse
from ..images import DicomHeader

_SAYS_NOTHING = ("", "OT", "SC", "UNKNOWN")  # "other", as exporters write it


def contradictions(header: DicomHeader | None, use: IntendedUse) -> list[str]:
    """A sentence for each tag that says that the model isn't for this image."""
    if header is None:
        return []
    found = []
    for tag, value, allowed in (
        ("modality", header.modality, use.modality),
        ("body part", header.body_part, use.body_part),
        ("view", header.view, use.view),
    ):
        if allowed and value not in _SAYS_NOTHING and value not in map(str.upper, allowed):
            found.append(
                f"The file's {tag} is {value[:16]!r}; the model is for {', '.join(allowed)}."
            )
    if use.ages and header.age is not None:
        youngest, oldest = use.ages
        if not youngest <= header.age < oldest + 1:
            found.append(f"The patient isn't of the model's ages, {youngest:g} to {oldest:g}.")
    return found
