"""The worker process's side of a job: reads, decodes and scores a few files at a time."""

import json
from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TypeVar

from ..arrays import Floats
from ..dicom import MANUFACTURER, UID_TAGS
from ..errors import (
    ConceptLensError,
    MachineFault,
    NotAnImage,
    NotFound,
    UnreadableImage,
    Unsupported,
)
from ..images import OpenedImage, open_image, silence_decoders
from ..images.header import tag_text
from ..render.case_sheet import MARK, RESEARCH_USE, CaseSheet
from ..render.examples import REAL_PATCHES
from ..render.layout import SYNTHETIC
from ..runtime.intended_use import check_use, contradictions
from ..runtime.model import load_model
from ..runtime.reference import warm_and_check
from ..runtime.results import Prediction
from ..workers import deadline
from .cases import CaseKeeper, Known, new_case
from .ledger import printable
from .outputs import Outputs
from .records import FileResult, Item, Job
from .sources import open_source

T = TypeVar("T")


def _is_our_own(image: OpenedImage) -> bool:
    if image.dataset is not None:  # a PACS may rewrite one of these
        is_marked = tag_text(image.dataset, "ImageComments") == RESEARCH_USE
        return is_marked or tag_text(image.dataset, "Manufacturer") == MANUFACTURER
    start = image.content[:4096] if isinstance(image.content, bytes) else b""
    return any(mark.encode() in start for mark in (SYNTHETIC, MARK, REAL_PATCHES))


class Scorer:
    def __init__(self, job: Job, encoder: str | None) -> None:
        silence_decoders()
        self._job = job
        self._model = load_model(job.bundle, job.device, job.annotations, threads=1)
        version = self._model.id.version
        if version != job.request.model_version:
            raise Unsupported(f"{job.bundle} has changed to version {version} meanwhile.")
        warm_and_check(self._model, only=self._model.graphs.opened)
        if encoder:
            from .encoders import RemoteEncoder

            self._model.concepts.graphs = ChainMap(
                {"encoder": RemoteEncoder(encoder)},
                self._model.graphs,  # type: ignore[arg-type]
            )
        self._source = open_source(job.request, job.credentials)
        self._outputs = Outputs(job)
        self._keeper = CaseKeeper(job.request.cases) if job.request.cases else None

    def score(self, items: Sequence[Item]) -> list[FileResult]:
        if self._outputs.wanted or self._job.for_studies:  # a sheet needs the whole file
            return [self._score_with_a_sheet(item) for item in items]
        results, read = [], {}
        for position, item in enumerate(items):
            result, decoded = self._read(item, self._model.read)
            results.append(result)
            if decoded:
                read[position] = decoded
        if read:
            batch = [case for case, _ in read.values()]
            encoding = self._model.encode(batch)
            predictions = self._model.explain(encoding, batch)
            for position, code, prediction in zip(read, encoding.code, predictions, strict=True):
                results[position] = _filled(results[position], code, prediction, read[position][1])
        return results

    def _score_with_a_sheet(self, item: Item) -> FileResult:
        result, decoded = self._read(item, partial(CaseSheet, self._model))
        if decoded is None:
            return result
        sheet, known = decoded
        try:
            if self._keeper and known and self._job.for_studies:
                known = self._keeper.for_the_study(known, sheet)
            result = _filled(result, sheet.canvas.encoding.code, sheet.prediction, known)
            return self._outputs.write(item, sheet, result)
        except (OSError, MemoryError):
            raise
        except Exception as error:  # highdicom raises many kinds on tags it dislikes
            reason = str(UnreadableImage.caused_by("Its results can't be written", error))
            return result._replace(status="failed", reason=reason)

    def _read(
        self, item: Item, decode: Callable[[OpenedImage], T]
    ) -> tuple[FileResult, tuple[T, Known | None] | None]:
        """The file's status and tags; and if it is to be scored, what `decode` makes of it.

        An image for a case store is put there now, while it is in memory.
        """
        keywords = (*UID_TAGS, *self._job.request.tags)
        tags = ("",) * len(keywords)
        try:
            content = self._source.read(item)
        except (NotFound, MachineFault) as error:
            return FileResult("failed", str(error), tags, out_of_reach=True), None
        except ConceptLensError as error:
            return _refused(error, tags), None
        try:
            with deadline(self._job.file_seconds):
                image = open_image(content)
                if image.dataset is not None:
                    tags = tuple(tag_text(image.dataset, keyword) for keyword in keywords)
                if reason := self._reason_to_skip(image):
                    return FileResult("skipped", reason, tags), None
                decoded = decode(image)
        except ConceptLensError as error:
            if self._job.encoders and isinstance(error, MachineFault):
                raise  # it may be the GPU, which would fail every file
            return _refused(error, tags), None
        known = self._keeper.keep_image(image, printable(item.name)) if self._keeper else None
        return FileResult("scored", "", tags), (decoded, known)

    def _reason_to_skip(self, image: OpenedImage) -> str:
        if _is_our_own(image):
            return "It is one of ConceptLens's own results."
        if self._job.request.any_use:
            return ""
        return " ".join(contradictions(check_use(image.header, self._model.manifest.intended_use)))


def _refused(error: ConceptLensError, tags: tuple[str, ...]) -> FileResult:
    return FileResult("skipped" if isinstance(error, NotAnImage) else "failed", str(error), tags)


def _filled(
    result: FileResult, code: Floats, prediction: Prediction, known: Known | None
) -> FileResult:
    return result._replace(
        case=new_case(known, prediction) if known else "",
        code=tuple(code.tolist()),
        familiar=prediction.familiar,
        warnings=tuple(dict.fromkeys(warning.code for warning in prediction.warnings)),
    )


@cache
def _scorer(job: str, encoder: str | None) -> Scorer:
    return Scorer(Job.model_validate(json.loads(job)), encoder)


def handle(request: bytes) -> bytes:
    """From a job and some of its items to their results, all as JSON."""
    message = json.loads(request)
    scorer = _scorer(json.dumps(message["job"]), message["encoder"])
    results = scorer.score([Item(*fields) for fields in message["items"]])
    return json.dumps(results).encode()
