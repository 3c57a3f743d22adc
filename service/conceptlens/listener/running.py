"""Starts the listener's parts, each in a thread that outlasts any fault, and stops them."""

import os
import shutil
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import Timeout
from prometheus_client import start_http_server

from ..cases.deleting import delete_expired
from ..cases.folder import StoreFolder, is_store
from ..cases.store import CaseStore
from ..choices import Device
from ..dicom.credentials import Sender
from ..dicom.targets import open_target
from ..errors import ConceptLensError, InvalidRequest, MachineFault, NotFound
from ..pipeline.processes import ScoringProcess, Stopped
from ..pipeline.records import WorkerSpec
from ..runtime.model import Model
from ..scoring.asking import StoreOptions, check_model
from ..util.addresses import free_address
from ..util.logs import describe_failure, log, take_over_logging
from ..util.machine import usable_cores
from .inbox import Inbox
from .metrics import ListenerMetrics
from .outbox import Outbox
from .receiver import Receiver
from .recorder import Recorder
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
    """Describe a fault without the name of any patient's file."""
    if isinstance(error, OSError):
        return {"cause": error.strerror or str(error)}
    if isinstance(error, Stopped | MachineFault):  # a worker knows only the store's own files
        return {"cause": str(error)}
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


def _lock(folder: StoreFolder, stack: ExitStack) -> None:
    try:
        stack.enter_context(folder.listener_lock())
    except Timeout:
        raise InvalidRequest(f"Another listener is using {folder.path}.") from None


def _start_workers(
    model: Model, folder: StoreFolder, settings: Listening, stack: ExitStack
) -> list[ScoringProcess]:
    spec = WorkerSpec.for_model(
        model,
        source=os.path.abspath(folder.inbox),
        any_use=settings.any_use,
        cases=os.path.abspath(folder.path),
        copy_of_bundle=os.path.abspath(folder.model),
        device=settings.device,
        file_seconds=settings.file_seconds,
        for_studies=settings.target is not None,
    )
    shutil.rmtree(folder.model, ignore_errors=True)
    replace(model.bundle, examples={}).write(folder.model)
    processes = [ScoringProcess(spec) for _ in range(settings.workers or usable_cores())]
    for process in processes:
        stack.callback(process.close)
    processes[0].score([])  # a worker that can't start should stop the listener
    return processes


def _start(model: Model, settings: Listening, stack: ExitStack) -> tuple[CaseStore, _Threads]:
    """All that can be refused comes first, so that a refused command changes nothing."""
    _check_watched(settings)
    if is_store(settings.store.folder):
        _lock(StoreFolder.open(settings.store.folder), stack)
    target = open_target(settings.target, settings.sender) if settings.target else None
    metrics, receiver = ListenerMetrics(model), None
    if settings.port:
        receiver = Receiver(
            settings.host, settings.port, settings.sender, settings.allowed, metrics
        )
        stack.callback(receiver.close)
    if settings.metrics_port:
        address = free_address(settings.host, settings.metrics_port)
        start_http_server(settings.metrics_port, address, metrics.shared.registry)
    check_model(model, settings.device)

    store = stack.enter_context(closing(settings.store.plan(model).carry_out()))
    _lock(store.folder, stack)
    inbox, threads = Inbox(store.folder, settings.least_free), _Threads()
    processes = _start_workers(model, store.folder, settings, stack)
    stack.callback(threads.stopping.set)
    metrics.backlog.set_function(inbox.backlog)
    metrics.backlog_age.set_function(inbox.backlog_age)
    metrics.free_bytes.set_function(lambda: shutil.disk_usage(store.folder.path).free)
    metrics.shared.workers.set(len(processes))

    recorder = Recorder(store, model.id, target is not None, metrics)
    watcher = None
    if settings.watch:
        watcher = Watcher(settings.watch, store, inbox, recorder, metrics)
        threads.repeat("Watching", watcher.look, rest=2)
    for process in processes:
        scorer = InboxScorer(process.score, inbox, recorder, metrics, watcher)
        threads.repeat("Scoring", scorer.score_some, rest=0)
    if target:
        outbox = Outbox(store, target, metrics)
        outbox.try_refused_again()
        reporter = Reporter(store, inbox, model.id, processes[0].score, settings.settle, metrics)
        threads.repeat("Reporting", reporter.report_settled, rest=0.5)
        threads.repeat("Sending", outbox.send_some, rest=0.5)
        threads.repeat("Measuring the outbox", outbox.measure, rest=1)
    threads.repeat("Deleting old cases", lambda: not delete_expired(store), rest=3600)
    if receiver:
        receiver.start(inbox)
    return store, threads


def run_listener(model: Model, settings: Listening) -> None:
    """Listen until Ctrl-C or SIGTERM."""
    take_over_logging()
    with ExitStack() as stack:
        store, threads = _start(model, settings, stack)
        signal.signal(signal.SIGTERM, lambda *_: threads.stopping.set())
        where = {"host": settings.host, "port": settings.port} if settings.port else {}
        message = f"Listening, with {model.id.name} {model.id.version}. {store.in_words()}"
        log("info", message, **where)
        with suppress(KeyboardInterrupt):
            threads.stopping.wait()
    log("info", "Stopped. What isn't finished goes on at the next start.")
