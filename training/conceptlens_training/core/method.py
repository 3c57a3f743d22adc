"""The interface behind which the kinds of model differ in training."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic

import torch
from torch import Tensor

from conceptlens.bundle.manifest import Manifest
from conceptlens.bundle.measures import Measures
from conceptlens.concepts.names import Annotation
from conceptlens.errors import InvalidData, InvalidRequest
from conceptlens.images import Preprocessing
from conceptlens.runtime.model import Model
from conceptlens.util.progress import Reporter

from ..data.cache import Cache, Rows, TrainingData
from .config import ConfigT
from .exportable import Exportable
from .feedback import Feedback, Rule
from .feedback_files import FeedbackFiles
from .heads import Comparison
from .run import Run


class Revision(ABC, Generic[ConfigT]):
    """Feedback whose rules are possible for a model and agree with each other."""

    steps: ClassVar[int] = 200
    """Of training, unless the user says otherwise."""
    refits_the_parent: ClassVar[bool] = True
    """Whether the figures from before are for a head that is refitted to the data."""

    def __init__(self, feedback: Feedback, manifest: Manifest) -> None:
        if feedback.model != manifest.version():
            raise InvalidData(
                f"The feedback is about version {feedback.model}, and this model is"
                f" {manifest.version()}. Slots and concepts may differ between them."
            )
        self.feedback = feedback
        self.manifest = manifest
        self.summary: list[str] = []
        """The rules in words, without the names of files."""
        for number, rule in enumerate(feedback.rules, 1):
            try:
                self.summary.append(self.add(rule))
            except InvalidData as error:
                raise InvalidData(f"Rule {number} ({rule.rule}): {error}") from None

    @abstractmethod
    def add(self, rule: Rule) -> str:
        """Takes on one rule and gives it in words, or raises `InvalidData`."""

    def refusal(self) -> InvalidData:
        return InvalidData(f"a model of the kind {self.manifest.kind} doesn't take this rule.")

    def index_of(self, concept: str) -> int:
        ids = [each.id for each in self.manifest.concepts]
        if concept not in ids:
            raise InvalidData(f"there is no concept {concept!r}. The model has {', '.join(ids)}.")
        return ids.index(concept)

    def prepare(
        self, data: TrainingData, config: ConfigT, files: FeedbackFiles
    ) -> tuple[TrainingData, ConfigT]:
        """The data with what the rules add to it, and the settings that they call for."""
        return data, config

    def new_names(self, run: Run[ConfigT]) -> dict[str, Annotation]:
        """Return each concept or slot that the rules add, by its key, with its name if any."""
        return {}

    @abstractmethod
    def carry_out(
        self, run: Run[ConfigT], cache: Cache, device: torch.device, reporter: Reporter
    ) -> Comparison:
        """Fills the run with the revised model, and gives figures from before and after."""


class Method(ABC, Generic[ConfigT]):
    config_type: type[ConfigT]
    revision_type: type[Revision[ConfigT]]
    shape_settings: ClassVar[tuple[str, ...]]
    """Those that a parent's weights depend on, such as `clap.width`."""
    takes_new_labels: ClassVar[bool] = False
    """Whether `--from` may be given data with other labels than the parent's."""

    @abstractmethod
    def settings_for_concept_columns(self, columns: Sequence[str]) -> dict[str, Any]:
        """What `--concept-column` sets."""

    def settings_for_backbone(self, name: str) -> dict[str, Any]:
        """What `--backbone` sets."""
        raise InvalidRequest("Only parts and CLAP take a pretrained --backbone.")

    def settings_without_pictures(self) -> dict[str, Any]:
        """What `--no-pictures` sets."""
        raise InvalidRequest("--no-pictures is for parts. The other kinds learn by drawing.")

    def further_settings(self, config: ConfigT) -> dict[str, Any]:
        """What changes in a parent's settings for a further training: a shorter, gentler one."""
        return {"steps": 1000, "learning_rate": min(config.learning_rate, 2e-3)}

    def published(self, config: ConfigT, exportable: Exportable) -> ConfigT:
        """The settings as a bundle holds them."""
        return config

    @abstractmethod
    def read(self, data: Path, config: ConfigT, parent: Manifest | None) -> TrainingData:
        """What this method makes of DATA."""

    def framed(
        self, data: TrainingData, preprocessing: Preprocessing, config: ConfigT
    ) -> TrainingData:
        """Return the data with whatever depends on how its images are framed."""
        return data

    def with_boxes(
        self, data: TrainingData, table: Path, preprocessing: Preprocessing, config: ConfigT
    ) -> TrainingData:
        """The data with what `--boxes` adds."""
        raise InvalidRequest("Only a parts model learns from --boxes.")

    def check_learnable(self, run: Run[ConfigT], cache: Cache) -> None:
        """Raises `InvalidData` if the readable images lack what this method needs beside labels."""

    def calibration_rows(self, run: Run[ConfigT], cache: Cache) -> Rows:
        """The images that export will calibrate on."""
        return cache.labelled("val")

    def open_settings(self, run: Run[ConfigT]) -> set[str]:
        """The method's tables that may still change, because their stage hasn't begun."""
        return set()

    @abstractmethod
    def train(
        self, run: Run[ConfigT], cache: Cache, device: torch.device, reporter: Reporter
    ) -> None:
        """Trains every stage that isn't finished."""

    @abstractmethod
    def exportable(
        self, run: Run[ConfigT], cache: Cache, pixels: Tensor, reporter: Reporter
    ) -> Exportable:
        """`pixels` are real images, to trace and check the graphs with."""

    @abstractmethod
    def measure(self, model: Model, cache: Cache, split: str) -> Measures:
        """The card's figures about the concepts, through the bundle."""
