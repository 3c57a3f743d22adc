"""The listener's own parts in this process, stepped by hand, on a machine that fails on demand."""

import contextlib
import errno
import io
import os
import time
from unittest import mock

import pydicom
import sqlalchemy as sa

from conceptlens.cases import filing
from conceptlens.cases.opening import plan_store
from conceptlens.cases.worklist import Query
from conceptlens.dicom import ServerUnusable, as_file
from conceptlens.errors import MachineFault
from conceptlens.listener.inbox import Inbox
from conceptlens.listener.metrics import ListenerMetrics
from conceptlens.listener.outbox import Outbox
from conceptlens.listener.recorder import Recorder
from conceptlens.listener.reports import Reporter
from conceptlens.listener.scoring import InboxScorer
from conceptlens.listener.watcher import Watcher
from conceptlens.pipeline import worker
from conceptlens.pipeline.records import WorkerSpec
from hospital_parts import reports


class Killed(BaseException):
    pass


class Pacs:
    def __init__(self, bench):
        self.results, self.is_away, self.refusal, self._bench = [], False, None, bench

    def store(self, results):
        if self.is_away:
            raise ServerUnusable("It is away.")
        for each in [] if self.refusal else results:
            self.results.append(pydicom.dcmread(io.BytesIO(as_file(each))))
            self._bench.step_that_may_fail()
        return [self.refusal] * len(results)


class Bench(contextlib.ExitStack):
    def __init__(self, folder, model, database=None, watch=None):
        super().__init__()
        self.folder, self.model, self.database, self.watch = folder, model, database, watch
        self.pacs, self.store = Pacs(self), None
        self.unreadable = lambda item: False
        """Whether the machine fails on that file."""
        self.when_filed = lambda arrival_time: None
        self._fault, self._filing, self._seconds_ahead = None, [], 0

        for name in ("fsync", "replace", "unlink"):
            self._patch(os, name, self._failing(getattr(os, name)))
        real_ns, add_cases = time.time_ns, filing.add_cases
        self._patch(time, "time_ns", lambda: real_ns() + self._seconds_ahead * 10**9)
        self._patch(time, "time", lambda: time.time_ns() / 1e9)
        self._patch(worker, "deadline", contextlib.nullcontext)

        def add_and_note(store, arrivals):
            self._filing = [each.time for each in arrivals]
            try:
                return add_cases(store, arrivals)
            finally:
                self._filing = []

        self._patch(filing, "add_cases", add_and_note)
        self.callback(lambda: self.store.close())
        self.start()

    def _patch(self, *arguments):
        self.enter_context(mock.patch.object(*arguments))

    def _failing(self, function):
        def call(*arguments, **options):
            self.step_that_may_fail(frees_space=function.__name__ == "unlink")
            return function(*arguments, **options)

        return call

    def step_that_may_fail(self, frees_space=False):
        if self._fault:
            kind, steps = self._fault
            self._fault = kind, steps - 1
            if steps <= 0 and kind == "kill":
                raise Killed  # and so does each later step: a dead process tidies nothing up
            if steps <= 0 and not frees_space:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _commit(self, connection):
        self.step_that_may_fail()
        for arrival_time in self._filing:
            self.when_filed(arrival_time)

    def start(self, model=None):
        """Starts the listener anew, perhaps with another model."""
        if self.store:
            self.store.close()
        self.model = model = model or self.model
        self.store = store = plan_store(model.manifest, self.folder, self.database).carry_out()
        sa.event.listen(store.database._engine, "commit", self._commit)
        self.inbox, metrics = Inbox(store.folder, 0), ListenerMetrics(model)
        places = {"source": str(store.folder.inbox), "cases": str(self.folder)}
        spec = WorkerSpec.for_model(
            model, device="cpu", file_seconds=60, for_studies=True, **places
        )
        scorer = worker.Scorer(spec, None)
        read = scorer._source.read

        def read_or_fail(item):
            if self.unreadable(item):
                raise MachineFault("The machine ran out of memory.")
            return read(item)

        scorer._source.read = read_or_fail
        recorder = Recorder(store, model.id, True, metrics)
        self.watcher = self.watch and Watcher(self.watch, store, self.inbox, recorder, metrics)
        self.scorer = InboxScorer(scorer.score, self.inbox, recorder, metrics, self.watcher)
        self.reporter = Reporter(store, self.inbox, model.id, scorer.score, 0, metrics)
        self.outbox = Outbox(store, self.pacs, metrics)
        self.outbox.try_refused_again()

    def attempt(self, step, fault=None):
        """Takes a step, as the listener's threads do. `fault` is its kind and its distance."""
        self._fault = fault
        try:
            return step()
        except (OSError, MachineFault):
            return None
        except Killed:
            self._fault = None
            self.start()
        finally:
            self._fault = None

    def wait(self, seconds):
        self._seconds_ahead += seconds

    def steps(self):
        return [
            lambda: self.scorer.score_some(0),
            lambda: self.reporter.report_settled(),
            lambda: self.outbox.send_some(),
        ]

    def run(self, *files):
        """Takes those files, and works until nothing is left that can be done now."""
        for content in files:
            self.inbox.put(content)
        for _ in range(200):
            if not any(self.attempt(step) for step in self.steps()):
                return reports(self.pacs.results)
        raise AssertionError("The listener never comes to rest.")

    def cases(self, **query):
        return sorted(self.store.page(Query(limit=200, **query)).cases, key=lambda each: each.id)

    def bytes_on_disk(self):
        files = (each for each in self.folder.rglob("*") if each.is_file())
        return b"".join(each.name.encode() + each.read_bytes() for each in files)
