"""The bundle that a run starts from, and the bundles that came from a run."""

import contextlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from conceptlens.bundle.annotations import Annotations, AnnotationStore
from conceptlens.bundle.store import MANIFEST, Bundle, find
from conceptlens.datasets.table import reading_for
from conceptlens.errors import InvalidData, NotFound
from conceptlens.files import write_atomically

from .cache import Source
from .config import TrainConfig
from .methods import METHODS
from .run import RECORD, Run

_ORIGIN = "exported-to.txt"
_SHAPE = {  # the settings that a parent's weights depend on
    "clap": ("network", "width", "depth", "concepts", "measured", "styles"),
    "editor": ("width",),
    "icsn": ("slots", "width", "encoding", "continuous"),
}


@dataclass(frozen=True)
class ParentModel:
    name: str
    bundle: Bundle
    names: Annotations

    @property
    def concepts(self) -> list[str]:
        """Those that its data named, even if they are retired."""
        manifest = self.bundle.manifest
        named = [each.source for each in manifest.concepts if each.source]
        return manifest.training["clap"].get("measured") or named

    def settings(self, steps: int) -> dict[str, Any]:
        """Its own, for a shorter and gentler training on other data."""
        manifest = self.bundle.manifest
        return {
            **manifest.training,
            "about": manifest.about.model_dump(),
            "intended_use": manifest.intended_use.model_dump(),
            "columns": {"task": manifest.task} if manifest.labels else {},
            "steps": steps,
            "learning_rate": min(manifest.training["learning_rate"], 2e-3),
            "compile": False,
        }

    def check_shape(self, config: TrainConfig) -> None:
        own = TrainConfig.model_validate(self.bundle.manifest.training)
        changed = ["image_size"] * (own.image_size != config.image_size) + [
            f"{section}.{name}"
            for section, names in _SHAPE.items()
            for name in names
            if getattr(getattr(own, section), name) != getattr(getattr(config, section), name)
        ]
        if changed:
            raise InvalidData(f"{changed[0]} can't be changed: {self.name}'s weights depend on it.")

    def read(self, data: Path, config: TrainConfig) -> Source:
        """The data with this model's labels and concepts."""
        labels = [label.name for label in self.bundle.manifest.labels]
        with reading_for(labels):
            source = METHODS[self.bundle.manifest.kind].read(data, config, self.concepts)
        if labels and not source.dataset.labels:
            raise InvalidData(f"{self.name} has labels, so the data needs them too, for the head.")
        return replace(source, dataset=source.dataset.for_model(labels)) if labels else source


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
    space = bundle.manifest.concept_space
    names = AnnotationStore(home, space, annotations).read()
    if not names.concepts:  # the bundle may have moved since
        names = AnnotationStore(Path(source), space).read()
    return ParentModel(home.name, bundle, names)


def remember_export(run: Run, bundle: Bundle, out: Path) -> None:
    """Feedback names a version, which only a bundle has, and people's names are kept there."""
    folder = run.folder / "exports" / bundle.manifest.version()
    with contextlib.suppress(OSError):  # a read-only run can still be exported
        write_atomically(folder / _ORIGIN, os.fsencode(out.resolve()))
        bundle.write(folder)


def names_for(run: Run, out: Path) -> Annotations:
    """Those that the run inherited, under those of the bundle that is being replaced."""
    inherited, own = (
        AnnotationStore(f, run.record.concept_space).read() for f in (run.folder, out)
    )
    return own.model_copy(update={"concepts": inherited.concepts | own.concepts})
