"""What results copy from their source image, and what a case store drops from it."""

import io
import re
from datetime import datetime

import pydicom
from pydicom import Dataset, FileMetaDataset, config, uid
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import validate_value

from ..explain.case_sheet import RESEARCH_USE
from ..images.header import DicomHeader, tag_text
from . import MANUFACTURER

REQUIRED_TAGS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate"),
    *("StudyTime", "AccessionNumber", "ReferringPhysicianName"),
)
"""A result has each of these, even if it is empty."""
_COPIED_IF_VALID = ("IssuerOfPatientID", "PatientAge", "StudyDescription")

_PIXEL_GROUPS = (0x0028, 0x2050, 0x7FE0)
_SHUTTER_TAGS = range(0x00181600, 0x00181625)
_KEPT = {
    *("SpecificCharacterSet", "SOPClassUID", "Modality", "BodyPartExamined", "ViewPosition"),
    *("PatientOrientation", "PresentationIntentType", "ImagerPixelSpacing"),
    *("NominalScannedPixelSpacing", "AnatomicRegionSequence", "ViewCodeSequence"),
    *("CodeValue", "CodingSchemeDesignator", "CodeMeaning"),
    *("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"),
    *("FrameAnatomySequence", "FrameDisplayShutterSequence"),
}


def _valid_text(source: Dataset, keyword: str) -> str:
    """The value, mended where its meaning is plain, and otherwise empty."""
    text = tag_text(source, keyword)
    vr = dictionary_VR(keyword)
    if keyword == "PatientSex":
        return {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "O": "O"}.get(text.upper(), "")
    if vr in ("DA", "TM"):
        text = re.sub(r"[-./]" if vr == "DA" else ":", "", text)
    try:
        validate_value(vr, text, config.RAISE)
        if vr == "DA":
            datetime.strptime(text, "%Y%m%d")
    except ValueError:
        return ""
    return "" if re.search(r"[\\\x00-\x1f]", text) else text


def is_uid(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9.]{1,64}", text))


def is_our_own_result(source: Dataset) -> bool:
    """Each result has two marks, for a PACS may rewrite one of them."""
    is_marked = tag_text(source, "ImageComments") == RESEARCH_USE
    return is_marked or tag_text(source, "Manufacturer") == MANUFACTURER


def patient_of(source: Dataset) -> tuple[str, str]:
    """Return the Patient ID, and what tells apart two people who have that ID.

    That is its issuer; or where the ID is empty, the name and the birth date.
    """
    id = tag_text(source, "PatientID")
    qualifiers = ("IssuerOfPatientID",) if id else ("PatientName", "PatientBirthDate")
    return id, "".join(tag_text(source, keyword) for keyword in qualifiers)


def study_header(source: Dataset) -> dict[str, str]:
    """Return by keyword what results take from their source, without the source's faults."""
    header = {keyword: _valid_text(source, keyword) for keyword in REQUIRED_TAGS}
    header |= {each: text for each in _COPIED_IF_VALID if (text := _valid_text(source, each))}
    # Valid or not, a PACS files the study by these.
    return header | {each: tag_text(source, each) for each in ("PatientID", "StudyInstanceUID")}


def study_time(source: Dataset) -> datetime | None:
    day, time = _valid_text(source, "StudyDate"), _valid_text(source, "StudyTime")
    try:
        moment = datetime.strptime(day + time[:6].ljust(6, "0"), "%Y%m%d%H%M%S")
    except ValueError:
        return None
    return moment if day and moment.year >= 1900 else None


def _kept(source: Dataset) -> Dataset:
    """Sequences are copied item by item. Other values stay as they were read, unparsed."""
    kept = Dataset()
    implicit, little = source.original_encoding
    kept.set_original_encoding(implicit, little, source.original_character_set)
    for tag in source.keys():  # noqa: SIM118 (the data set itself would give parsed elements)
        keyword = pydicom.datadict.keyword_for_tag(tag)
        is_needed = tag.group in _PIXEL_GROUPS or tag in _SHUTTER_TAGS or keyword in _KEPT
        if not (keyword and is_needed):
            continue
        if dictionary_VR(tag) == "SQ" and source[tag].VR == "SQ":
            kept.add_new(tag, "SQ", [_kept(item) for item in source[tag].value])
        else:
            kept[tag] = source.get_item(tag)
    return kept


def without_identifiers(source: Dataset) -> bytes:
    """A file with the pixels as they came, and only the tags that reading and judging them need."""
    kept = _kept(source)
    if (age := DicomHeader.of(source).age) is not None:
        days = round(age * 365.25)
        kept.PatientAge = f"{days:03}D" if days < 1000 else f"{int(age + 1e-6):03}Y"
    kept.SOPInstanceUID = uid.generate_uid(prefix=None)
    kept.preamble = bytes(128)
    kept.file_meta = FileMetaDataset()
    if syntax := source.file_meta.get("TransferSyntaxUID"):
        kept.file_meta.TransferSyntaxUID = syntax
    content = io.BytesIO()
    pydicom.dcmwrite(content, kept)
    return content.getvalue()
