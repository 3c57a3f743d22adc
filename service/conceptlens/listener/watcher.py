"""Takes each new file of a folder once, when it has stopped changing. The folder is only read."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import sqlalchemy as sa

from ..cases.store import CaseStore
from ..cases.tables import watched
from ..errors import ConceptLensError, MachineFault
from ..images.reader import read_file
from ..labels.paths import is_hidden
from ..logs import log
from ..scoring.ledger import printable
from .inbox import Inbox
from .metrics import ListenerMetrics

_AT_ONCE = 500
_UNFINISHED = (".part", ".partial", ".tmp", ".crdownload")


class Watcher:
    def __init__(
        self, root: Path, store: CaseStore, inbox: Inbox, metrics: ListenerMetrics
    ) -> None:
        self._root = root
        self._store = store
        self._inbox = inbox
        self._metrics = metrics
        self._seen_last_time: set[str] = set()
        """New files count only when two looks find them the same."""

    def _files(self) -> Iterator[tuple[str, Path]]:
        """Each with a key that changes when the file does."""
        os.scandir(self._root).close()  # a lost folder is an error, and not an empty one
        for folder, inner, names in os.walk(self._root):
            inner[:] = [name for name in inner if not is_hidden(name)]
            for name in names:
                path = Path(folder, name)
                if is_hidden(name) or name.endswith(_UNFINISHED) or not path.is_file():
                    continue
                status = path.stat()
                identity = f"{path.relative_to(self._root)} {status.st_size} {status.st_mtime_ns}"
                yield self._store.folder.pseudonym("file", identity), path

    def look(self) -> None:
        files, new = self._files(), set()
        while some := dict(islice(files, _AT_ONCE)):
            with self._store.database.reading() as connection:
                known = set(connection.scalars(sa.select(watched).where(watched.c.file.in_(some))))
            for key in some.keys() - known:
                if key in self._seen_last_time:
                    self._take(key, some[key])
                else:
                    new.add(key)
        self._seen_last_time = new

    def _take(self, key: str, path: Path) -> None:
        try:
            self._inbox.put(read_file(path), printable(str(path.relative_to(self._root))))
            self._metrics.arrivals.labels("accepted").inc()
        except MachineFault:
            self._metrics.arrivals.labels("out_of_resources").inc()
            raise
        except ConceptLensError as error:
            self._metrics.arrivals.labels("unreadable").inc()
            log("warning", "A watched file can't be taken.", error=error.code)
            if error.code != "too_large":  # its permissions may yet be mended
                return
        with self._store.database.writing() as connection:
            connection.execute(watched.insert(), {"file": key})
