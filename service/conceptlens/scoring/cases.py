"""A worker's part in filling a case store: the image's file, and the record for the database."""

import hashlib
import io
import json
import math
from pathlib import Path
from typing import Any

from ..cases.folder import StoreFolder
from ..cases.records import NewCase
from ..dicom import UID_TAGS
from ..dicom.findings import image_report
from ..dicom.identifiers import NoDicomResult, study_header, study_time, without_identifiers
from ..images import OpenedImage
from ..images.header import tag_text
from ..render.case_sheet import CaseSheet
from ..runtime.results import Prediction

Known = dict[str, Any]
"""The fields of a `NewCase` that don't come from the model."""


def _doubt(prediction: Prediction) -> float:
    """The odds of the nearest other answer against this one, by the model's own rule."""
    labels = [each for each in prediction.labels if each.reliable and each.reported]
    margins = []
    for label in labels:
        if label.threshold is not None and 0 < label.threshold < 1:
            margins.append(abs(label.logit - math.log(label.threshold / (1 - label.threshold))))
    if prediction.any_finding is None:
        margins = [prediction.labels[0].logit - prediction.labels[1].logit]
    return math.exp(-min(margins, default=math.inf))


class CaseKeeper:
    def __init__(self, store: str) -> None:
        self._folder = StoreFolder.open(Path(store))

    def _pseudonym(self, kind: str, identifier: str) -> str:
        return self._folder.pseudonym(kind, identifier) if identifier else ""

    def keep_image(self, image: OpenedImage, name: str) -> Known:
        """`name` serves if the image has no accession number."""
        source = image.dataset
        known: Known = {"name": name}
        if source is None:
            assert isinstance(image.content, bytes)
            content = image.content
            identity = hashlib.sha256(content).hexdigest()
        else:
            content = without_identifiers(source)
            uids = [tag_text(source, keyword) for keyword in UID_TAGS]
            pixels = "" if uids[2] else hashlib.sha256(source.get("PixelData", b"")).hexdigest()
            identity = " ".join([*uids, pixels])
            known = {
                "name": tag_text(source, "AccessionNumber") or name,
                "date": study_time(source),
                "patient": self._pseudonym("patient", tag_text(source, "PatientID")),
                "study": self._pseudonym("study", uids[0]),
                "station": tag_text(source, "StationName"),
            }
        known["image"] = self._pseudonym("image", identity)
        self._folder.keep(self._folder.image_file(known["image"]), content)
        return known

    def for_the_study(self, known: Known, sheet: CaseSheet) -> Known:
        """With what a study's result needs, if the image is of a study."""
        try:
            header = study_header(sheet.dataset) if sheet.dataset else None
        except NoDicomResult:
            header = None
        if header is None or sheet.dataset is None:
            return known
        if sheet.prediction.assessment.assessed:
            jpeg = io.BytesIO()
            sheet.picture.save(jpeg, "JPEG", quality=92, subsampling="4:2:2")
            file = self._folder.sheet_file(known["image"], sheet.model.id.version)
            self._folder.keep(file, jpeg.getvalue())
        report = image_report(sheet.model, sheet.prediction, sheet.dataset)
        return known | {"header": json.dumps(header), "report": report.model_dump_json()}


def new_case(known: Known, prediction: Prediction) -> str:
    """As JSON."""
    assessment = prediction.assessment
    score = prediction.any_finding
    case = NewCase(
        **known,
        model=prediction.model.name,
        version=prediction.model.version,
        assessed=assessment.assessed,
        findings=tuple(assessment.findings),
        uncertain=tuple(assessment.uncertain),
        probabilities={label.name: label.probability for label in prediction.labels},
        score=prediction.labels[0].probability if score is None else score,
        doubt=_doubt(prediction),
        prediction=prediction.model_dump_json(),
    )
    return case.model_dump_json()
