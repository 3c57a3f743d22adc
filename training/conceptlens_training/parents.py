"""The bundle that a run starts from, and the bundles that came from a run."""

import contextlib
import os
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from torch import Tensor

from conceptlens.bundle.folder import MANIFEST
from conceptlens.bundle.manifest import Manifest
from conceptlens.bundle.names import AnnotationStore
from conceptlens.bundle.store import Bundle, find
from conceptlens.concepts.names import Annotations
from conceptlens.errors import InvalidData, NotFound
from conceptlens.labels.table import reading_for
from conceptlens.util.files import write_atomically

from .core.config import TrainConfig, merged
from .core.graph_weights import recover_weights
from .core.lineage import splits_so_far
from .core.run import RECORD, Run
from .data.cache import TrainingData, is_cached
from .methods import METHODS, open_run, stored_config

_ORIGIN = "exported-to.txt"


@dataclass(frozen=True)
class ParentModel:
    name: str
    bundle: Bundle
    names: Annotations

    @property
    def manifest(self) -> Manifest:
        return self.bundle.manifest

    @property
    def config(self) -> TrainConfig:
        return stored_config(self.manifest.kind, self.manifest.training)

    def weights(self) -> dict[str, Tensor]:
        return recover_weights(self.bundle.files)

    def settings(self) -> dict[str, Any]:
        """Its own, as they suit a further training on other data."""
        manifest = self.manifest
        own = {
            **self.config.model_dump(mode="json"),
            "about": manifest.about.model_dump(),
            "intended_use": manifest.intended_use.model_dump(),
            "columns": {"task": manifest.task, "mask": self.config.columns.mask}
            if manifest.labels
            else {},
            "compile": False,
        }
        return merged(own, METHODS[manifest.kind].further_settings(self.config))

    def check_shape(self, config: TrainConfig) -> None:
        """Refuses settings that the parent's weights wouldn't fit."""
        own = self.config
        for name in METHODS[self.manifest.kind].shape_settings:
            setting = attrgetter(name)
            if setting(own) != setting(config):
                raise InvalidData(f"{name} can't be changed: {self.name}'s weights depend on it.")

    def read(self, path: Path, config: TrainConfig) -> TrainingData:
        """The data with this model's labels and concepts."""
        labels = [label.name for label in self.manifest.labels]
        with reading_for(labels):
            data = METHODS[self.manifest.kind].read(path, config, self.manifest)
        if not labels:
            return data
        if not data.dataset.labels:
            raise InvalidData(f"{self.name} has labels, so the data needs them too, for the head.")
        return replace(data, dataset=data.dataset.for_model(labels))


def open_parent(source: str, version: str | None, annotations: Path | None = None) -> ParentModel:
    """A bundle, or with `version` also a run, which stands for its export of that version."""
    if version is not None and os.path.isfile(Path(source, RECORD)):
        exports = {
            each.parent.name: each.parent for each in Path(source).glob(f"exports/*/{MANIFEST}")
        }
        if version not in exports:
            raise NotFound(
                f"The feedback is about version {version}, which wasn't exported from {source}"
                f" (exported: {', '.join(exports) or 'nothing yet'}). Give that bundle instead."
            )
        folder = exports[version]
        home = Path(os.fsdecode((folder / _ORIGIN).read_bytes()))
    else:
        folder = home = find(source)
    bundle = Bundle.read(folder)
    if not bundle.splits and folder != home and is_cached(Path(source)):  # it was exported before
        run = open_run(Path(source))
        bundle = replace(bundle, splits=splits_so_far(run, run.open_cache()).content())
    names = AnnotationStore.of(bundle.manifest, home, annotations).read()
    if not names.concepts:  # the bundle may have moved since
        names = AnnotationStore.of(bundle.manifest, Path(source)).read()
    return ParentModel(home.name, bundle, names)


def remember_export(run: Run[Any], bundle: Bundle, out: Path) -> None:
    """Feedback names a version, which only a bundle has, and people's names are kept there."""
    folder = run.folder / "exports" / bundle.manifest.version()
    with contextlib.suppress(OSError):  # a read-only run can still be exported
        write_atomically(folder / _ORIGIN, os.fsencode(out.resolve()))
        bundle.write(folder)
