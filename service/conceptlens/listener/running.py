"""Starts the listener's parts, each in a thread that outlasts any fault, and stops them."""

import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from prometheus_client import start_http_server

from ..addresses import free_address
from ..cases.opening import store_for
from ..cases.store import CaseStore
from ..choices import Device
from ..cores import usable_cores
from ..dicom.credentials import Sender
from ..dicom.targets import open_target
from ..errors import ConceptLensError, InvalidRequest, NotFound
from ..logs import describe_failure, log, take_over_logging
from ..runtime.model import Model
from ..scoring.asking import StoreOptions
from ..scoring.encoders import gpu_count, with_encoders
from ..scoring.processes import ScoringProcess
from ..scoring.records import Job, Request
from .inbox import Inbox
from .metrics import ListenerMetrics
from .outbox import Outbox
from .receiver import Receiver
from .reports import Reporter
from .scoring import InboxScorer
from .watcher import Watcher

_LONGEST_PAUSE = 60  # seconds, after faults in a row


@dataclass(frozen=True)
class Listening:
    """The options of `conceptlens listen`."""

    store: StoreOptions
    host: str
    port: int | None
    allowed: Sequence[str]
    watch: Path | None
    target: str | None
    sender: Sender
    settle: float
    least_free: int
    metrics_port: int | None
    any_use: bool
    workers: int | None
    file_seconds: float
    device: Device


class _Threads:
    def __init__(self) -> None:
        self.stopping = threading.Event()

    def repeat(self, what: str, step: Callable[[], object], rest: float) -> None:
        """Calls `step` again and again, with a rest whenever it gives something false."""
        threading.Thread(target=self._repeat, args=(what, step, rest), daemon=True).start()

    def _repeat(self, what: str, step: Callable[[], object], rest: float) -> None:
        faults = 0
        while not self.stopping.is_set():
            try:
                pause = 0 if step() else rest
                if faults:
                    log("info", f"{what} works again.")
                faults = 0
            except Exception as error:
                pause = min(2**faults, _LONGEST_PAUSE)
                faults = min(faults + 1, 10)
                if not self.stopping.is_set():
                    log("error", f"{what} failed, and is tried again.", **_cause(error))
            self.stopping.wait(pause)


def _cause(error: Exception) -> dict[str, str]:
    """Without the name of any file."""
    if isinstance(error, OSError):
        return {"cause": error.strerror or str(error)}
    if isinstance(error, ConceptLensError):
        return {"cause": error.code}
    return describe_failure(error)


def _check_watched(settings: Listening) -> None:
    if not settings.watch:
        return
    if not settings.watch.is_dir():
        raise NotFound(f"There is no folder {settings.watch} to watch.")
    if settings.store.folder.resolve().is_relative_to(settings.watch.resolve()):
        raise InvalidRequest("The case store can't be inside the watched folder.")


def _job(model: Model, store: CaseStore, settings: Listening) -> Job:
    names = model.names.elsewhere
    return Job(
        request=Request(
            source=os.path.abspath(store.folder.inbox),
            model_version=model.id.version,
            any_use=settings.any_use,
            cases=os.path.abspath(store.folder.path),
        ),
        bundle=str(model.folder),
        annotations=str(names.absolute()) if names else None,
        device=settings.device,
        file_seconds=settings.file_seconds,
        for_studies=settings.target is not None,
    )


def _start(model: Model, store: CaseStore, settings: Listening, stack: ExitStack) -> _Threads:
    inbox, metrics, threads = (
        Inbox(store.folder, settings.least_free),
        ListenerMetrics(model),
        _Threads(),
    )
    metrics.backlog.set_function(inbox.backlog)
    metrics.backlog_age.set_function(lambda: time.time() - inbox.scored_until())
    metrics.free_bytes.set_function(lambda: shutil.disk_usage(store.folder.path).free)
    if settings.metrics_port:
        address = free_address(settings.host, settings.metrics_port)
        start_http_server(settings.metrics_port, address, metrics.shared.registry)

    job = _job(model, store, settings)
    job = stack.enter_context(with_encoders(job, gpu_count(job)))
    processes = [ScoringProcess(job) for _ in range(settings.workers or usable_cores())]
    for process in processes:
        stack.callback(process.close)
    processes[0].score([])  # a model that can't be run should stop the start
    metrics.shared.workers.set(len(processes))
    stack.callback(threads.stopping.set)

    if settings.target:
        outbox = Outbox(store, open_target(settings.target, settings.sender), metrics)
        reporter = Reporter(store, inbox, settings.settle, metrics)
        threads.repeat("Reporting", reporter.report_settled, rest=0.5)
        threads.repeat("Sending", outbox.send_some, rest=0.5)
        threads.repeat("Measuring the outbox", outbox.measure, rest=1)
    if settings.port:
        receiver = Receiver(inbox, metrics)
        server = receiver.start(settings.host, settings.port, settings.sender, settings.allowed)
        stack.callback(server.ae.shutdown)
    for process in processes:
        threads.repeat("Scoring", InboxScorer(process, inbox, store, metrics).score_some, rest=0)
    if settings.watch:
        threads.repeat("Watching", Watcher(settings.watch, store, inbox, metrics).look, rest=2)
    threads.repeat("Deleting old cases", store.delete_expired, rest=3600)
    return threads


def run_listener(model: Model, settings: Listening) -> None:
    """Until Ctrl-C or SIGTERM."""
    take_over_logging()
    _check_watched(settings)
    wanted = settings.store
    with ExitStack() as stack:
        store = store_for(model.manifest, wanted.folder, wanted.database, wanted.changes)
        stack.enter_context(closing(store))
        try:
            stack.enter_context(FileLock(wanted.folder / ".listener.lock", timeout=0))
        except Timeout:
            raise InvalidRequest(f"Another listener is using {wanted.folder}.") from None
        threads = _start(model, store, settings, stack)
        signal.signal(signal.SIGTERM, lambda *_: threads.stopping.set())
        where = {"host": settings.host, "port": settings.port} if settings.port else {}
        message = f"Listening, with {model.id.name} {model.id.version}. {store.in_words()}"
        log("info", message, **where)
        with suppress(KeyboardInterrupt):
            threads.stopping.wait()
    log("info", "Stopped. What isn't finished goes on at the next start.")
