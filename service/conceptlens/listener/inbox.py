"""Files that have arrived and have no case yet. Their names say when, and nothing else."""

import shutil
import threading
import time
import uuid
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..cases.folder import StoreFolder
from ..errors import MachineFault
from ..util.files import make_folder, sync_folder, write_atomically

_LONGEST_PAUSE = 300  # seconds, between two tries of a file
_UNKNOWN_STUDY_SECONDS = 600
"""For how long a file whose study can't be read holds back the reports of all studies."""


@dataclass(frozen=True)
class Arrival:
    file: Path

    @property
    def time(self) -> float:
        return int(self.file.name.partition("-")[0]) / 1e9

    @property
    def name_file(self) -> Path:
        """Holds what a watched folder called the file."""
        return self.file.with_suffix(".name")

    def name(self) -> str:
        return self.name_file.read_text("utf-8") if self.name_file.exists() else ""


class _Delay(NamedTuple):
    until: float
    study: str | None
    """The pseudonym of the file's study UID, or None if the file couldn't be read."""


class Inbox:
    def __init__(self, folder: StoreFolder, least_free: int) -> None:
        self._folder = folder
        self._least_free = least_free
        make_folder(folder.inbox)
        for unfinished in folder.inbox.glob(".*.partial"):
            unfinished.unlink()
        for file in folder.failed.glob("*-*.dcm"):  # format 1 gave these no case
            file.replace(folder.inbox / file.name)
            file.with_suffix(".txt").unlink(missing_ok=True)
        for file in folder.inbox.glob("*.name"):
            if not file.with_suffix(".dcm").exists():
                file.unlink()
        sync_folder(folder.path)
        self._waiting = deque(map(Arrival, sorted(folder.inbox_files())))
        self._taken: set[Arrival] = set()
        self._delayed: dict[Arrival, _Delay] = {}
        self._changed = threading.Condition()

    def put(self, content: bytes, name: str = "") -> None:
        """Add a file. When this returns, the file outlasts a power cut."""
        if shutil.disk_usage(self._folder.inbox).free - len(content) < self._least_free:
            raise MachineFault("The case store's disk is nearly full.")
        arrival = Arrival(self._folder.inbox / f"{time.time_ns():020}-{uuid.uuid4().hex[:8]}.dcm")
        if name:
            write_atomically(arrival.name_file, name)
        write_atomically(arrival.file, content)
        sync_folder(self._folder.inbox)
        with self._changed:
            self._waiting.append(arrival)
            self._changed.notify()

    def take(self, most: int, seconds: float) -> list[Arrival]:
        """Return the oldest arrivals, after waiting that long for any.

        Each must be finished, delayed or given back. One that was delayed comes alone.
        """
        with self._changed:
            now = time.time()
            taken = [each for each, delay in self._delayed.items() if delay.until <= now]
            taken = [each for each in taken if each not in self._taken][:1]
            if not taken:
                self._changed.wait_for(lambda: self._waiting, seconds)
                taken = [self._waiting.popleft() for _ in range(min(most, len(self._waiting)))]
            self._taken.update(taken)
        return taken

    def give_back(self, arrivals: list[Arrival]) -> None:
        """Return the unfinished ones of those arrivals to the front of the queue."""
        with self._changed:
            unfinished = [each for each in arrivals if each in self._taken]
            self._waiting.extendleft(e for e in reversed(unfinished) if e not in self._delayed)
            self._taken.difference_update(arrivals)

    def delay(self, arrival: Arrival, study: str | None) -> None:
        """Try a file again later, and let the others go on. Its study's report waits for it."""
        now = time.time()
        pause = min(max((now - arrival.time) / 4, 1), _LONGEST_PAUSE)
        with self._changed:
            self._delayed[arrival] = _Delay(now + pause, study)
            self._taken.discard(arrival)

    def finish(self, arrival: Arrival) -> None:
        """Remove a file that has its case."""
        arrival.file.unlink(missing_ok=True)
        arrival.name_file.unlink(missing_ok=True)
        with self._changed:
            self._taken.discard(arrival)
            self._delayed.pop(arrival, None)

    def _unfinished(self) -> set[Arrival]:
        """Return the arrivals of which one is the oldest that has no case."""
        return {*self._taken, *self._delayed, *([self._waiting[0]] if self._waiting else [])}

    def backlog(self) -> int:
        with self._changed:
            return len(self._waiting) + len(self._taken | self._delayed.keys())

    def backlog_age(self) -> float:
        with self._changed:
            return max((time.time() - each.time for each in self._unfinished()), default=0)

    def progress(self) -> tuple[float, set[str]]:
        """Return a time before which all arrivals have cases, but for the studies given too."""
        now, times, studies = time.time(), [], set()
        with self._changed:
            for arrival in self._unfinished():
                delay = self._delayed.get(arrival)
                if delay and delay.study is not None:
                    studies.add(delay.study)
                elif not delay or now - arrival.time < _UNKNOWN_STUDY_SECONDS:
                    times.append(arrival.time)
        return min(times, default=now), studies
