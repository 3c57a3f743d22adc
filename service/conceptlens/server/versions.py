"""Each model's default version, on which all workers agree through a shared folder."""

import hashlib
import threading
import time
from pathlib import Path

from ..engine import Engine
from ..errors import ConceptLensError, NotFound
from ..files import write_atomically
from ..logs import log
from .catalogue import load_checked
from .settings import Settings

_POLL_SECONDS = 0.2


class Defaults:
    def __init__(self, engine: Engine, settings: Settings, shared: Path) -> None:
        self._engine = engine
        self._settings = settings
        self._shared = shared
        self._lock = threading.Lock()
        self._tried: dict[str, str] = {}
        self._follow_once()  # a worker that is started anew joins the others
        threading.Thread(target=self._follow, daemon=True).start()

    def _file(self, name: str) -> Path:
        return self._shared / hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()

    def _adopt(self, name: str, version: str) -> None:
        """A version that isn't loaded is looked for in the name's folders, and checked whole."""
        known = self._engine.versions[name]
        if version not in known:
            for folder in {str(model.folder) for model in known.values()}:
                model = load_checked(folder, self._settings, whole=True)
                if model.id.version == version:
                    self._engine.add(model)
                    break
            else:
                raise NotFound(
                    f"{name} has no version {version!r}, loaded or in its folders. Loaded:"
                    f" {', '.join(known)}."
                )
        self._engine.set_default(self._engine.choose(name, version))
        log("info", f"The default version of {name} is now {version}.")

    def change(self, name: str, version: str) -> None:
        """If the version fails its checks, nothing changes. Other workers follow by themselves."""
        with self._lock:
            self._adopt(name, version)
            self._tried[name] = version
            write_atomically(self._file(name), version)

    def _follow(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            self._follow_once()

    def _follow_once(self) -> None:
        with self._lock:
            for name in self._engine.versions:
                try:
                    wanted = self._file(name).read_text()
                    if wanted != self._tried.get(name):
                        self._tried[name] = wanted
                        self._adopt(name, wanted)
                except FileNotFoundError:
                    pass
                except (ConceptLensError, OSError) as error:
                    log("error", f"This worker keeps its version of {name}: {error}")
