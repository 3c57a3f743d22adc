"""Prometheus metrics. Label values come from the server and its bundles, never from a request."""

import os

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self.requests = Counter(
            "conceptlens_requests", "Requests.", ["route", "model", "status"], registry=registry
        )
        self.seconds = Histogram(
            "conceptlens_request_seconds",
            "Time to answer a request.",
            ["route"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.batch_size = Histogram(
            "conceptlens_batch_size",
            "Images in one run of the encoder.",
            ["model"],
            buckets=(1, 2, 4, 8, 16, 32),
            registry=registry,
        )
        self.predictions = Counter(
            "conceptlens_predictions", "Predicted labels.", ["model", "label"], registry=registry
        )
        self.unfamiliar = Counter(
            "conceptlens_unfamiliar", "Images flagged as unfamiliar.", ["model"], registry=registry
        )
        self.model_info = Gauge(
            "conceptlens_model_info",
            "The served models.",
            ["model", "version", "provider"],
            multiprocess_mode="max",
            registry=registry,
        )

    def exposition(self) -> bytes:
        """The sum over all workers, where there are several."""
        registry = self._registry
        if os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
            registry = CollectorRegistry()
            MultiProcessCollector(registry)
        return generate_latest(registry)
