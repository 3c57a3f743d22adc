"""An image's results as DICOM: a TID 1500 structured report and a Secondary Capture."""

import re
from datetime import datetime

import highdicom as hd
import numpy as np
from pydicom import Dataset, config, uid
from pydicom.datadict import dictionary_VR
from pydicom.sr.codedict import codes
from pydicom.valuerep import validate_value

from ..images.header import tag_text
from ..render.case_sheet import RESEARCH_USE, CaseSheet
from ..version import __version__
from . import MANUFACTURER, UID_TAGS

_SCHEME = "99CONCEPTLENS"
_SERIES_NUMBERS = {"report": 9001, "capture": 9002}
_COPIED = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate"),
    *("StudyTime", "AccessionNumber", "ReferringPhysicianName"),
)
_COPIED_IF_VALID = ("IssuerOfPatientID", "PatientAge", "StudyDescription")


class NoDicomResult(Exception):
    pass


def _code(value: str, meaning: str) -> hd.sr.CodedConcept:
    return hd.sr.CodedConcept(value, _SCHEME, _long_string(meaning))


def _long_string(text: str) -> str:
    """At most 64 bytes, with no backslash or control character."""
    return re.sub(r"[\\\x00-\x1f]", " ", text).encode()[:64].decode(errors="ignore")


def _uid(*parts: str) -> str:
    return uid.generate_uid(entropy_srcs=["|".join((MANUFACTURER, *parts))])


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


def _clean_copy(source: Dataset) -> Dataset:
    """What the results take from their source. highdicom refuses or copies its faults."""
    clean = Dataset()
    for keyword in (*UID_TAGS, "SOPClassUID"):
        if not re.fullmatch(r"[0-9.]{1,64}", value := tag_text(source, keyword)):
            raise NoDicomResult(f"its {keyword} is missing or isn't a UID.")
        setattr(clean, keyword, value)
    for keyword in (*_COPIED, *_COPIED_IF_VALID):
        if (text := _valid_text(source, keyword)) or keyword in _COPIED:
            setattr(clean, keyword, text)
    clean.PatientID = tag_text(source, "PatientID")  # valid or not, a PACS files the study by it
    return clean


def _identity(source: Dataset, sheet: CaseSheet, kind: str) -> dict[str, object]:
    model = sheet.prediction.model
    return {
        "series_instance_uid": _uid(kind, model.version, source.SeriesInstanceUID, "series"),
        "sop_instance_uid": _uid(kind, model.version, source.SOPInstanceUID),
        "series_number": _SERIES_NUMBERS[kind],
        "instance_number": 1,
        "manufacturer": MANUFACTURER,
        "manufacturer_model_name": _long_string(f"{model.name} {model.version}"),
        "software_versions": __version__,
        "series_description": _long_string(f"RESEARCH USE ONLY: ConceptLens {model.name}"),
        "specific_character_set": "ISO_IR 192",
    }


def _groups(source: Dataset, sheet: CaseSheet) -> list[hd.sr.MeasurementsAndQualitativeEvaluations]:
    """One for the assessment as a whole, and one for each finding."""
    prediction = sheet.prediction
    model = prediction.model
    algorithm = hd.sr.AlgorithmIdentification(f"{MANUFACTURER} {model.name}", model.version)

    def number(name: hd.sr.CodedConcept, value: float) -> hd.sr.Measurement:
        return hd.sr.Measurement(name, round(value, 6), codes.UCUM.NoUnits, algorithm_id=algorithm)

    def group(name: str, **content: object) -> hd.sr.MeasurementsAndQualitativeEvaluations:
        tracking = _uid("tracking", model.version, source.SOPInstanceUID, name)
        return hd.sr.MeasurementsAndQualitativeEvaluations(
            tracking_identifier=hd.sr.TrackingIdentifier(uid=tracking, identifier=name),
            algorithm_id=algorithm,
            source_images=[
                hd.sr.SourceImageForMeasurementGroup(source.SOPClassUID, source.SOPInstanceUID)
            ],
            **content,  # type: ignore[arg-type]
        )

    def label_code(name: str) -> hd.sr.CodedConcept:
        return _code(f"LABEL{sheet.model.classifier.index(name)}", name)

    status = _code("ASSESSED", "Assessed, for research use only")
    if not prediction.assessment.assessed:
        status = _code("NOT_ASSESSED", "Not assessed: not an image that the model is for")
    evaluations = [hd.sr.QualitativeEvaluation(_code("STATUS", "Assessment"), status)]
    evaluations += [
        hd.sr.QualitativeEvaluation(
            _code("UNRELIABLE", "Not assessed, being unreliable"),
            label_code(label.name),
        )
        for label in prediction.labels
        if not label.reliable
    ]
    groups = [group(RESEARCH_USE, qualitative_evaluations=evaluations)]
    for label in prediction.labels:
        if label.name not in prediction.assessment.findings:
            continue
        measurements = [number(_code("PROBABILITY", "Probability"), label.probability)]
        if label.threshold is not None:
            measurements.append(number(_code("THRESHOLD", "Threshold"), label.threshold))
        measurements.append(number(_code("BASELINE", "Baseline logit"), label.baseline))
        measurements += [
            number(_code(id.upper(), f"Contribution of {sheet.model.names.title(id)}"), value)
            for id, value in label.contributions.items()
            if value
        ]
        finding = label_code(label.name)
        groups.append(
            group(f"Finding: {label.name}", finding_type=finding, measurements=measurements)
        )
    return groups


def _report(source: Dataset, sheet: CaseSheet) -> Dataset:
    device = hd.sr.DeviceObserverIdentifyingAttributes(uid=_uid("device"), name=MANUFACTURER)
    observer = hd.sr.ObserverContext(codes.DCM.Device, device)
    content = hd.sr.MeasurementReport(
        observation_context=hd.sr.ObservationContext(observer_device_context=observer),
        procedure_reported=codes.SCT.ImagingProcedure,
        imaging_measurements=_groups(source, sheet),
    )
    identity = _identity(source, sheet, "report")
    return hd.sr.ComprehensiveSR([source], content, is_complete=True, **identity)  # type: ignore[arg-type]


def _capture(source: Dataset, sheet: CaseSheet) -> Dataset:
    capture = hd.sc.SCImage.from_ref_dataset(
        source,
        pixel_array=np.asarray(sheet.picture),
        photometric_interpretation="RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        patient_orientation=("L", "F"),
        **_identity(source, sheet, "capture"),  # type: ignore[arg-type]
    )
    capture.PatientOrientation = []  # a sheet has neither this nor a laterality
    capture.Laterality = ""
    capture.ImageComments = RESEARCH_USE
    capture.BurnedInAnnotation = "YES"
    reference = Dataset()
    reference.ReferencedSOPClassUID = source.SOPClassUID
    reference.ReferencedSOPInstanceUID = source.SOPInstanceUID
    capture.SourceImageSequence = [reference]
    return capture


def results_for(sheet: CaseSheet) -> list[Dataset]:
    """An image that isn't assessed gets only the report, which says so."""
    if sheet.dataset is None:
        raise NoDicomResult("the image isn't DICOM, so it has no study.")
    clean = _clean_copy(sheet.dataset)
    if not sheet.prediction.assessment.assessed:
        return [_report(clean, sheet)]
    return [_report(clean, sheet), _capture(clean, sheet)]
