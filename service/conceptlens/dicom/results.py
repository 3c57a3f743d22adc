"""Results as DICOM: a TID 1500 structured report, and a Secondary Capture."""

import hashlib
import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import highdicom as hd
import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from pydicom.sr.codedict import codes

from ..explain.case_sheet import RESEARCH_USE
from ..runtime.results import ModelId
from ..runtime.study import StudyAnswer, summarise_study
from ..util.schema import Strict
from ..version import __version__
from . import MANUFACTURER, NoDicomResult
from .findings import PRIVATE_SCHEME, Finding, ImageSource, ReportedImage, Term
from .identifiers import REQUIRED_TAGS, is_uid
from .summary import reasons, summary

_SERIES_NUMBERS = {"report": 9001, "capture": 9002}
_STATUSES = {
    "assessed": ("ASSESSED", "Assessed, for research use only"),
    "not_assessed": ("NOT_ASSESSED", "Not assessed: not an image that the model is for"),
    "failed": ("FAILED", "Failed: the image couldn't be scored"),
}


class Predecessor(Strict):
    """An earlier report, which a new one replaces. A case store keeps it."""

    series: str
    instance: str
    number: int


def _long_string(text: str) -> str:
    """At most 64 bytes, cut between words, with no backslash or control character."""
    text = re.sub(r"[\\\x00-\x1f]", " ", text)
    if len(text.encode()) <= 64:
        return text
    start = text.encode()[:62].decode(errors="ignore")
    return f"{start.rpartition(' ')[0] or start[:-1]}..."


def _coded(term: Term) -> hd.sr.CodedConcept:
    return hd.sr.CodedConcept(term.value, term.scheme, _long_string(term.meaning))


def _code(value: str, meaning: str) -> hd.sr.CodedConcept:
    return hd.sr.CodedConcept(value, PRIVATE_SCHEME, meaning)


def _text(name: Any, text: str) -> hd.sr.TextContentItem:
    plain = re.sub(r"[\x00-\x09\x0b-\x1f]", " ", text).replace("\n", "\r\n")
    return hd.sr.TextContentItem(name, plain, hd.sr.RelationshipTypeValues.CONTAINS)


def _put_first(items: Any, new: hd.sr.ContentItem) -> None:
    """Make an item the first that a container contains, after those that describe the container."""
    contained = (n for n, item in enumerate(items) if item.RelationshipType == "CONTAINS")
    items.insert(next(contained, len(items)), new)


def _uid(*parts: str) -> str:
    return uid.generate_uid(entropy_srcs=["|".join((MANUFACTURER, *parts))])


@dataclass(frozen=True)
class Results:
    """The answers of one model version, for one image or for all of one patient's study."""

    header: Mapping[str, str]
    model: ModelId
    images: Sequence[ReportedImage]
    whole_study: bool = False
    predecessors: Sequence[Predecessor] = ()

    def __post_init__(self) -> None:
        if not is_uid(self.header["StudyInstanceUID"]):
            raise NoDicomResult("its StudyInstanceUID is missing or isn't a UID.")

    @property
    def number(self) -> int:
        """Of this version of the study's result."""
        return 1 + max((each.number for each in self.predecessors), default=0)

    @cached_property
    def answer(self) -> StudyAnswer:
        return summarise_study([image.report.answer() for image in self.images])

    @cached_property
    def _digest(self) -> str:
        """Of what the results say, so that the same UID always has the same content.

        The numbers are left out: they follow from the rest, but for rounding in the last digit.
        """
        said = [
            (source.series, source.instance, picture, report.headline, report.reason)
            + tuple(term.concept.value for one in report.findings for term in one.contributions)
            + tuple(one.term.value for one in report.findings)
            for source, report, picture in self.images
        ]
        earlier = [each.instance for each in self.predecessors]
        about = [sorted(self.header.items()), self.model.name, self.model.version, self.whole_study]
        return hashlib.sha256(json.dumps([about, said, earlier]).encode()).hexdigest()

    def _reference(self, sop_class: str, series: str, instance: str) -> Dataset:
        reference = self._with_header(Dataset())
        reference.SOPClassUID = sop_class
        reference.SeriesInstanceUID = series
        reference.SOPInstanceUID = instance
        return reference

    def _study_alone(self) -> Dataset:
        """Return a stand-in for an image, from which highdicom copies the patient and the study."""
        return self._reference(
            uid.SecondaryCaptureImageStorage, _uid("no series"), _uid("no image")
        )

    def _identity(self, kind: str) -> dict[str, Any]:
        tags = ("StudyInstanceUID", "PatientID", "IssuerOfPatientID")
        scope = [self.header.get(keyword, "") for keyword in tags]
        if not self.whole_study:
            scope.append(self.images[0].source.series)
        return {
            "series_instance_uid": _uid(kind, self.model.version, *scope, "series"),
            "sop_instance_uid": _uid(kind, self._digest),
            "series_number": _SERIES_NUMBERS[kind],
            "instance_number": self.number,
            "manufacturer": MANUFACTURER,
            "manufacturer_model_name": _long_string(f"{self.model.version} {self.model.name}"),
            "software_versions": __version__,
            "series_description": _long_string(f"RESEARCH USE ONLY: ConceptLens {self.model.name}"),
            "specific_character_set": "ISO_IR 192",
        }

    def _with_header(self, result: Dataset) -> Dataset:
        """highdicom copies only some of it."""
        for keyword, value in {**dict.fromkeys(REQUIRED_TAGS, ""), **self.header}.items():
            setattr(result, keyword, value)
        return result

    def _summary(self) -> str:
        lines = summary(self.answer, self.images)
        if not self.whole_study:
            lines.append("This is about one image. Its study may have others.")
        if self.predecessors:
            lines.append(f"Version {self.number}: it replaces the earlier reports for this study.")
        signature = f"ConceptLens model {self.model.name}, version {self.model.version}."
        return "\n".join([*lines, f"{RESEARCH_USE} {signature}"])

    def report(self) -> Dataset:
        device = hd.sr.DeviceObserverIdentifyingAttributes(uid=_uid("device"), name=MANUFACTURER)
        observer = hd.sr.ObserverContext(codes.DCM.Device, device)
        groups = [group for image in self.images for group in _groups(self.model, image)]
        content = hd.sr.MeasurementReport(
            observation_context=hd.sr.ObservationContext(observer_device_context=observer),
            procedure_reported=codes.SCT.ImagingProcedure,
            imaging_measurements=groups or [_group(self.model, None, RESEARCH_USE, "Withdrawn.")],
        )
        _put_first(content[0].ContentSequence, _text(codes.DCM.Summary, self._summary()))
        sources = (image.source for image in self.images)
        named = [source for source in sources if source.is_image and source.has_valid_uids()]
        earlier = [
            self._reference(uid.ComprehensiveSRStorage, each.series, each.instance)
            for each in self.predecessors
        ]
        evidence = [self._reference(each.sop_class, each.series, each.instance) for each in named]
        report = hd.sr.ComprehensiveSR(
            [self._study_alone(), *evidence],
            content,
            is_complete=all(image.report.status != "failed" for image in self.images),
            previous_versions=earlier or None,
            record_evidence=False,
            **self._identity("report"),
        )
        if named:
            report.CurrentRequestedProcedureEvidenceSequence[
                0
            ].ReferencedSeriesSequence = _by_series(named)
        else:  # highdicom has listed the stand-in for the study, which is no image
            report.pop("CurrentRequestedProcedureEvidenceSequence", None)
        return self._with_header(report)

    def capture(self, picture: Image.Image) -> Dataset:
        """Return a capture with that picture, which is the sheet of the leading image."""
        capture = hd.sc.SCImage.from_ref_dataset(
            self._study_alone(),
            pixel_array=np.asarray(picture),
            photometric_interpretation="RGB",
            bits_allocated=8,
            coordinate_system="PATIENT",
            patient_orientation=("L", "F"),
            **self._identity("capture"),
        )
        capture.PatientOrientation = []  # a sheet has neither this nor a laterality
        capture.Laterality = ""
        capture.ImageComments = RESEARCH_USE
        capture.BurnedInAnnotation = "YES"
        source = self.images[self.answer.leading or 0].source
        if source.has_valid_uids():
            capture.SourceImageSequence = [_instance_reference(source)]
        return self._with_header(capture)

    def compressed_capture(self, jpeg: bytes) -> Dataset:
        """With that baseline JPEG file, in 4:2:2, as its pixels."""
        capture = self.capture(Image.new("RGB", (2, 2)))
        capture.Columns, capture.Rows = Image.open(io.BytesIO(jpeg)).size
        capture.PhotometricInterpretation = "YBR_FULL_422"
        capture.LossyImageCompression = "01"
        capture.LossyImageCompressionRatio = f"{capture.Rows * capture.Columns * 3 / len(jpeg):.1f}"
        capture.LossyImageCompressionMethod = "ISO_10918_1"
        capture.PixelData = encapsulate([jpeg])
        capture["PixelData"].VR = "OB"
        capture["PixelData"].is_undefined_length = True
        capture.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
        return capture


def _instance_reference(source: ImageSource) -> Dataset:
    reference = Dataset()
    reference.ReferencedSOPClassUID = source.sop_class
    reference.ReferencedSOPInstanceUID = source.instance
    return reference


def _by_series(sources: Sequence[ImageSource]) -> list[Dataset]:
    """List the evidence. highdicom would list an instance UID once, even if two series have it."""
    listed: dict[str, Dataset] = {}
    for source in dict.fromkeys(each.model_copy(update={"view": ""}) for each in sources):
        series = listed.setdefault(source.series, Dataset())
        series.SeriesInstanceUID = source.series
        series.setdefault("ReferencedSOPSequence", []).value.append(_instance_reference(source))
    return list(listed.values())


def _group(
    model: ModelId, image: ReportedImage | None, name: str, text: str, **content: Any
) -> Any:
    identity: tuple[str, ...] = ()
    if image:
        source = image.source
        identity = (source.series, source.instance, image.picture)
        if source.is_image and source.has_valid_uids():
            shown = hd.sr.SourceImageForMeasurementGroup(source.sop_class, source.instance)
            content["source_images"] = [shown]
    tracking = _uid("tracking", model.version, *identity, name)
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=hd.sr.TrackingIdentifier(uid=tracking, identifier=name),
        algorithm_id=hd.sr.AlgorithmIdentification(f"{MANUFACTURER} {model.name}", model.version),
        **content,
    )
    _put_first(group[0].ContentSequence, _text(_code("REASON", "Reason"), text))
    return group


def _measurements(finding: Finding) -> list[hd.sr.Measurement]:
    numbers = [(_code("PROBABILITY", "Probability"), finding.probability)]
    if finding.threshold is not None:
        numbers.append((_code("THRESHOLD", "Threshold"), finding.threshold))
    numbers.append((_code("BASELINE", "Baseline logit"), finding.baseline))
    numbers += [(_coded(each.concept), each.logit) for each in finding.contributions]
    return [hd.sr.Measurement(name, round(value, 6), codes.UCUM.NoUnits) for name, value in numbers]


def _groups(model: ModelId, image: ReportedImage) -> list[Any]:
    """Return a group for the image's assessment as a whole, and one for each finding."""
    report = image.report
    evaluations = [(_code("STATUS", "Assessment"), _code(*_STATUSES[report.status]))]
    for term in report.not_assessed:
        evaluations.append((_code("NO_ANSWER", "Label that isn't assessed"), _coded(term)))
    for finding in report.findings:
        if finding.uncertain:
            evaluations.append((_code("UNCERTAIN", "Uncertain finding"), _coded(finding.term)))
    qualitative = [hd.sr.QualitativeEvaluation(*each) for each in evaluations]
    groups = [
        _group(model, image, RESEARCH_USE, report.reason, qualitative_evaluations=qualitative)
    ]
    for finding in report.findings:
        if not finding.uncertain:
            content = {"finding_type": _coded(finding.term), "measurements": _measurements(finding)}
            name = f"Finding: {finding.label}"
            groups.append(_group(model, image, name, reasons(finding), **content))
    return groups
