"""Turns what became of the listener's files into cases, and counts them."""

from collections.abc import Sequence
from functools import partial

from ..cases import filing
from ..cases.records import NewCase
from ..cases.store import CaseStore
from ..pipeline.cases import CaseKeeper, unscored_answer
from ..pipeline.records import FileResult, status_of
from ..runtime.results import ModelId, Prediction
from ..util.logs import log
from .metrics import ListenerMetrics


class Recorder:
    def __init__(
        self, store: CaseStore, model: ModelId, for_studies: bool, metrics: ListenerMetrics
    ) -> None:
        self.keeper = CaseKeeper(store.folder, for_studies)
        self._store = store
        self._model = model
        self._metrics = metrics

    def unscored(self, content: bytes, name: str, result: FileResult, keep: bool = True) -> NewCase:
        """Return a skipped or failed file's case. With `keep`, a failed file stays with it."""
        failed = result.status == "failed"
        metadata = self.keeper.unscored_metadata(content, name, failed)
        case = NewCase(
            metadata=metadata, answer=unscored_answer(self._model, status_of(result), result.reason)
        )
        if failed and keep:
            reason = f"{name}\n{result.reason}\n{result.traceback}".strip() + "\n"
            stage = partial(self._store.folder.stage, metadata.patient)
            case.staged["failed"] = stage(content)
            case.staged["reason"] = stage(reason.encode(errors="backslashreplace"))
        return case

    def add(self, arrivals: Sequence[filing.Arrival]) -> None:
        predictions, stations = [], []
        for arrival, filed in zip(arrivals, filing.add_cases(self._store, arrivals), strict=True):
            answer = arrival.case.answer
            if filed == "new" and answer.prediction:
                predictions.append(Prediction.model_validate_json(answer.prediction))
                stations.append(self._store.folder.station_code(arrival.case.metadata.station))
            if answer.status == "failed":  # the reason may quote a tag
                log("warning", "A file failed. Its case says why.")
                self._metrics.files.labels("failed").inc()
            elif not answer.prediction or filed == "withdrawn":
                self._metrics.files.labels("skipped").inc()
            else:
                self._metrics.files.labels("scored" if filed == "new" else filed).inc()
        self._metrics.count(predictions, stations)
