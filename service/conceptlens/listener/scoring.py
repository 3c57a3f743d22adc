"""From the inbox to the case store."""

import time

from ..cases.records import NewCase
from ..cases.store import CaseStore
from ..logs import log
from ..runtime.results import Prediction
from ..scoring.processes import ScoringProcess
from ..scoring.records import Item
from .inbox import Arrival, Inbox
from .metrics import ListenerMetrics

_MOST_AT_ONCE = 8


class InboxScorer:
    """Driven from one thread."""

    def __init__(
        self, process: ScoringProcess, inbox: Inbox, store: CaseStore, metrics: ListenerMetrics
    ) -> None:
        self._process = process
        self._inbox = inbox
        self._store = store
        self._metrics = metrics

    def score_some(self) -> None:
        arrivals = self._inbox.take(_MOST_AT_ONCE, seconds=1)
        try:
            if arrivals:
                self._score(arrivals)
        finally:
            self._inbox.give_back(arrivals)

    def _score(self, arrivals: list[Arrival]) -> None:
        started = time.perf_counter()
        results = self._process.score([Item(each.name(), each.file.name) for each in arrivals])
        self._metrics.shared.stages.labels("model").observe(time.perf_counter() - started)
        pairs = list(zip(arrivals, results, strict=True))
        cases = [NewCase.model_validate_json(result.case) for result in results if result.case]
        added = self._store.add(cases, [each.time for each, result in pairs if result.case])

        new = [case for case, is_new in zip(cases, added, strict=True) if is_new]
        predictions = [Prediction.model_validate_json(case.prediction) for case in new]
        self._metrics.count(predictions, [self._store.folder.station_code(c.station) for c in new])
        self._metrics.files.labels("scored").inc(len(new))
        self._metrics.files.labels("repeated").inc(len(cases) - len(new))
        for arrival, result in pairs:
            failed = result.status == "failed"
            self._inbox.finish(arrival, f"{result.reason}\n{result.traceback}" if failed else "")
            if result.status != "scored":
                self._metrics.files.labels(result.status).inc()
            if failed:  # the reason may quote a tag
                log("warning", "A file failed. It and the reason are in the store's failed folder.")
