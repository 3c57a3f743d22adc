"""Compares a DICOM file's tags with what a model is for. Only a known contradiction counts."""

from collections.abc import Sequence
from functools import cache

from ..bundle.manifest import IntendedUse
from ..images.header import DicomHeader, Statement
from .dicom_words import BODY_PARTS, MODALITIES, VIEWS, meanings, names, says_nothing
from .results import Notice

OUTSIDE_INTENDED_USE = "outside_intended_use"
_VOCABULARIES = {"modality": MODALITIES, "body part": BODY_PARTS, "view": VIEWS}


@cache
def _wanted(tag: str, allowed: tuple[str, ...]) -> set[str]:
    """What a model's own terms mean."""
    return {each for term in allowed for each in meanings(Statement(term), _VOCABULARIES[tag])}


def _compare(tag: str, statements: Sequence[Statement], allowed: Sequence[str]) -> Notice | None:
    wanted = _wanted(tag, tuple(allowed))
    confirmed = False
    unknown = None
    for statement in statements:
        found = meanings(statement, _VOCABULARIES[tag])
        said = f"The file's {tag} is {(statement.text or statement.code)[:32]!r}"
        if found & wanted or any(names(statement, term) for term in allowed):
            confirmed = True
        elif found:
            message = f"{said}; the model is for {', '.join(allowed)}."
            return Notice(code=OUTSIDE_INTENDED_USE, message=message)
        elif not says_nothing(statement):
            message = f"{said}, which isn't a known term. The model is for {', '.join(allowed)}."
            unknown = Notice(code="unknown_term", message=message)
    return None if confirmed else unknown


def _presentation(header: DicomHeader, use: IntendedUse) -> list[Notice]:
    """Raw pixels can pass as familiar, and hide findings. The orientation tag is often wrong."""
    notices = []
    if header.for_processing and not use.for_processing:
        message = "The file is FOR PROCESSING: its raw values don't look as a viewer shows them."
        code = OUTSIDE_INTENDED_USE if use.modality else "for_processing"
        notices.append(Notice(code=code, message=message))
    frontal = bool(use.view) and {each.upper() for each in use.view} <= {"AP", "PA"}
    directions = [each[:1] for each in header.orientation.split("\\")]
    if frontal and len(directions) == 2 and all(directions) and directions != ["L", "F"]:
        message = (
            f"The file's Patient Orientation is {' and '.join(directions)}, not L and F: the image"
            " may be mirrored or turned, or not be frontal."
        )
        notices.append(Notice(code="unusual_orientation", message=message))
    return notices


def check_use(header: DicomHeader | None, use: IntendedUse) -> list[Notice]:
    """Contradictions, with the code `OUTSIDE_INTENDED_USE`, and doubts, with other codes."""
    if header is None:
        return []
    notices = []
    for tag, statements, allowed in (
        ("modality", header.modalities, use.modality),
        ("body part", header.body_parts, use.body_part),
        ("view", header.views, use.view),
    ):
        if allowed and (notice := _compare(tag, statements, allowed)):
            notices.append(notice)
    if use.ages and header.age is not None:
        youngest, oldest = use.ages
        if not youngest <= header.age < oldest + 1:
            message = f"The patient isn't of the model's ages, {youngest:g} to {oldest:g}."
            notices.append(Notice(code=OUTSIDE_INTENDED_USE, message=message))
    return notices + _presentation(header, use)


def contradictions(notices: Sequence[Notice]) -> list[str]:
    return [notice.message for notice in notices if notice.code == OUTSIDE_INTENDED_USE]
