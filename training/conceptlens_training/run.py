"""The run folder, format 1: `run.json`, the image cache, and each stage's checkpoints."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from conceptlens.bundle.manifest import Kind, Parent, Task
from conceptlens.errors import InvalidData, NotFound
from conceptlens.files import write_atomically
from conceptlens.images import Preprocessing
from conceptlens.schema import Strict, describe

from .config import TrainConfig

RECORD = "run.json"


class RunRecord(Strict):
    format: Literal[1] = 1
    kind: Kind
    concept_space: str
    labels: tuple[str, ...]
    task: Task
    preprocessing: Preprocessing
    data: str
    """A fingerprint, by which a resumed training knows its data."""
    config: TrainConfig
    concepts: tuple[str, ...] = ()
    """Those that the data names."""
    parent: Parent | None = None


@dataclass(frozen=True)
class Run:
    folder: Path
    record: RunRecord

    @classmethod
    def open(cls, folder: Path) -> "Run":
        path = folder / RECORD
        if not path.is_file():
            raise NotFound(f"{folder} isn't a run: it has no {RECORD}.")
        try:
            return cls(folder, RunRecord.model_validate_json(path.read_bytes()))
        except ValidationError as error:
            raise InvalidData(
                f"{path} is damaged, or of a later release: {describe(error)}"
            ) from error

    def write_record(self) -> None:
        write_atomically(self.folder / RECORD, self.record.model_dump_json(indent=1) + "\n")

    def _path(self, stage: str, checkpoint: str) -> Path:
        return self.folder / stage / f"{checkpoint}.safetensors"

    def has(self, stage: str, checkpoint: str) -> bool:
        return self._path(stage, checkpoint).is_file()

    def save(self, stage: str, checkpoint: str, tensors: dict[str, Tensor]) -> None:
        plain = {name: each.detach().cpu().contiguous().clone() for name, each in tensors.items()}
        write_atomically(self._path(stage, checkpoint), save(plain))

    def inherited(self, prefix: str) -> dict[str, Tensor]:
        """The parent's weights that were exported under that prefix."""
        weights = self.load("parent", "weights")
        return {n.removeprefix(prefix): each for n, each in weights.items() if n.startswith(prefix)}

    def load(self, stage: str, checkpoint: str) -> dict[str, Tensor]:
        path = self._path(stage, checkpoint)
        if not path.is_file():
            raise InvalidData(
                f"The {stage} of {self.folder} isn't trained yet. Repeat the train command."
            )
        try:
            return load(path.read_bytes())
        except SafetensorError as error:
            raise InvalidData(f"{path} is damaged: {error}") from error
