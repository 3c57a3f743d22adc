"""Compares a DICOM file's tags with what a model is for. A missing tag contradicts nothing."""

from ..bundle.manifest import IntendedUse
from ..images import DicomHeader

_SAYS_NOTHING = ("", "OT", "SC", "UNKNOWN")  # "other", as exporters write it


def contradictions(header: DicomHeader | None, use: IntendedUse) -> list[str]:
    if header is None:
        return []
    found = [
        f"The file's {tag} is {value[:16]!r}; the model is for {', '.join(allowed)}."
        for tag, value, allowed in (
            ("modality", header.modality, use.modality),
            ("body part", header.body_part, use.body_part),
            ("view", header.view, use.view),
        )
        if allowed and value not in _SAYS_NOTHING and value not in map(str.upper, allowed)
    ]
    if use.ages and header.age is not None and not use.ages[0] <= header.age < use.ages[1] + 1:
        found.append(f"The patient isn't of the model's ages, {use.ages[0]:g} to {use.ages[1]:g}.")
    return found
