"""The listener's metrics, beside those that it shares with the server."""

from functools import partial

from prometheus_client import Counter, Gauge, Histogram

from ..concepts.results import value_of, was_read
from ..engine.drift import DriftCounters
from ..engine.metrics import Metrics
from ..runtime.model import Model
from ..runtime.results import Prediction

_MOST_STATIONS = 50
_RESULT_SECONDS = (1, 5, 15, 30, 45, 60, 90, 120, 300, 900, 3600, 14_400)


class ListenerMetrics:
    def __init__(self, model: Model) -> None:
        self.shared = Metrics([model])
        self._model = model
        self._drift = DriftCounters(model, self.shared)
        self._drift.announce()
        self._stations: set[str] = set()
        registry = self.shared.registry
        counter = partial(Counter, namespace="conceptlens", registry=registry)
        gauge = partial(Gauge, namespace="conceptlens", registry=registry)

        self.arrivals = counter("arrivals", "Files that were offered.", ["outcome"])
        self.files = counter("files", "Accepted files, by what became of them.", ["outcome"])
        self.results = counter("results", "Reports and captures.", ["outcome"])
        for family, outcomes in (
            (self.arrivals, ("accepted", "out_of_resources", "too_large", "unreadable")),
            (self.files, ("scored", "corrected", "repeated", "skipped", "failed")),
            (self.results, ("sent", "refused", "unwritable")),
        ):
            for outcome in outcomes:  # or Prometheus would miss the first
                family.labels(outcome)
        self.rejected = counter("rejected_associations", "For their titles, or their number.")
        self.rejected_contexts = counter(
            "rejected_classes", "SOP classes that were offered and not accepted."
        )
        self.backlog = gauge("backlog", "Accepted files that aren't scored yet.")
        self.backlog_age = gauge("backlog_age_seconds", "Of the oldest of those.")
        self.outbox = gauge("outbox", "Results that the target hasn't taken yet.")
        self.outbox_age = gauge(
            "outbox_age_seconds", "Since the oldest one's study began to arrive."
        )
        self.failed_reports = gauge(
            "failed_reports", "Studies whose results can't be written, or were refused."
        )
        self.free_bytes = gauge("store_free_bytes", "On the case store's disk.")
        self.time_to_result = Histogram(
            "time_to_result_seconds",
            "From a study's first new image until the target has its report.",
            buckets=_RESULT_SECONDS,
            namespace="conceptlens",
            registry=registry,
        )
        by_station = ["model", "station"]
        self._images = counter("station_images", "Scored images.", by_station)
        self._unfamiliar = counter("station_unfamiliar", "Unfamiliar ones.", by_station)
        self._labels = counter("station_predictions", "Predicted labels.", [*by_station, "label"])
        self._bins = counter(
            "station_concept_images", "As concept_images.", [*by_station, "concept", "bin"]
        )

    def count(self, predictions: list[Prediction], stations: list[str]) -> None:
        """`stations` are their codes."""
        if predictions:
            self._drift.count(predictions)
        for prediction, station in zip(predictions, stations, strict=True):
            if len(self._stations) < _MOST_STATIONS:
                self._stations.add(station)
            self._count_at(station if station in self._stations else "other", prediction)

    def _count_at(self, station: str, prediction: Prediction) -> None:
        where = (self._model.id.name, station)
        self._images.labels(*where).inc()
        self._unfamiliar.labels(*where).inc(not prediction.familiar)
        for label in self._model.classifier.labels:
            self._labels.labels(*where, label).inc(label in prediction.predicted)
        for concept, result in zip(self._model.concepts, prediction.concepts, strict=True):
            if not was_read(result):
                continue
            bin = list(concept.drift_bins())[concept.drift_bin(value_of(result))]
            self._bins.labels(*where, concept.id, bin).inc()
