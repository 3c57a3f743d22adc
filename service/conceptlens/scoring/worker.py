"""A worker process: reads, decodes and scores a few files at a time, for as long as it is fed.

The first line on its input is the task. Each later one is a list of items, and is answered by one.
"""

import faulthandler
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

import numpy as np

from ..errors import ConceptLensError, NotAnImage, UnreadableImage, Unsupported
from ..explain.intended_use import contradictions
from ..explain.model import load
from ..explain.predictor import Case, row_of
from ..explain.sheets import SYNTHETIC
from ..images import OpenedImage, open_image, silence_decoders
from ..images.header import tag_text
from .outputs import Outputs
from .sources import open_source
from .task import MANUFACTURER, UID_TAGS, Item, Row, Task


class Scorer:
    def __init__(self, task: Task, quiet: TextIO) -> None:
        self._task, self._quiet = task, quiet
        model = load(task.bundle, device=task.device, annotations=task.annotations, threads=1)
        if model.version != task.request.model_version:
            raise Unsupported(f"{task.bundle} has changed to version {model.version} meanwhile.")
        self._predictor, self._source = model._predictor, open_source(task.request, task.token)
        self._outputs = Outputs(task, self._predictor, self._watched)
        self.batch_limit = 1 if self._outputs.wanted else sys.maxsize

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
            own = isinstance(image.content, bytes) and SYNTHETIC.encode() in image.content[:4096]
        else:
            own = tag_text(image.dataset, "Manufacturer") == MANUFACTURER
        if own:
            return "It is one of ConceptLens's own results."
        if self._task.request.any_use:
            return ""
        return " ".join(contradictions(image.header, self._predictor.manifest.intended_use))

    def _read(self, item: Item) -> tuple[Row, tuple[Case, OpenedImage] | None]:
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
                return Row("scored", "", tags), (self._predictor.read(image), image)
        except ConceptLensError as error:
            return Row(
                "skipped" if isinstance(error, NotAnImage) else "failed", str(error), tags
            ), None

    def score(self, items: Sequence[Item]) -> list[Row]:
        rows, cases, images = [], {}, {}
        for index, item in enumerate(items):
            row, read = self._read(item)
            rows.append(row)
            if read:
                cases[index] = read[0]
                images[index] = read[1] if self._outputs.wanted else None
        if not cases:
            return rows
        predictor = self._predictor
        batch = predictor.encode(np.stack([case.pixels for case in cases.values()]))
        batch |= predictor.score(batch["code"])
        for place, (index, case) in enumerate(cases.items()):
            found = row_of(batch, place)
            rows[index] = rows[index]._replace(
                code=tuple(found["code"].tolist()),
                familiar=bool(found["familiar"]),
                warnings=tuple(
                    dict.fromkeys(w.code for w in predictor.warnings(found, case.header))
                ),
            )
            if image := images[index]:
                try:
                    rows[index] = self._outputs.write(items[index], image, rows[index])
                except OSError:
                    raise
                except Exception as error:  # highdicom raises many kinds on tags it dislikes
                    reason = str(UnreadableImage.caused_by("Its results can't be written", error))
                    rows[index] = rows[index]._replace(status="failed", reason=reason)
        return rows


def main() -> None:
    replies, quiet = os.fdopen(os.dup(1), "w"), open(os.devnull, "w")  # noqa: SIM115
    os.dup2(quiet.fileno(), 1)  # decoders print
    silence_decoders()
    try:
        scorer = Scorer(Task.model_validate(json.loads(sys.stdin.readline())), quiet)
        print("[]", file=replies, flush=True)
        for line in sys.stdin:
            items = [Item(*each) for each in json.loads(line)]
            step = min(len(items), scorer.batch_limit)  # outputs need the whole files in memory
            parts = (items[start : start + step] for start in range(0, len(items), step))
            print(
                json.dumps([row for part in parts for row in scorer.score(part)]),
                file=replies,
                flush=True,
            )
    except (ConceptLensError, OSError) as error:  # not one file's fault
        print(json.dumps(str(error)), file=replies, flush=True)


if __name__ == "__main__":
    main()
