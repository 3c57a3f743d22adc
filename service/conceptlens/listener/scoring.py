"""From the inbox to the case store. Every file leaves the inbox with a case, whatever its fate."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from ..cases import filing
from ..cases.records import NewCase
from ..dicom.identifiers import is_our_own_result
from ..errors import MachineFault
from ..images.dicom import read_tags
from ..pipeline.records import FileResult, Item
from ..util.logs import log
from .inbox import Arrival, Inbox
from .metrics import ListenerMetrics
from .recorder import Recorder
from .watcher import Watcher

Score = Callable[[Sequence[Item]], list[FileResult]]

_MOST_AT_ONCE = 8


class InboxScorer:
    """It is driven from one thread."""

    def __init__(
        self,
        score: Score,
        inbox: Inbox,
        recorder: Recorder,
        metrics: ListenerMetrics,
        watcher: Watcher | None = None,
    ) -> None:
        self._score = score
        self._inbox = inbox
        self._recorder = recorder
        self._metrics = metrics
        self._watcher = watcher

    def score_some(self, seconds: float = 1) -> bool:
        """Give a few files their cases, and return whether any came within that time."""
        arrivals = self._inbox.take(_MOST_AT_ONCE, seconds)
        try:
            if arrivals:
                self._file(arrivals, self._results(arrivals))
        finally:
            self._inbox.give_back(arrivals)
        return bool(arrivals)

    def _results(self, arrivals: list[Arrival]) -> list[FileResult]:
        started = time.perf_counter()
        try:
            results = self._score([Item(each.name(), each.file.name) for each in arrivals])
        except Exception:
            for arrival in arrivals:  # so that one file's fault can't hold up the others for ever
                self._delay(arrival)
            raise
        self._metrics.shared.stages.labels("model").observe(time.perf_counter() - started)
        return results

    def _file(self, arrivals: list[Arrival], results: list[FileResult]) -> None:
        cases = {}
        for arrival, result in zip(arrivals, results, strict=True):
            if result.case:
                case: NewCase | None = NewCase.model_validate_json(result.case)
            else:
                case = self._without_a_score(arrival, result)
            if case:
                path = self._recorder.keeper.path_pseudonym(arrival.name())
                metadata = case.metadata.model_copy(update={"path": path})
                cases[arrival] = case.model_copy(update={"metadata": metadata})
        self._recorder.add(
            [
                filing.Arrival(case, each.time, partial(_is_in_the_inbox, each))
                for each, case in cases.items()
            ]
        )
        for arrival in cases:
            self._inbox.finish(arrival)

    def _without_a_score(self, arrival: Arrival, result: FileResult) -> NewCase | None:
        """Return the file's case. A file that gets none now is delayed or finished here."""
        try:
            content = arrival.file.read_bytes()
            if result.machine_fault or result.out_of_reach:
                raise MachineFault(result.reason)
            may_be_cut_short = result.status == "failed" or not any(result.tags)
            watcher = self._watcher if may_be_cut_short else None
            if watcher and watcher.has_changed(arrival, content):
                self._inbox.finish(arrival)  # the finished file comes by itself
            elif watcher and watcher.may_still_grow(arrival):
                self._delay(arrival)
            elif is_our_own_result(read_tags(content)):
                self._inbox.finish(arrival)
                self._metrics.files.labels("skipped").inc()
            else:
                return self._recorder.unscored(content, arrival.name(), result)
        except (OSError, MemoryError, MachineFault) as error:
            if isinstance(error, FileNotFoundError) and not arrival.file.exists():
                self._inbox.finish(arrival)  # its patient was deleted
            else:
                cause = error.strerror if isinstance(error, OSError) else str(error)
                log("error", "The machine failed on a file, which is tried again.", cause=cause)
                self._delay(arrival)
        return None

    def _delay(self, arrival: Arrival) -> None:
        study = None
        with suppress(OSError, MemoryError, MachineFault):
            study = self._recorder.keeper.study_of(read_tags(arrival.file.read_bytes()))
        self._inbox.delay(arrival, study)


def _is_in_the_inbox(arrival: Arrival, connection: object) -> bool:
    return arrival.file.exists()
