"""Counts what one model predicts, and how its concepts are spread, for alerts on drift.

Counters add up across workers, restarts and replicas, and over any span of time. The recording
rules in deploy/alerts.yml turn them into each concept's drift.
"""

from collections import defaultdict
from collections.abc import Sequence

from prometheus_client import Counter

from ..explain.predictor import Predictor, Record
from .metrics import Metrics


class ModelWatch:
    def __init__(self, predictor: Predictor, metrics: Metrics) -> None:
        name, self._concepts = predictor.id.name, predictor.space.concepts
        metrics.model_info.labels(name, predictor.id.version, predictor.provider).set(1)
        # Every series starts at zero, or Prometheus would miss its first increase.
        self._batch_size = metrics.batch_size.labels(name)
        self._unfamiliar = metrics.unfamiliar.labels(name)
        self._labels = {each: metrics.predictions.labels(name, each) for each in predictor.labels}
        self._sums: list[list[Counter]] = []
        self._bins: list[list[Counter]] = []
        for concept in self._concepts:
            shares = {f"slot {number}": slot.share for number, slot in enumerate(concept.slots)}
            sides = () if shares else ("below", "above")
            shares = shares or {"low": 0.01, "usual": 0.98, "high": 0.01}
            for bin, share in shares.items():
                metrics.training_share.labels(name, concept.id, bin).set(share)
            self._bins.append([metrics.bins.labels(name, concept.id, bin) for bin in shares])
            self._sums.append([metrics.activation.labels(name, concept.id, s) for s in sides])

    def count(self, records: Sequence[Record]) -> None:
        self._batch_size.observe(len(records))
        gains: dict[Counter, float] = defaultdict(float)
        for record in records:
            if not record["familiar"]:
                gains[self._unfamiliar] += 1
            for label in record["predicted"]:
                gains[self._labels[label]] += 1
            parts = zip(self._concepts, record["concepts"], self._bins, self._sums, strict=True)
            for concept, found, bins, sums in parts:
                if concept.slots:
                    gains[bins[found["slot"]]] += 1
                else:
                    value = found["activation"]
                    gains[bins[(value >= concept.low) + (value > concept.high)]] += 1
                    gains[sums[value > 0]] += abs(value)
        for series, gain in gains.items():
            series.inc(gain)
