"""Each model's default version, which all workers and later starts find in the state folder."""

import hashlib
import shutil
import threading
import time
from dataclasses import replace
from pathlib import Path

from ..engine import Engine
from ..errors import ConceptLensError, Forbidden, NotFound
from ..runtime.model import Model
from ..util.files import write_atomically
from ..util.logs import log
from ..util.schema import Strict
from .catalogue import load_checked
from .settings import NO_STATE, Settings

_POLL_SECONDS = 0.2


class _Choice(Strict):
    """`default.json` in the state folder. A copy of the chosen bundle lies beside it."""

    version: str
    known: list[str]
    """The versions that were there to choose from. A start with another one is a new deployment."""


class Defaults:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._engine = engine
        self._settings = settings
        self._first = dict(engine.defaults)
        """By name, the version that the command names first."""
        self._lock = threading.Lock()
        self._tried: dict[str, str] = {}
        if settings.state:
            self._follow_once()
            threading.Thread(target=self._follow, daemon=True).start()

    def _folder(self, name: str) -> Path:
        """Two servers share a choice only if they serve the model from the same folder."""
        if not self._settings.state:
            raise Forbidden(f"A restart would undo this choice. {NO_STATE}")
        place = hashlib.sha256(bytes(self._first[name].folder or Path())).hexdigest()[:16]
        return self._settings.state / "defaults" / place

    def _version(self, name: str, version: str) -> Model:
        """Return that version. One that isn't loaded is looked for on disk, and checked whole."""
        known = self._engine.versions[name]
        if version in known:
            return known[version]
        if (copy := self._folder(name) / version).is_dir():
            return load_checked(str(self._first[name].folder), self._settings, True, copy)
        for folder in {str(model.folder) for model in known.values()}:
            model = load_checked(folder, self._settings, whole=True)
            if model.id.version == version:
                return model
        raise NotFound(
            f"{name} has no version {version!r}, loaded or in its folders."
            f" Loaded: {', '.join(known)}."
        )

    def _adopt(self, model: Model) -> None:
        name, version = model.id.name, model.id.version
        if version not in self._engine.versions[name]:
            self._engine.add(model)
        self._engine.set_default(model)
        log("info", f"The default version of {name} is {version}, as an admin has chosen.")

    def _save(self, model: Model) -> str:
        """Keep the choice with a copy of its bundle, whose folder may later hold another."""
        name, version = model.id.name, model.id.version
        folder = self._folder(name)
        choice = _Choice(version=version, known=sorted({version, *self._engine.versions[name]}))
        try:
            replace(model.bundle, examples={}).write(folder / version)
            write_atomically(folder / "default.json", choice.model_dump_json())
        except OSError as error:
            raise Forbidden(f"The choice can't be saved ({error.strerror}). {NO_STATE}") from error
        for copy in folder.glob("*/"):
            if copy.name != version:
                shutil.rmtree(copy, ignore_errors=True)
        return choice.model_dump_json()

    def change(self, name: str, version: str) -> None:
        """If the version fails its checks, nothing changes. Other workers follow by themselves."""
        with self._lock:
            model = self._version(name, version)
            self._tried[name] = self._save(model)
            self._adopt(model)

    def _follow(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            self._follow_once()

    def _follow_once(self) -> None:
        with self._lock:
            for name, first in self._first.items():
                try:
                    text = (self._folder(name) / "default.json").read_text()
                    if text != self._tried.get(name):
                        self._tried[name], choice = text, _Choice.model_validate_json(text)
                        if first.id.version in choice.known:
                            self._adopt(self._version(name, choice.version))
                except FileNotFoundError:
                    pass
                except (ConceptLensError, OSError, ValueError) as error:
                    log("error", f"This worker keeps its version of {name}: {error}")
