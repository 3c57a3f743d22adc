"""`manifest.json`, format 3. `migrations.py` brings earlier formats up to it."""

import hashlib
import json
from typing import Annotated, Any, Final, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ..choices import Kind
from ..concepts import AnyConcept
from ..concepts.continuous import ContinuousConcept
from ..concepts.supervised import SupervisedConcept
from ..images import Preprocessing
from ..util.schema import Strict
from .graphs import Head
from .lineage import Lineage
from .measures import Measures

FORMAT: Final = 3

Task = Literal["exclusive", "multilabel", "none"]
FileName = Annotated[str, Field(pattern=r"^([a-z]+\.(onnx|safetensors)|pictures/[a-z0-9-]+\.jpg)$")]
Capability = Literal[
    "predict",
    "traverse",
    "intervene",
    "sample",
    "counterfactual",
    "locate",
    "slots",
    "retire",
    "propagate",
]
"""What a model can do. docs/formats.md says what each means."""


Transform = Literal["upside down", "turned left", "turned right", "flipped", "mirrored", "negative"]


class Label(Strict):
    name: str
    prevalence: float = Field(ge=0, le=1)
    """Among the images used for calibration: what the probabilities assume."""
    threshold: float | None = Field(default=None, ge=0, le=1)
    """Multi-label models predict the label at this probability or above."""
    unreliable: str | None = None
    """Why the label's scores shouldn't be trusted, if so."""
    uncertain_from: float | None = Field(default=None, ge=0, le=1)
    """From this probability up to the threshold, the label is uncertain."""
    sure_from: float | None = Field(default=None, ge=0, le=1)
    """For exclusive classes: a predicted one with a lower probability is uncertain."""
    reported: bool = True
    """If not, it keeps its probability and is never a finding."""


class HeadWeights(Strict):
    """The numbers of `head.onnx`: logits = baseline + weights @ (code - centre)."""

    weights: tuple[tuple[float, ...], ...]
    """A row for each label."""
    baseline: tuple[float, ...]
    centre: tuple[float, ...]

    @classmethod
    def of(cls, head: Head) -> Self:
        """Rounded to 32 bits, as in the graph."""
        return cls(
            weights=head.weights.astype(np.float32).tolist(),
            baseline=head.baseline.astype(np.float32).tolist(),
            centre=head.centre.astype(np.float32).tolist(),
        )

    def as_arrays(self) -> Head:
        return Head(np.array(self.weights), np.array(self.baseline), np.array(self.centre))


class MapGeometry(Strict):
    """The grid of the encoder's `cells`, which covers the whole image."""

    rows: int = Field(ge=1)
    columns: int = Field(ge=1)
    shift: float = Field(default=0.0, ge=0, le=0.5)
    """How far each cell's view is centred up and left of its place, as a share of a cell.

    Strided convolutions have a shift. A transformer's patches have none.
    """
    concepts: tuple[str, ...] | None = None
    """The ids of the concepts that have a map, in the order of the cells. None is all of them."""


class TrainingSettings(Strict):
    """A training's settings, under their names in a config file. Only training reads them."""

    format: int
    values: dict[str, Any]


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
    for_processing: bool = False
    """Whether a model that names modalities also takes their raw, FOR PROCESSING files."""


class Code(Strict):
    """A term of a standard vocabulary, as DICOM writes it."""

    scheme: str = Field(pattern=r"^[\w.-]{1,16}$")
    """Such as SCT, DCM or RADLEX."""
    value: str = Field(pattern=r"^[\w.-]{1,64}$")
    meaning: str = Field(pattern=r"^[ -\[\]-~]{1,64}$")


class About(Strict):
    """The model card's prose, and what other systems call the labels."""

    title: str = "ConceptLens model"
    """The card's heading."""
    description: str = ""
    """The card's first paragraph."""
    credit: str = ""
    """Whose data the model was trained on, and on what terms."""
    limits: tuple[str, ...] = ()
    """A list of sentences for the card's section on limits."""
    mere_places: tuple[str, ...] = ()
    """The ids of parts in whose patches a reader found only a place, and no sign."""
    codes: dict[str, Code] = {}
    """For each label, the standard code that DICOM reports give it."""


class Manifest(Strict):
    format: Literal[3]
    kind: Kind
    task: Task
    concept_space: str = Field(pattern=r"^[0-9a-z]+$")
    """Names are tied to this. Calibration keeps it; a new training changes it."""
    capabilities: tuple[Capability, ...]
    labels: tuple[Label, ...]
    concepts: tuple[AnyConcept, ...] = Field(min_length=1)
    head: HeadWeights | None
    """None for a model without labels."""
    coupling: tuple[tuple[float, ...], ...] = ()
    """For `propagate`: what each column's correction adds to each other's log probability."""
    left_out_labels: tuple[str, ...] = ()
    """Classes of the training data that had too few images to be learned."""
    map: MapGeometry | None
    """None if activations aren't sums over regions."""
    preprocessing: Preprocessing
    typical: tuple[tuple[float, ...], ...] = ()
    """For samples: a typical decoder input of all training images, then of each label's."""
    feature_blocks: tuple[int, ...]
    """The sizes of the parts of the encoder's `features`, which familiarity judges one by one."""
    alterations: tuple[Transform, ...] = ()
    """Those of its own images that familiarity has a test for."""
    counterexamples: int = Field(default=0, ge=0)
    """To how many images that it must decline familiarity's last test was fitted."""
    intended_use: IntendedUse = IntendedUse()
    about: About = About()
    metrics: Measures = Measures()
    lineage: Lineage = Lineage()
    backbone: str | None = None
    """The pretrained network that the encoder began as, with its commit."""
    training: TrainingSettings
    reference: dict[FileName, dict[str, list[float]]] = {}
    """For each graph, some of its outputs for fixed inputs."""
    sha256: dict[FileName, str]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        needed = {"encoder.onnx", "familiarity.onnx"}
        if self.labels:
            needed.add("head.onnx")
        if missing := needed - self.sha256.keys():
            raise ValueError(f"sha256 lacks {', '.join(sorted(missing))}")
        if self.task == "multilabel" and any(label.threshold is None for label in self.labels):
            raise ValueError("every label of a multi-label model needs a threshold")
        for names in ([each.name for each in self.labels], [each.id for each in self.concepts]):
            if len(set(names)) < len(names):
                raise ValueError("a label or a concept is listed twice")
        numbers = {each.id for each in self.concepts if each.domain().width == 1}
        numbers |= {each.id for each in self.concepts if isinstance(each, SupervisedConcept)}
        if not numbers.issuperset(self.mapped_concepts()):
            raise ValueError("only a supervised concept, or one that is one number, can have a map")
        width = sum(each.domain().width for each in self.concepts)
        if self.coupling and {len(self.coupling), *map(len, self.coupling)} != {width}:
            raise ValueError("the coupling doesn't fit the concepts")
        if "locate" in self.capabilities and self.map is None:
            raise ValueError("the capability locate needs a map")
        return self

    def mapped_concepts(self) -> tuple[str, ...]:
        """Return the ids of the concepts that have a map."""
        if self.map is None:
            return ()
        return self.map.concepts or tuple(concept.id for concept in self.concepts)

    def version(self) -> str:
        """A hash of what determines the outputs.

        The fields are spelled out, so that a new format leaves released versions as they are.
        """
        determining: list[object] = [
            self.kind,
            self.task,
            [(label.name, label.threshold, bool(label.unreliable)) for label in self.labels],
            [concept.identity() for concept in self.concepts],
            self.preprocessing.model_dump(exclude_defaults=True),
            self.intended_use.model_dump(exclude_defaults=True),
            {name: digest for name, digest in self.sha256.items() if name.endswith(".onnx")},
        ]
        for concept in self.concepts:
            if isinstance(concept, ContinuousConcept) and concept.scale:
                determining.append(concept.scale)
        if self.map and self.map.shift:
            determining.append(self.map.shift)
        for label in self.labels:
            if (
                label.uncertain_from is not None
                or label.sure_from is not None
                or not label.reported
            ):
                determining.append(
                    [label.name, label.uncertain_from, label.sure_from, label.reported]
                )
        return hashlib.sha256(json.dumps(determining, sort_keys=True).encode()).hexdigest()[:8]
