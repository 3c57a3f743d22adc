"""Takes each new file of a folder once, when it is finished. The folder is only read.

Nothing marks a file as finished. So a file is taken when two looks find it the same, and no program
on this computer has it open for writing. One that looks unfinished must also rest for longer: it
ends in zeros, as a file does that was allocated at its full size, or it can't be scored.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import psutil
import sqlalchemy as sa

from ..cases import filing
from ..cases.store import CaseStore
from ..cases.tables import watched
from ..errors import ConceptLensError, MachineFault, NotFound
from ..images.reader import read_file
from ..labels.paths import is_hidden
from ..pipeline.records import FileResult
from ..util.text import printable
from .inbox import Arrival, Inbox
from .metrics import ListenerMetrics
from .recorder import Recorder

PATIENCE_SECONDS = 30
_AT_ONCE = 500
_UNFINISHED = (".part", ".partial", ".tmp", ".crdownload")
_ZEROS = bytes(256)
_TAGS_BYTES = 2**20  # of a file that is too large to take


def _files_open_for_writing() -> set[str]:
    """Return the real paths that this computer's programs are writing, as far as we may know."""
    return {
        file.path
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
        if getattr(file, "mode", "r") != "r"
    }


class Watcher:
    def __init__(
        self,
        root: Path,
        store: CaseStore,
        inbox: Inbox,
        recorder: Recorder,
        metrics: ListenerMetrics,
    ) -> None:
        self._root = root
        self._store = store
        self._inbox = inbox
        self._recorder = recorder
        self._metrics = metrics
        self._unchanged_since: dict[str, float] = {}
        """By key, for the files that aren't taken yet."""
        self._unreadable: set[str] = set()

    def _key(self, path: Path) -> str:
        """Return a pseudonym for the file that changes when the file does."""
        status = path.stat()
        identity = f"{path.relative_to(self._root)} {status.st_size} {status.st_mtime_ns}"
        return self._store.folder.pseudonym("file", identity)

    def _files(self) -> Iterator[tuple[str, Path]]:
        os.scandir(self._root).close()  # a lost folder is an error, and not an empty one
        for folder, inner, names in os.walk(self._root):
            inner[:] = [name for name in inner if not is_hidden(name)]
            for name in names:
                path = Path(folder, name)
                if not (is_hidden(name) or name.endswith(_UNFINISHED)) and path.is_file():
                    with suppress(FileNotFoundError):
                        yield self._key(path), path

    def look(self) -> None:
        files, waiting = self._files(), {}
        while some := dict(islice(files, _AT_ONCE)):
            with self._store.database.reading() as connection:
                known = set(connection.scalars(sa.select(watched).where(watched.c.file.in_(some))))
            new = sorted(some.keys() - known, key=some.__getitem__)
            resting = self._unchanged_since.keys() & new
            being_written = _files_open_for_writing() if resting else set()
            for key in new:
                is_ready = key in resting and os.path.realpath(some[key]) not in being_written
                if is_ready and self._take(key, some[key]):
                    with self._store.database.writing() as connection:
                        connection.execute(watched.insert(), {"file": key})
                else:
                    waiting[key] = self._unchanged_since.get(key, time.time())
        self._unchanged_since = waiting
        self._unreadable &= waiting.keys()

    def _take(self, key: str, path: Path) -> bool:
        """Put a file into the inbox or record its failure, and return whether it is done with."""
        name = printable(str(path.relative_to(self._root)))
        try:
            content = read_file(path)
            has_rested = time.time() - self._unchanged_since[key] >= PATIENCE_SECONDS
            if self._key(path) != key or (content.endswith(_ZEROS) and not has_rested):
                return False
            self._inbox.put(content, name)
        except (NotFound, FileNotFoundError):
            return False
        except MachineFault:
            self._metrics.arrivals.labels("out_of_resources").inc()
            raise
        except ConceptLensError as error:
            if key not in self._unreadable:
                self._record_failure(path, name, error)
                self._unreadable.add(key)
            return error.code == "too_large"  # otherwise its permissions may yet be mended
        self._metrics.arrivals.labels("accepted").inc()
        return True

    def _record_failure(self, path: Path, name: str, error: ConceptLensError) -> None:
        start = b""
        with suppress(OSError), path.open("rb") as file:
            start = file.read(_TAGS_BYTES)
        case = self._recorder.unscored(start, name, FileResult("failed", str(error)), keep=False)
        self._recorder.add([filing.Arrival(case)])
        self._metrics.arrivals.labels("unreadable").inc()

    def has_changed(self, arrival: Arrival, content: bytes) -> bool:
        """Return whether a file that was taken with that content has since been written to."""
        try:
            return bool(arrival.name()) and read_file(self._root / arrival.name()) != content
        except ConceptLensError:
            return False

    def may_still_grow(self, arrival: Arrival) -> bool:
        return bool(arrival.name()) and time.time() - arrival.time < PATIENCE_SECONDS
