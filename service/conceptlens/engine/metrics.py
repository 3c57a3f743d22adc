"""Prometheus metrics. Label values come from the server and its bundles, never from a request."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import psutil
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead
from prometheus_client.registry import Collector

from ..runtime.model import Model

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_SIZES = (1, 2, 4, 8, 16, 32)


class Metrics:
    def __init__(self, models: Collection[Model]) -> None:
        """`models` is read anew at each scrape."""
        self.registry = CollectorRegistry()
        self._names = _ConceptNames(models)
        self.registry.register(self._names)
        counter = partial(Counter, namespace="conceptlens", registry=self.registry)
        gauge = partial(Gauge, namespace="conceptlens", registry=self.registry)
        histogram = partial(Histogram, namespace="conceptlens", registry=self.registry)

        requests = counter("requests", "Requests.", ["route", "model", "status"])
        seconds = histogram("request_seconds", "Time to answer.", ["route"], buckets=_SECONDS)
        self.requests = cache(requests.labels)
        self.seconds = cache(seconds.labels)
        self.stages = histogram("stage_seconds", "Time in a stage.", ["stage"], buckets=_SECONDS)
        self.batch_size = histogram(
            "batch_size", "Images in one run of the encoder.", ["model"], buckets=_SIZES
        )
        self.drawing_batch_size = histogram(
            "drawing_batch_size",
            "Requests in one run of the decoder or the editor.",
            ["model"],
            buckets=_SIZES,
        )
        self.queue_depth = gauge(
            "queue_depth", "Work that waits or runs.", ["queue"], multiprocess_mode="livesum"
        )
        self.workers = gauge("workers", "Workers that are ready.", multiprocess_mode="livesum")
        self.model_info = gauge(
            "model_info",
            "1 for each model's default version.",
            ["model", "version", "provider"],
            multiprocess_mode="livemax",
        )
        self.predictions = counter("predictions", "Predicted labels.", ["model", "label"])
        self.unfamiliar = counter("unfamiliar", "Images flagged as unfamiliar.", ["model"])
        self.activation = counter(
            "concept_activation",
            "Standard deviations from the training mean, summed over the images on that side.",
            ["model", "concept", "side"],
        )
        self.bins = counter(
            "concept_images",
            "Images by slot, by presence, or against the 1st and 99th percentiles of training.",
            ["model", "concept", "bin"],
        )
        self.training_share = gauge(
            "concept_training_share",
            "The share of the training images in that bin.",
            ["model", "concept", "bin"],
            multiprocess_mode="livemax",
        )

    def exposition(self) -> bytes:
        """The sum over all workers, where there are several."""
        registry = self.registry
        if folder := os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
            _forget_dead_workers(Path(folder))
            registry = CollectorRegistry()
            MultiProcessCollector(registry)
            registry.register(self._names)
        return generate_latest(registry)


def _forget_dead_workers(folder: Path) -> None:
    """Their counters stay. Their gauges would tell of queues that no longer exist."""
    for pid in {int(file.stem.rpartition("_")[2]) for file in folder.glob("gauge_live*.db")}:
        try:
            alive = psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            alive = False
        if not alive:
            with suppress(FileNotFoundError):  # another worker was first
                mark_process_dead(pid, str(folder))


class _ConceptNames(Collector):
    """Read at each scrape, so that an alert uses the name that people last gave."""

    def __init__(self, models: Collection[Model]) -> None:
        self._models = models

    def collect(self) -> Iterator[Metric]:
        family = GaugeMetricFamily(
            "conceptlens_concept_info", "Concepts' names.", labels=["model", "concept", "name"]
        )
        for model in self._models:
            names = model.names.read()
            for concept in model.concepts:
                name = concept.marked_name(names) or concept.id
                family.add_metric([model.id.name, concept.id, name], 1)
        yield family
