"""The worker process's side of a job: reads, decodes and scores a few files at a time."""

import hashlib
import json
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from pydicom import Dataset

from ..cases.folder import StoreFolder
from ..dicom import UID_TAGS
from ..dicom.identifiers import is_our_own_result, patient_of
from ..drawing.layout import SYNTHETIC
from ..engine.gpu_process import graph_opener
from ..errors import (
    ConceptLensError,
    MachineFault,
    NotAnImage,
    NotFound,
    UnreadableImage,
    Unsupported,
)
from ..explain.case_sheet import MARK, CaseSheet
from ..explain.examples import REAL_PATCHES
from ..images import OpenedImage, open_image, silence_decoders
from ..images.dicom import read_tags
from ..images.header import tag_text
from ..runtime.intended_use import check_use, contradictions
from ..runtime.model import load_model
from ..runtime.reference import warm_and_check
from ..runtime.results import Notice
from ..runtime.sessions import CUDA
from ..util.arrays import Floats
from ..util.machine import blame_the_machine
from ..util.text import printable
from ..util.workers import deadline
from .cases import CaseKeeper, StagedImage
from .outputs import Outputs
from .records import OWN_RESULT, FileResult, Item, Status, WorkerSpec
from .sources import open_source

T = TypeVar("T")


def _is_our_own(image: OpenedImage) -> bool:
    if image.dataset is not None:
        return is_our_own_result(image.dataset)
    start = image.content[:4096] if isinstance(image.content, bytes) else b""
    return any(mark.encode() in start for mark in (SYNTHETIC, MARK, REAL_PATCHES))


class Scorer:
    def __init__(self, spec: WorkerSpec, number: int) -> None:
        silence_decoders()
        self._spec = spec
        opener = graph_opener(spec.id, number, spec.device)
        self._model = load_model(
            spec.bundle, spec.device, spec.annotations, 1, spec.copy_of_bundle, opener
        )
        version = self._model.id.version
        if version != spec.model_version:
            raise Unsupported(f"{spec.bundle} has changed to version {version} meanwhile.")
        warm_and_check(self._model, only=self._model.graphs.opened)
        self._source = open_source(spec)
        self._outputs = Outputs(spec)
        self._keeper = None
        if spec.cases:
            self._keeper = CaseKeeper(StoreFolder.open(Path(spec.cases)), spec.for_studies)

    def score(self, items: Sequence[Item]) -> list[FileResult]:
        try:
            if self._outputs.wanted or self._spec.for_studies:  # a sheet needs the whole file
                return [self._score_with_a_sheet(item) for item in items]
            return self._score_together(items)
        except Exception as error:
            if not isinstance(error, OSError):
                blame_the_machine(error)  # ONNX Runtime tells of a lack of memory only in words
            raise

    def _score_together(self, items: Sequence[Item]) -> list[FileResult]:
        results, read = [], {}
        for position, item in enumerate(items):
            result, decoded = self._read(item, self._model.read)
            results.append(result)
            if decoded:
                read[position] = decoded
        if read:
            batch = [image for image, _ in read.values()]
            encoding = self._model.encode(batch)
            familiar = self._model.familiar(encoding).tolist()
            for row, (position, image) in enumerate(zip(read, batch, strict=True)):
                about_use = self._model.about_use(image)
                result = _filled(results[position], encoding.code[row], familiar[row], about_use)
                if not familiar[row]:
                    differences = self._model.differences(encoding.features[row])
                    result = result._replace(differences=tuple(differences))
                results[position] = result
            if self._keeper:
                predictions = self._model.explain(encoding, batch)
                for (position, (_, staged)), prediction in zip(
                    read.items(), predictions, strict=True
                ):
                    assert staged is not None
                    results[position] = results[position]._replace(case=staged.case(prediction))
        return results

    def _score_with_a_sheet(self, item: Item) -> FileResult:
        result, decoded = self._read(item, partial(CaseSheet, self._model))
        if decoded is None:
            return result
        sheet, staged = decoded
        try:
            about_use = self._model.about_use(sheet.canvas.prepared)
            familiar = bool(sheet.prediction.familiar)
            result = _filled(result, sheet.canvas.encoding.code, familiar, about_use)
            result = result._replace(differences=tuple(sheet.prediction.differences or ()))
            if staged:
                result = result._replace(case=staged.case(sheet.prediction, sheet))
            return self._outputs.write(item, sheet, result)
        except (OSError, MemoryError):
            raise
        except Exception as error:  # highdicom raises many kinds on tags it dislikes
            blame_the_machine(error)
            reason = str(UnreadableImage.caused_by("Its results can't be written", error))
            return result._replace(status="failed", reason=reason)

    def _result(self, status: Status, reason: str, tags: Dataset | None) -> FileResult:
        keywords = (*UID_TAGS, *self._spec.tags)
        if tags is None:
            return FileResult(status, reason, ("",) * len(keywords))
        texts = tuple(tag_text(tags, keyword) for keyword in keywords)
        patient = hashlib.sha256(json.dumps([texts[0], patient_of(tags)]).encode()).hexdigest()
        return FileResult(status, reason, texts, patient=patient[:8])

    def _read(
        self, item: Item, decode: Callable[[OpenedImage], T]
    ) -> tuple[FileResult, tuple[T, StagedImage | None] | None]:
        """Return the file's status and tags, and if it is to be scored, what `decode` makes of it.

        An image for a case store is staged there now, while it is in memory.
        """
        content = b""
        try:
            content = self._source.read(item)
            with deadline(self._spec.file_seconds):
                if item.status:
                    return self._result(item.status, item.reason, read_tags(content)), None
                image = open_image(content)
                if reason := self._reason_to_skip(image):
                    return self._result("skipped", reason, image.dataset), None
                decoded = decode(image)
        except ConceptLensError as error:
            if content and self._model.provider == CUDA and isinstance(error, MachineFault):
                raise  # it may be the GPU, which would fail every file
            status: Status = "skipped" if isinstance(error, NotAnImage) else "failed"
            return self._result(status, str(error), read_tags(content))._replace(
                out_of_reach=not content and isinstance(error, NotFound | MachineFault),
                machine_fault=isinstance(error, MachineFault),
            ), None
        staged = self._keeper.stage(image, printable(item.name)) if self._keeper else None
        return self._result("scored", "", image.dataset), (decoded, staged)

    def _reason_to_skip(self, image: OpenedImage) -> str:
        if _is_our_own(image):
            return OWN_RESULT
        if self._spec.any_use:
            return ""
        return " ".join(contradictions(check_use(image.header, self._model.manifest.intended_use)))


def _filled(
    result: FileResult, code: Floats, familiar: bool, about_use: list[Notice]
) -> FileResult:
    """Add to a result all that its prediction can be assembled from."""
    return result._replace(
        code=tuple(code.tolist()),
        familiar=familiar,
        warnings=tuple(dict.fromkeys(notice.code for notice in about_use)),
        against_use=" ".join(contradictions(about_use)),
    )


@cache
def _scorer(spec: str, number: int) -> Scorer:
    return Scorer(WorkerSpec.model_validate(json.loads(spec)), number)


def handle(request: bytes) -> bytes:
    """From a job and some of its items to their results, all as JSON."""
    message = json.loads(request)
    scorer = _scorer(json.dumps(message["spec"]), message["number"])
    results = scorer.score([Item(*fields) for fields in message["items"]])
    return json.dumps(results).encode()
