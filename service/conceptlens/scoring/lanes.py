"""Worker processes, each driven from one thread. A file that kills one fails alone."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from ..errors import ConceptLensError
from .task import Item, Row, Task


class Stopped(ConceptLensError):
    """The job can't go on now. What is done is kept."""

    code = "job_stopped"


class _Died(Exception):
    pass


class Lane:
    def __init__(self, task: Task) -> None:
        self.task, self._closed = task, False
        self._process: subprocess.Popen[str] | None = None

    def _ask(self, message: object) -> Any:
        process = self._process
        if process is None or process.stdin is None or process.stdout is None:
            raise _Died
        try:
            print(json.dumps(message), file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline())
        except (OSError, ValueError):
            self._end()
            raise _Died from None
        if isinstance(answer, str):
            self._end()
            raise Stopped(answer)
        return answer

    def _start(self) -> None:
        if self._closed:
            raise Stopped("The job was stopped.")
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,  # Ctrl-C is the job's business; a worker ends with its pipe
        )
        try:
            self._ask(self.task.model_dump())
        except _Died:
            raise Stopped("A worker process can't start. Is there enough memory?") from None

    def score(self, items: Sequence[Item]) -> list[Row]:
        """After a death, each file is tried alone, so that a chance kill is blamed on none."""
        with contextlib.suppress(_Died):
            return self._attempt(items)
        rows = []
        for item in items:
            try:
                rows += self._attempt([item])
            except _Died:
                if self._closed:
                    raise Stopped("The job was stopped.") from None
                seconds = self.task.file_seconds
                rows.append(Row("failed", f"It crashed the decoder, or took over {seconds:g} s."))
        return rows

    def _attempt(self, items: Sequence[Item]) -> list[Row]:
        if self._process is None:
            self._start()
        return [Row(*each) for each in self._ask(items)]

    def _end(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.wait()
            for pipe in (process.stdin, process.stdout):
                with contextlib.suppress(OSError):
                    assert pipe
                    pipe.close()

    def close(self) -> None:
        """From any thread."""
        self._closed = True
        if process := self._process:
            process.kill()
            process.wait()
