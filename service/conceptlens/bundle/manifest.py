"""`manifest.json`, format 1."""

import hashlib
import json
from typing import Annotated, Any, Final, Literal, Self

from pydantic import Field, model_validator

from ..images import Preprocessing
from ..schema import Strict
from .measures import Measures

FORMAT: Final = 1

Kind = Literal["clap", "icsn"]
Task = Literal["exclusive", "multilabel", "none"]
FileName = Annotated[str, Field(pattern=r"^[a-z]+\.(onnx|safetensors)$")]

_GRAPHS = {"encoder.onnx", "decoder.onnx", "familiarity.onnx"}


class Label(Strict):
    name: str
    prevalence: float = Field(ge=0, le=1)
    """Among the images used for calibration: what the probabilities assume."""
    threshold: float | None = Field(default=None, ge=0, le=1)
    """Multi-label models predict the label at this probability or above."""
    unreliable: str | None = None
    """Why the label's scores shouldn't be trusted, if so."""


class Slot(Strict):
    share: float = Field(ge=0, le=1)
    """Of the training images."""
    forbidden: bool = False
    """Feedback ruled it out, so it never wins."""

    @property
    def used(self) -> bool:
        return self.share > 0


class Concept(Strict):
    id: str = Field(pattern=r"^c\d+$")
    low: float = 0.0  # not 0: the version must be the same once the manifest is read back
    """The 1st percentile of the activation over the training images."""
    high: float = 0.0
    """The 99th percentile."""
    slots: tuple[Slot, ...] = ()
    """For a discrete concept, in place of the range."""
    source: str | None = None
    """What the training data calls it, which is its name until it gets another."""
    scale: tuple[float, float] | None = None
    """For a measured concept, a and b of its value in the table's units: a + b * activation."""

    def measured(self, activation: float) -> float:
        assert self.scale
        return self.scale[0] + self.scale[1] * activation


class Parent(Strict):
    """The model that this one was revised or trained from."""

    name: str
    version: str
    feedback: tuple[str, ...] = ()
    """The rules that were applied, without the names of files."""


class IntendedUse(Strict):
    """What the model is for. An empty list allows anything."""

    modality: tuple[str, ...] = ()
    """DICOM Modality values, such as CR and DX."""
    body_part: tuple[str, ...] = ()
    """DICOM Body Part Examined values."""
    view: tuple[str, ...] = ()
    """DICOM View Position values."""
    ages: tuple[float, float] | None = None
    """The youngest and the oldest, in years."""


class About(Strict):
    """The model card's prose."""

    title: str = "ConceptLens model"
    description: str = ""
    credit: str = ""
    """Whose data the model was trained on, and on what terms."""
    limits: tuple[str, ...] = ()


class Manifest(Strict):
    format: Literal[1]
    kind: Kind
    task: Task
    concept_space: str = Field(pattern=r"^[0-9a-z]+$")
    """Names are tied to this. Calibration keeps it; a new training changes it."""
    labels: tuple[Label, ...]
    concepts: tuple[Concept, ...] = Field(min_length=1)
    preprocessing: Preprocessing
    typical: tuple[tuple[float, ...], ...] = Field(min_length=1)
    """A typical decoder input of all training images, then of each label's, for samples."""
    feature_blocks: tuple[int, ...]
    """The sizes of the parts of the encoder's `features`, which familiarity judges one by one."""
    intended_use: IntendedUse = IntendedUse()
    about: About = About()
    metrics: Measures = Measures()
    parent: Parent | None = None
    training: dict[str, Any]
    """The training config."""
    reference: dict[FileName, dict[str, list[float]]] = {}
    """For each graph, some of its outputs for fixed inputs."""
    sha256: dict[FileName, str]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if missing := {*_GRAPHS, *["head.onnx"] * bool(self.labels)} - self.sha256.keys():
            raise ValueError(f"sha256 lacks {', '.join(sorted(missing))}")
        if self.task == "multilabel" and any(label.threshold is None for label in self.labels):
            raise ValueError("every label of a multi-label model needs a threshold")
        for names in ([each.name for each in self.labels], [each.id for each in self.concepts]):
            if len(set(names)) < len(names):
                raise ValueError("a label or a concept is listed twice")
        return self

    @property
    def has_slots(self) -> bool:
        """Whether the concepts are discrete."""
        return bool(self.concepts[0].slots)

    def version(self) -> str:
        """A hash of what determines the outputs.

        The fields are spelled out, so that fields added to the format leave versions as they are.
        """
        recipe, use = self.preprocessing, self.intended_use
        determining = [
            self.kind,
            self.task,
            [(each.name, each.threshold, bool(each.unreliable)) for each in self.labels],
            [(c.id, c.low, c.high, [slot.used for slot in c.slots]) for c in self.concepts],
            recipe.model_dump(exclude_defaults=True),
            use.model_dump(exclude_defaults=True),
            {name: digest for name, digest in self.sha256.items() if name.endswith(".onnx")},
            *(concept.scale for concept in self.concepts if concept.scale),
        ]
        return hashlib.sha256(json.dumps(determining, sort_keys=True).encode()).hexdigest()[:8]
