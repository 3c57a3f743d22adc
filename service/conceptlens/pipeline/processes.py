"""Scores files in a worker process, so that a file that kills the process fails alone."""

import contextlib
import itertools
import json
import shutil
import threading
from collections.abc import Sequence

from ..engine.gpu_process import meeting_folder
from ..errors import ConceptLensError
from ..util.workers import WorkerCrashed, WorkerProcess, WorkerRefused
from .records import FileResult, Item, WorkerSpec

_numbers = itertools.count()


class Stopped(ConceptLensError):
    """The job can't go on now. What is done is kept."""

    code = "job_stopped"


class ScoringProcess:
    """It serves one thread at a time, and starts a new worker whenever the last one has crashed."""

    def __init__(self, spec: WorkerSpec) -> None:
        self.spec = spec
        self._number = next(_numbers)
        self._closed = False
        self._turn = threading.Lock()
        self._worker: WorkerProcess | None = None

    def score(self, items: Sequence[Item]) -> list[FileResult]:
        """After a crash, each file is tried alone, so that a chance kill is blamed on none."""
        with contextlib.suppress(WorkerCrashed):
            return self._attempt(items)
        results = []
        for item in items:
            try:
                results += self._attempt([item])
            except WorkerCrashed as crash:
                self._check_not_closed()
                results.append(self._after_a_crash(item, crash))
        return results

    def _after_a_crash(self, item: Item, crash: WorkerCrashed) -> FileResult:
        """Return the file's failure, with its tags if they can be read, so that its study knows."""
        result = FileResult("failed", self._reason(crash))
        with contextlib.suppress(WorkerCrashed):
            (result,) = self._attempt([item._replace(status="failed", reason=result.reason)])
        return result._replace(traceback=crash.traceback, machine_fault=crash.cause == "killed")

    def _reason(self, crash: WorkerCrashed) -> str:
        if crash.cause == "bug":
            return "ConceptLens failed on it, which isn't the file's fault."
        if crash.cause == "killed":
            return (
                "The system killed the worker, perhaps for lack of memory. The file may be sound."
            )
        return f"It crashed the decoder, or took over {self.spec.file_seconds:g} s."

    def close(self) -> None:
        """Safe from any thread."""
        self._closed = True
        if worker := self._worker:
            worker.kill()
        shutil.rmtree(meeting_folder(self.spec.id), ignore_errors=True)

    def _check_not_closed(self) -> None:
        if self._closed:
            raise Stopped("The job was stopped.")

    def _attempt(self, items: Sequence[Item]) -> list[FileResult]:
        with self._turn:
            if self._worker is None:
                self._start()
            return self._ask(items)

    def _start(self) -> None:
        self._check_not_closed()
        self._worker = WorkerProcess(f"{__package__}.worker")
        try:
            self._ask([])  # it loads the model, and no file can be blamed yet
        except WorkerCrashed as crash:
            raise Stopped(
                f"A worker process can't start. Is there enough memory? It said: {crash.traceback}"
            ) from crash

    def _ask(self, items: Sequence[Item]) -> list[FileResult]:
        assert self._worker is not None
        request = json.dumps(
            {"spec": self.spec.model_dump(), "items": items, "number": self._number}
        )
        try:
            reply = self._worker.ask(request.encode())
        except WorkerRefused as refusal:  # no one file's fault
            raise Stopped(str(refusal)) from None
        except WorkerCrashed:
            self._worker = None
            raise
        return [FileResult(*fields) for fields in json.loads(reply)]
