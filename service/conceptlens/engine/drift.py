"""Counts what one model predicts, and how its concepts are spread, for alerts on drift.

Counters add up across workers, restarts and replicas, and over any span of time. The recording
rules in deploy/alerts.yml turn them into each concept's drift.
"""

from collections import defaultdict
from collections.abc import Sequence

from prometheus_client import Counter, Gauge

from ..concepts.domains import Interval
from ..concepts.results import value_of, was_read
from ..runtime.model import Model
from ..runtime.results import Prediction
from .metrics import Metrics


class DriftCounters:
    def __init__(self, model: Model, metrics: Metrics) -> None:
        name = model.id.name
        self._concepts = model.concepts
        self._info = metrics.model_info.labels(name, model.id.version, model.provider)
        self._shares: list[tuple[Gauge, float]] = []
        # Every series starts at zero, or Prometheus would miss its first increase.
        self._batch_size = metrics.batch_size.labels(name)
        self._unfamiliar = metrics.unfamiliar.labels(name)
        self._labels = {
            label: metrics.predictions.labels(name, label) for label in model.classifier.labels
        }
        self._bins: list[list[Counter]] = []
        self._sums: list[list[Counter]] = []
        for concept, domain in zip(model.concepts, model.concepts.domains, strict=True):
            shares = concept.drift_bins()
            for bin, share in shares.items():
                self._shares.append((metrics.training_share.labels(name, concept.id, bin), share))
            self._bins.append([metrics.bins.labels(name, concept.id, bin) for bin in shares])
            sides = ("below", "above") if isinstance(domain, Interval) else ()
            self._sums.append([metrics.activation.labels(name, concept.id, each) for each in sides])

    def announce(self) -> None:
        """This version is now the one that its name's series are about."""
        self._info.set(1)
        for gauge, share in self._shares:
            gauge.set(share)

    def withdraw(self) -> None:
        self._info.set(0)

    def count(self, predictions: Sequence[Prediction]) -> None:
        """Adds one batch. Each counter is touched once, for that takes a lock and a file."""
        self._batch_size.observe(len(predictions))
        gains: dict[Counter, float] = defaultdict(float)
        for prediction in predictions:
            if not prediction.familiar:
                gains[self._unfamiliar] += 1
            for label in prediction.predicted:
                gains[self._labels[label]] += 1
            for index, result in enumerate(prediction.concepts):
                if not was_read(result):
                    continue
                gains[self._bins[index][self._concepts[index].drift_bin(value_of(result))]] += 1
                if isinstance(domain := self._concepts.domains[index], Interval):
                    below, above = self._sums[index]
                    deviation = (result.activation - domain.mean) / domain.spread
                    gains[above if deviation > 0 else below] += abs(deviation)
        for counter, gain in gains.items():
            counter.inc(gain)
