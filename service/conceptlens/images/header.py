"""What a DICOM file says of itself, read leniently: real archives are full of invalid values."""

import re
from dataclasses import dataclass
from datetime import datetime

from pydicom import Dataset
from pydicom.multival import MultiValue

_YEARS = {"D": 1 / 365.25, "W": 7 / 365.25, "M": 1 / 12, "Y": 1.0, "": 1.0}


def tag_text(dataset: Dataset, keyword: str) -> str:
    """The value as text; empty if it is missing or can't be parsed."""
    try:
        value = dataset.get(keyword)
        if isinstance(value, MultiValue):
            return "\\".join(map(str, value))
        return "" if value is None else str(value).strip(" \0")
    except Exception:  # pydicom parses on access, and raises whatever the conversion raises
        return ""


@dataclass(frozen=True)
class DicomHeader:
    modality: str
    body_part: str
    view: str
    age: float | None
    """In years."""

    @classmethod
    def of(cls, dataset: Dataset) -> "DicomHeader":
        names = ("Modality", "BodyPartExamined", "ViewPosition")
        modality, body_part, view = (tag_text(dataset, name).upper() for name in names)
        return cls(modality, body_part, view, _age(dataset))


def _age(dataset: Dataset) -> float | None:
    if match := re.fullmatch(r"(\d{1,3}) ?([DWMY]?)", tag_text(dataset, "PatientAge").upper()):
        years = int(match[1]) * _YEARS[match[2]]
    else:
        try:
            born, seen = (
                datetime.strptime(tag_text(dataset, name), "%Y%m%d")
                for name in ("PatientBirthDate", "StudyDate")
            )
        except ValueError:
            return None
        years = (seen - born).days / 365.25
    return years if 0 <= years <= 110 else None  # anonymisers write 1900 or 999
