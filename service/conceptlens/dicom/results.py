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

from ..render.case_sheet import RESEARCH_USE
from ..schema import Strict
from ..version import __version__
from . import MANUFACTURER
from .findings import PRIVATE_SCHEME, Finding, ImageReport, Term
from .summary import leading, reasons, summary

_SERIES_NUMBERS = {"report": 9001, "capture": 9002}


class Predecessor(Strict):
    """A study's last report. A case store keeps it."""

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


def _uid(*parts: str) -> str:
    return uid.generate_uid(entropy_srcs=["|".join((MANUFACTURER, *parts))])


@dataclass(frozen=True)
class Results:
    """For one image, or for a study's images together."""

    header: Mapping[str, str]
    images: Sequence[ImageReport]
    whole_study: bool = False
    predecessor: Predecessor | None = None

    @property
    def number(self) -> int:
        """Of this version of the study's result."""
        return self.predecessor.number + 1 if self.predecessor else 1

    @cached_property
    def _digest(self) -> str:
        """Of what the results say, so that the same UID always has the same content.

        Without the numbers: they follow from the version, but for rounding in the last digit.
        """
        said = [
            (each.instance, each.model, each.version, each.headline, each.reason)
            + tuple(term.concept.value for one in each.findings for term in one.contributions)
            + tuple(one.term.value for one in each.findings)
            for each in self.images
        ]
        text = json.dumps([sorted(self.header.items()), said, self.whole_study, self.number])
        return hashlib.sha256(text.encode()).hexdigest()

    def _source(self, image: ImageReport) -> Dataset:
        source = self._with_header(Dataset())
        source.SOPClassUID = image.sop_class
        source.SeriesInstanceUID = image.series
        source.SOPInstanceUID = image.instance
        return source

    def _identity(self, kind: str) -> dict[str, Any]:
        last = self.images[-1]
        scope = self.header["StudyInstanceUID"] if self.whole_study else last.series
        return {
            "series_instance_uid": _uid(kind, last.version, scope, "series"),
            "sop_instance_uid": _uid(kind, self._digest),
            "series_number": _SERIES_NUMBERS[kind],
            "instance_number": self.number,
            "manufacturer": MANUFACTURER,
            "manufacturer_model_name": _long_string(f"{last.version} {last.model}"),
            "software_versions": __version__,
            "series_description": _long_string(f"RESEARCH USE ONLY: ConceptLens {last.model}"),
            "specific_character_set": "ISO_IR 192",
        }

    def _with_header(self, result: Dataset) -> Dataset:
        """highdicom copies only some of it."""
        for keyword, value in self.header.items():
            setattr(result, keyword, value)
        return result

    def report(self) -> Dataset:
        device = hd.sr.DeviceObserverIdentifyingAttributes(uid=_uid("device"), name=MANUFACTURER)
        observer = hd.sr.ObserverContext(codes.DCM.Device, device)
        content = hd.sr.MeasurementReport(
            observation_context=hd.sr.ObservationContext(observer_device_context=observer),
            procedure_reported=codes.SCT.ImagingProcedure,
            imaging_measurements=[group for image in self.images for group in _groups(image)],
        )
        items = content[0].ContentSequence
        first = next(n for n, item in enumerate(items) if item.RelationshipType == "CONTAINS")
        items.insert(first, _text(codes.DCM.Summary, summary(self.images, self.number)))
        report = hd.sr.ComprehensiveSR(
            [self._source(image) for image in self.images],
            content,
            is_complete=True,
            previous_versions=self._earlier(),
            **self._identity("report"),
        )
        return self._with_header(report)

    def _earlier(self) -> list[Dataset] | None:
        if self.predecessor is None:
            return None
        earlier = Dataset()
        earlier.StudyInstanceUID = self.header["StudyInstanceUID"]
        earlier.SeriesInstanceUID = self.predecessor.series
        earlier.SOPClassUID = uid.ComprehensiveSRStorage
        earlier.SOPInstanceUID = self.predecessor.instance
        return [earlier]

    def capture(self, picture: Image.Image) -> Dataset:
        """Of the leading image's sheet."""
        source = self._source(leading(self.images))
        capture = hd.sc.SCImage.from_ref_dataset(
            source,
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
        reference = Dataset()
        reference.ReferencedSOPClassUID = source.SOPClassUID
        reference.ReferencedSOPInstanceUID = source.SOPInstanceUID
        capture.SourceImageSequence = [reference]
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


def _group(image: ImageReport, name: str, text: str, **content: Any) -> Any:
    tracking = _uid("tracking", image.version, image.instance, name)
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=hd.sr.TrackingIdentifier(uid=tracking, identifier=name),
        algorithm_id=hd.sr.AlgorithmIdentification(f"{MANUFACTURER} {image.model}", image.version),
        source_images=[hd.sr.SourceImageForMeasurementGroup(image.sop_class, image.instance)],
        **content,
    )
    items = group[0].ContentSequence
    first = next(n for n, item in enumerate(items) if item.RelationshipType == "CONTAINS")
    items.insert(first, _text(_code("REASON", "Reason"), text))
    return group


def _measurements(finding: Finding) -> list[hd.sr.Measurement]:
    numbers = [(_code("PROBABILITY", "Probability"), finding.probability)]
    if finding.threshold is not None:
        numbers.append((_code("THRESHOLD", "Threshold"), finding.threshold))
    numbers.append((_code("BASELINE", "Baseline logit"), finding.baseline))
    numbers += [(_coded(each.concept), each.logit) for each in finding.contributions]
    return [hd.sr.Measurement(name, round(value, 6), codes.UCUM.NoUnits) for name, value in numbers]


def _groups(image: ImageReport) -> list[Any]:
    """One for the image's assessment as a whole, and one for each finding."""
    status = _code("ASSESSED", "Assessed, for research use only")
    if image.why_not:
        status = _code("NOT_ASSESSED", "Not assessed: not an image that the model is for")
    evaluations = [(_code("STATUS", "Assessment"), status)]
    for term in image.not_assessed:
        evaluations.append((_code("NO_ANSWER", "Label that isn't assessed"), _coded(term)))
    for finding in image.findings:
        if finding.uncertain:
            evaluations.append((_code("UNCERTAIN", "Uncertain finding"), _coded(finding.term)))
    qualitative = [hd.sr.QualitativeEvaluation(*each) for each in evaluations]
    groups = [_group(image, RESEARCH_USE, image.reason, qualitative_evaluations=qualitative)]
    for finding in image.findings:
        if not finding.uncertain:
            content = {"finding_type": _coded(finding.term), "measurements": _measurements(finding)}
            groups.append(_group(image, f"Finding: {finding.label}", reasons(finding), **content))
    return groups
