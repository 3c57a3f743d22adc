"""Files that have arrived and aren't scored yet. Their names say when, and nothing else."""

import shutil
import threading
import time
import uuid
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from ..cases.folder import StoreFolder
from ..errors import MachineFault
from ..files import sync_folder, write_atomically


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


class Inbox:
    def __init__(self, folder: StoreFolder, least_free: int) -> None:
        self._folder = folder
        self._least_free = least_free
        folder.inbox.mkdir(exist_ok=True)
        sync_folder(folder.path)
        for unfinished in folder.inbox.glob(".*.partial"):
            unfinished.unlink()
        self._waiting = deque(map(Arrival, sorted(folder.inbox.glob("[0-9]*.dcm"))))
        self._taken: set[Arrival] = set()
        self._changed = threading.Condition()

    def put(self, content: bytes, name: str = "") -> None:
        """When it returns, the file outlasts a power cut."""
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
        """The oldest, after waiting that long for any. Each must be finished or given back."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting, seconds)
            taken = [self._waiting.popleft() for _ in range(min(most, len(self._waiting)))]
            self._taken.update(taken)
        return taken

    def give_back(self, arrivals: list[Arrival]) -> None:
        """Those of them that aren't finished."""
        with self._changed:
            self._waiting.extendleft(each for each in reversed(arrivals) if each in self._taken)
            self._taken.difference_update(arrivals)

    def finish(self, arrival: Arrival, failure: str = "") -> None:
        """A file that failed is set aside, for it was acknowledged."""
        if failure and arrival.file.exists():
            kept = self._folder.failed / arrival.file.name
            write_atomically(kept.with_suffix(".txt"), f"{arrival.name()}\n{failure}\n".lstrip())
            arrival.file.replace(kept)
        arrival.file.unlink(missing_ok=True)
        arrival.name_file.unlink(missing_ok=True)
        with self._changed:
            self._taken.discard(arrival)

    def backlog(self) -> int:
        return len(self._waiting) + len(self._taken)

    def scored_until(self) -> float:
        """All that arrived before this time is finished."""
        with self._changed:
            oldest = [*self._taken, self._waiting[0]] if self._waiting else list(self._taken)
        return min((each.time for each in oldest), default=time.time())
