"""A worker process: reads, decodes and scores a few files at a time, for as long as it is fed.

The first line on its input is the task. Each later one is a list of items, and is answered by one.
"""

import faulthandler
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TextIO, TypeVar

import numpy as np

from ..errors import ConceptLensError, NotAnImage, UnreadableImage, Unsupported
from ..explain.intended_use import contradictions
from ..explain.model import load
from ..explain.predictor import row_of
from ..explain.results import Notice
from ..explain.sessions import Arrays
from ..explain.sheets import SYNTHETIC
from ..images import OpenedImage, open_image, silence_decoders
from ..images.header import tag_text
from .case_sheet import MARK, CaseSheet
from .outputs import Outputs
from .sources import open_source
from .task import MANUFACTURER, UID_TAGS, Item, Row, Task

T = TypeVar("T")


class Scorer:
    def __init__(self, task: Task, quiet: TextIO) -> None:
        self._task, self._quiet = task, quiet
        model = load(task.bundle, device=task.device, annotations=task.annotations, threads=1)
        if model.version != task.request.model_version:
            raise Unsupported(f"{task.bundle} has changed to version {model.version} meanwhile.")
        self._predictor, self._source = model._predictor, open_source(task.request, task.token)
        self._outputs = Outputs(task, self._watched)

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """Ends the process if the block hangs, also inside a library that holds the GIL."""
        faulthandler.dump_traceback_later(self._task.file_seconds, exit=True, file=self._quiet)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()

    def _reason_to_skip(self, image: OpenedImage) -> str:
        if image.dataset is None:
            start = image.content[:4096] if isinstance(image.content, bytes) else b""
            own = any(mark.encode() in start for mark in (SYNTHETIC, MARK))
        else:
            own = tag_text(image.dataset, "Manufacturer") == MANUFACTURER
        if own:
            return "It is one of ConceptLens's own results."
        if self._task.request.any_use:
            return ""
        return " ".join(contradictions(image.header, self._predictor.manifest.intended_use))

    def _read(self, item: Item, decode: Callable[[OpenedImage], T]) -> tuple[Row, T | None]:
        names = (*UID_TAGS, *self._task.request.tags)
        tags = ("",) * len(names)
        try:
            content = self._source.read(item)
            with self._watched():
                image = open_image(content)
                if image.dataset is not None:
                    tags = tuple(tag_text(image.dataset, name) for name in names)
                if reason := self._reason_to_skip(image):
                    return Row("skipped", reason, tags), None
                return Row("scored", "", tags), decode(image)
        except NotAnImage as error:
            return Row("skipped", str(error), tags), None
        except ConceptLensError as error:
            return Row("failed", str(error), tags), None

    def score(self, items: Sequence[Item]) -> list[Row]:
        if self._outputs.wanted:  # they need the whole file in memory, so one at a time
            return list(map(self._score_with_outputs, items))
        predictor = self._predictor
        read = [self._read(item, predictor.read) for item in items]
        rows = [row for row, _ in read]
        if cases := {index: case for index, (_, case) in enumerate(read) if case}:
            batch = predictor.encode(np.stack([case.pixels for case in cases.values()]))
            batch |= predictor.score(batch["code"])
            for place, (index, case) in enumerate(cases.items()):
                found = row_of(batch, place)
                rows[index] = _filled(rows[index], found, predictor.warnings(found, case.header))
        return rows

    def _score_with_outputs(self, item: Item) -> Row:
        row, sheet = self._read(item, partial(CaseSheet, self._predictor))
        if sheet is None:
            return row
        row = _filled(row, sheet.canvas.encoding, sheet.prediction.warnings)
        try:
            return self._outputs.write(item, sheet, row)
        except OSError:
            raise
        except Exception as error:  # highdicom raises many kinds on tags it dislikes
            reason = str(UnreadableImage.caused_by("Its results can't be written", error))
            return row._replace(status="failed", reason=reason)


def _filled(row: Row, encoding: Arrays, warnings: Sequence[Notice]) -> Row:
    return row._replace(
        code=tuple(encoding["code"].tolist()),
        familiar=bool(encoding["familiar"]),
        warnings=tuple(dict.fromkeys(each.code for each in warnings)),
    )


def main() -> None:
    replies, quiet = os.fdopen(os.dup(1), "w"), open(os.devnull, "w")  # noqa: SIM115
    os.dup2(quiet.fileno(), 1)  # decoders print
    silence_decoders()
    try:
        scorer = Scorer(Task.model_validate(json.loads(sys.stdin.readline())), quiet)
        print("[]", file=replies, flush=True)
        for line in sys.stdin:
            rows = scorer.score([Item(*each) for each in json.loads(line)])
            print(json.dumps(rows), file=replies, flush=True)
    except (ConceptLensError, OSError) as error:  # not one file's fault
        print(json.dumps(str(error)), file=replies, flush=True)


if __name__ == "__main__":
    main()
