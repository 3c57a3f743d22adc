"""What a DICOM file says of itself, read leniently: real archives are full of invalid values."""

import math
import re
from dataclasses import dataclass
from datetime import date

from pydicom import Dataset, uid
from pydicom.multival import MultiValue

_YEARS = {"D": 1 / 365.25, "W": 7 / 365.25, "M": 1 / 12, "Y": 1.0, "": 1.0}
_DATES = ("StudyDate", "AcquisitionDate", "AcquisitionDateTime", "SeriesDate", "ContentDate")
_SPACINGS = ("PixelAspectRatio", "PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing")


def tag_text(dataset: Dataset, keyword: str) -> str:
    """The value as text; empty if it is missing or can't be parsed."""
    try:
        value = dataset.get(keyword)
        if isinstance(value, MultiValue):
            return "\\".join(map(str, value))
        return "" if value is None else str(value).strip(" \0")
    except Exception:  # pydicom parses on access, and raises whatever the conversion raises
        return ""


def tag_numbers(dataset: Dataset, keyword: str) -> list[float]:
    """All the values; none if one of them is no number."""
    try:
        numbers = [float(each) for each in tag_text(dataset, keyword).split("\\")]
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []


def tag_number(dataset: Dataset, keyword: str) -> float | None:
    """The first value."""
    return next(iter(tag_numbers(dataset, keyword)), None)


def _items(dataset: Dataset, keyword: str) -> list[Dataset]:
    try:
        return [each for each in dataset.get(keyword) or () if isinstance(each, Dataset)]
    except Exception:  # as in `tag_text`
        return []


def macro(dataset: Dataset, name: str) -> Dataset:
    """Where the tags are: in a functional group for enhanced images, else at the top."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        for group in _items(dataset, groups)[:1]:
            if items := _items(group, name):
                return items[0]
    return dataset


def pixel_aspect(dataset: Dataset) -> float:
    """A pixel's height over its width."""
    for tags in (macro(dataset, "PixelMeasuresSequence"), dataset):
        for keyword in _SPACINGS:
            sides = tag_numbers(tags, keyword)
            if len(sides) == 2 and min(sides) > 0 and max(sides) <= 10 * min(sides):
                return sides[0] / sides[1]
    return 1


@dataclass(frozen=True)
class Statement:
    """What one tag or one item of a code sequence says."""

    text: str
    code: str = ""


@dataclass(frozen=True)
class DicomHeader:
    modalities: tuple[Statement, ...]
    body_parts: tuple[Statement, ...]
    views: tuple[Statement, ...]
    age: float | None
    """In years."""
    orientation: str
    """Patient Orientation: where the rows and the columns run to, such as `L\\F`."""
    for_processing: bool
    """Whether the pixels are the detector's raw values, which aren't meant to be looked at."""

    @classmethod
    def of(cls, dataset: Dataset) -> "DicomHeader":
        anatomy = macro(dataset, "FrameAnatomySequence")
        intent = tag_text(dataset, "PresentationIntentType")
        intent += uid.UID(tag_text(dataset, "SOPClassUID"), validation_mode=0).name
        return cls(
            modalities=_said(dataset, "Modality"),
            body_parts=_said(dataset, "BodyPartExamined")
            + _coded(anatomy, "AnatomicRegionSequence"),
            views=_said(dataset, "ViewPosition") + _coded(dataset, "ViewCodeSequence"),
            age=_age(dataset),
            orientation=tag_text(dataset, "PatientOrientation").upper(),
            for_processing="FOR PROCESSING" in intent.upper(),
        )


def _said(dataset: Dataset, keyword: str) -> tuple[Statement, ...]:
    text = tag_text(dataset, keyword).upper()
    return (Statement(text),) if text else ()


def _coded(dataset: Dataset, sequence: str) -> tuple[Statement, ...]:
    return tuple(
        Statement(tag_text(item, "CodeMeaning").upper(), tag_text(item, "CodeValue").upper())
        for item in _items(dataset, sequence)[:8]
    )


def _date(dataset: Dataset, keyword: str) -> date | None:
    try:
        return date.fromisoformat(re.sub(r"[.-]", "", tag_text(dataset, keyword))[:8])
    except ValueError:
        return None


def _age(dataset: Dataset) -> float | None:
    """Anonymisers write an age of 0 or 999, and a birth in 1900 or on the day of the study."""
    match = re.fullmatch(r"(\d{1,3}) ?([DWMY]?)", tag_text(dataset, "PatientAge").upper())
    if match and match[2] == "D":  # a newborn's 000D is meant
        return int(match[1]) * _YEARS["D"]
    if match and 0 < int(match[1]) * _YEARS[match[2]] <= 110:
        return int(match[1]) * _YEARS[match[2]]
    born = _date(dataset, "PatientBirthDate")
    if born is None or born.year <= 1901:
        return None
    for keyword in _DATES:
        seen = _date(dataset, keyword)
        if seen and 0 < (seen - born).days <= 110 * 365.25:
            return (seen - born).days / 365.25
    return None
