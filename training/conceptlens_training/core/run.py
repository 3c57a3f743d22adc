"""The run folder: `run.json`, the image cache, and each stage's checkpoints."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Literal

from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from conceptlens.bundle.lineage import Lineage
from conceptlens.bundle.manifest import Manifest, Task, TrainingSettings
from conceptlens.bundle.names import AnnotationStore
from conceptlens.bundle.store import Bundle
from conceptlens.choices import Kind
from conceptlens.concepts.names import Annotations
from conceptlens.errors import InvalidData, NotFound
from conceptlens.images import Preprocessing
from conceptlens.reports.publish import publish
from conceptlens.util.files import write_atomically
from conceptlens.util.schema import Strict, describe

from ..data.cache import Cache
from .config import ConfigT
from .migrations import RUN_FORMAT, upgrade_run, upgrade_weights

RECORD = "run.json"
_PARENT_BUNDLE = "parent/bundle"


class RunRecord(Strict):
    """`run.json`, format 3."""

    format: Literal[3] = RUN_FORMAT
    kind: Kind
    concept_space: str
    labels: tuple[str, ...]
    task: Task
    preprocessing: Preprocessing
    data: str
    """A fingerprint of the files' names, labels and splits, by which a run knows its data."""
    content: str | None = None
    """And one of the files' content. Earlier formats have none."""
    settings: TrainingSettings
    concepts: tuple[str, ...] = ()
    """Those that the data names."""
    lineage: Lineage = Lineage()
    new_labels: bool = False
    """Whether the labels are others than the parent's."""


def load_weights(module: nn.Module, stored: Mapping[str, Tensor], prefix: str = "") -> None:
    """Load a module's weights from among stored ones, where their names have that prefix."""
    if missing := [name for name in module.state_dict(prefix=prefix) if name not in stored]:
        raise InvalidData(f"The stored weights lack {missing[0]}.")
    module.load_state_dict({name: stored[prefix + name] for name in module.state_dict()})


def read_record(folder: Path) -> RunRecord:
    """Of a run in any released format."""
    path = folder / RECORD
    if not path.is_file():
        raise NotFound(f"{folder} isn't a run: it has no {RECORD}.")
    try:
        stored = TypeAdapter(dict[str, Any]).validate_json(path.read_bytes())
        return RunRecord.model_validate(upgrade_run(stored))
    except ValidationError as error:
        raise InvalidData(f"{path} is damaged, or of a later release: {describe(error)}") from error


@dataclass(frozen=True)
class Run(Generic[ConfigT]):
    folder: Path
    record: RunRecord
    config: ConfigT
    """The record's settings, as its method reads them."""

    def write_record(self) -> None:
        write_atomically(self.folder / RECORD, self.record.model_dump_json(indent=1) + "\n")

    def open_cache(self) -> Cache:
        return Cache.open(self.folder, self.record.preprocessing)

    def _path(self, stage: str, checkpoint: str) -> Path:
        return self.folder / stage / f"{checkpoint}.safetensors"

    def has(self, stage: str, checkpoint: str) -> bool:
        return self._path(stage, checkpoint).is_file()

    def has_started(self) -> bool:
        """Whether any stage has saved a checkpoint."""
        return any(self.folder.glob("**/last.safetensors")) or any(
            self.folder.glob("**/model/best.safetensors")
        )

    def discard_preparations(self) -> None:
        """Removes what an attempt that never took a step had saved, perhaps for other settings."""
        for path in self.folder.glob("*/initial.safetensors"):
            path.unlink()
        shutil.rmtree(self.folder / _PARENT_BUNDLE, ignore_errors=True)

    def has_concepts(self) -> bool:
        """Return whether the stage that learns the concepts has saved a checkpoint."""
        return self.has("model", "last") or self.has("model", "best")

    def discard_stages_after_the_concepts(self) -> None:
        """Remove what was trained to draw concepts that are gone."""
        for stage in {path.parent for path in self.folder.glob("*/*.safetensors")}:
            if stage.name not in ("parent", "backbone", "finder", "codebook", "model"):
                shutil.rmtree(stage)

    def names(self) -> Annotations:
        """Return the names that the run's concepts have from its parent and its feedback."""
        record = self.record
        return AnnotationStore(self.folder, record.concept_space, added=record.lineage.added).read()

    def save(self, stage: str, checkpoint: str, tensors: dict[str, Tensor]) -> None:
        plain = {name: each.detach().cpu().contiguous().clone() for name, each in tensors.items()}
        write_atomically(self._path(stage, checkpoint), save(plain))

    def load(self, stage: str, checkpoint: str) -> dict[str, Tensor]:
        path = self._path(stage, checkpoint)
        if not path.is_file():
            raise InvalidData(
                f"The {stage} of {self.folder} isn't trained yet. Repeat the train command."
            )
        try:
            return upgrade_weights(load(path.read_bytes()))
        except SafetensorError as error:
            raise InvalidData(f"{path} is damaged: {error}") from error

    def inherited(self) -> dict[str, Tensor]:
        """The weights of the bundle that this run starts from, under their stored names."""
        return self.load("parent", "weights")

    def inherit(self, weights: dict[str, Tensor], bundle: Bundle, names: Annotations) -> None:
        """Keeps the bundle that it starts from, which may be gone or replaced by the export."""
        self.save("parent", "weights", weights)
        publish(replace(bundle, examples={}), self.folder / _PARENT_BUNDLE, names)

    def has_inherited_bundle(self) -> bool:
        """A run of format 1 kept only its parent's weights."""
        return (self.folder / _PARENT_BUNDLE).is_dir()

    def inherited_bundle(self) -> Bundle:
        return Bundle.read(self.folder / _PARENT_BUNDLE)

    def inherited_names(self, manifest: Manifest) -> Annotations:
        return AnnotationStore.of(manifest, self.folder / _PARENT_BUNDLE).read()
