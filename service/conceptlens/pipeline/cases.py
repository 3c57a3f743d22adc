"""Makes the records for a case store, and stages their files."""

import hashlib
import io
import json
import math
from contextlib import suppress
from dataclasses import dataclass

from pydicom import Dataset

from ..cases.folder import StoreFolder
from ..cases.records import CaseAnswer, CaseMetadata, NewCase
from ..choices import ImageStatus
from ..dicom import UID_TAGS
from ..dicom.findings import ImageSource, image_report
from ..dicom.identifiers import patient_of, study_header, study_time, without_identifiers
from ..errors import NotAnImage, TooLarge, UnreadableImage
from ..explain.case_sheet import CaseSheet
from ..images import DicomHeader, OpenedImage, open_image
from ..images.dicom import pixel_digest, read_tags
from ..images.header import tag_text
from ..runtime.assessment import HEADLINES
from ..runtime.results import ModelId, Prediction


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


def answer_of(prediction: Prediction) -> CaseAnswer:
    assessment, score = prediction.assessment, prediction.any_finding
    return CaseAnswer(
        model=prediction.model.name,
        version=prediction.model.version,
        status="assessed" if assessment.assessed else "not_assessed",
        headline=assessment.headline,
        why_not=assessment.why_not,
        findings=tuple(assessment.findings),
        uncertain=tuple(assessment.uncertain),
        probabilities={label.name: label.probability for label in prediction.labels},
        score=prediction.labels[0].probability if score is None else score,
        doubt=_doubt(prediction),
        prediction=prediction.model_dump_json(),
    )


def unscored_answer(model: ModelId, status: ImageStatus, reason: str) -> CaseAnswer:
    return CaseAnswer(
        model=model.name,
        version=model.version,
        status=status,
        headline=HEADLINES[status],
        why_not=reason,
    )


@dataclass(frozen=True)
class StagedImage:
    """An image whose file is staged in the store, and which waits for its prediction."""

    keeper: "CaseKeeper"
    metadata: CaseMetadata
    file: str

    def case(self, prediction: Prediction, sheet: CaseSheet | None = None) -> str:
        """Return its `NewCase` as JSON, with what a study's results need if there will be any."""
        answer = answer_of(prediction)
        case = NewCase(metadata=self.metadata, answer=answer, staged={"image": self.file})
        if sheet and sheet.dataset is not None and self.keeper.for_studies:
            if prediction.assessment.assessed:
                jpeg = io.BytesIO()
                sheet.picture.save(jpeg, "JPEG", quality=92, subsampling="4:2:2")
                case.staged["sheet"] = self.keeper.folder.stage(
                    self.metadata.patient, jpeg.getvalue()
                )
            report = image_report(sheet.model, prediction).model_dump_json()
            case = case.model_copy(update={"answer": answer.model_copy(update={"report": report})})
        return case.model_dump_json()


@dataclass(frozen=True)
class CaseKeeper:
    folder: StoreFolder
    for_studies: bool
    """Whether each case also gets what its study's report will need."""

    def _pseudonym(self, kind: str, identifier: str) -> str:
        return self.folder.pseudonym(kind, identifier) if identifier else ""

    def _metadata(self, tags: Dataset | None, digest: str, name: str) -> CaseMetadata:
        """`digest` is of a DICOM file's pixels, or of another file's whole content."""
        if not tags:
            image = self._pseudonym("image", digest)
            return CaseMetadata(image=image, instance=image, name=name, tags="none")
        uids = [tag_text(tags, keyword) for keyword in UID_TAGS]
        instance = self._pseudonym("image", " ".join([*uids, "" if uids[2] else digest]))
        header, source = json.dumps(study_header(tags)), ImageSource.of(tags)
        patient, issuer = patient_of(tags)
        accession = tag_text(tags, "AccessionNumber")
        is_reported = self.for_studies and uids[0]
        return CaseMetadata(
            image=self._pseudonym("picture", instance + digest),
            instance=instance,
            tags=self._pseudonym("tags", f"{header} {accession} {DicomHeader.of(tags)}"),
            name=accession or name,
            date=study_time(tags),
            patient=self._pseudonym("patient", patient),
            issuer=self._pseudonym("issuer", issuer),
            study=self.study_of(tags),
            station=tag_text(tags, "StationName"),
            is_image=source.is_image,
            source=source.model_dump_json() if is_reported else None,
            header=header if is_reported else None,
        )

    def stage(self, image: OpenedImage, name: str) -> StagedImage:
        """Stage an image that is being scored. `name` serves if it has no accession number."""
        if image.dataset is None:
            assert isinstance(image.content, bytes)
            content, digest = image.content, hashlib.sha256(image.content).hexdigest()
        else:
            content, digest = without_identifiers(image.dataset), pixel_digest(image.dataset)
        metadata = self._metadata(image.dataset, digest, name)
        return StagedImage(self, metadata, self.folder.stage(metadata.patient, content))

    def unscored_metadata(self, content: bytes, name: str, failed: bool) -> CaseMetadata:
        """Describe a file that was skipped or failed, from as many of its tags as can be read."""
        tags, digest = read_tags(content), hashlib.sha256(content).hexdigest()
        with suppress(NotAnImage, TooLarge, UnreadableImage):
            if whole := open_image(content).dataset:
                digest = pixel_digest(whole)
        metadata = self._metadata(tags, digest, name)
        changes = {}
        if name and not tag_text(tags, "SOPInstanceUID"):
            changes["instance"] = self.path_pseudonym(name)  # the mended file will replace it
            changes["image"] = self._pseudonym("picture", changes["instance"] + digest)
        if failed:  # it must never pass for a picture that was scored
            changes["image"] = self._pseudonym("failed", changes.get("image", metadata.image))
        return metadata.model_copy(update=changes)

    def study_of(self, tags: Dataset) -> str:
        return self._pseudonym("study", tag_text(tags, "StudyInstanceUID"))

    def path_pseudonym(self, name: str) -> str:
        return self._pseudonym("path", name)
