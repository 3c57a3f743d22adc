"""CLAP behind the interface of a method: first the model is trained, then its editor."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from conceptlens.bundle.manifest import Manifest
from conceptlens.bundle.measures import Measures
from conceptlens.errors import InvalidData
from conceptlens.runtime.model import Model
from conceptlens.util.progress import Reporter

from ...core.exportable import Exportable
from ...core.loop import train_stage
from ...core.method import Method
from ...core.run import Run
from ...data.cache import Cache, TrainingData
from .config import ClapTraining
from .data import measurements, read_images
from .editor_stage import EditorStage
from .export import exportable_clap
from .measure import measure_clap
from .model_stage import ModelStage
from .revise import ClapRevision
from .standard import trained_model


class ClapMethod(Method[ClapTraining]):
    config_type = ClapTraining
    revision_type = ClapRevision
    takes_new_labels = True
    shape_settings = (
        "image_size",
        "clap.network",
        "clap.backbone",
        "clap.backbone_size",
        "clap.width",
        "clap.depth",
        "clap.concepts",
        "clap.measured",
        "clap.styles",
        "editor.width",
    )

    def settings_for_concept_columns(self, columns: Sequence[str]) -> dict[str, Any]:
        return {"clap": {"measured": columns}}

    def settings_for_backbone(self, name: str) -> dict[str, Any]:
        return {"clap": {"backbone": name}}

    def published(self, config: ClapTraining, exportable: Exportable) -> ClapTraining:
        """With the backbone's commit, and without the path of its folder."""
        clap = config.clap.model_copy(update={"backbone": exportable.backbone})
        return config.model_copy(update={"clap": clap})

    def read(self, data: Path, config: ClapTraining, parent: Manifest | None) -> TrainingData:
        return read_images(data, config, parent)

    def check_learnable(self, run: Run[ClapTraining], cache: Cache) -> None:
        if run.record.lineage.parent:
            return
        columns = measurements(cache)[cache.rows("train")].T
        for name, values in zip(run.config.clap.measured, columns, strict=True):
            if len(np.unique(values[np.isfinite(values)])) < 2:
                raise InvalidData(f"The training images need two different values of {name!r}.")

    def open_settings(self, run: Run[ClapTraining]) -> set[str]:
        return set() if run.has("editor", "last") else {"editor"}

    def train(
        self, run: Run[ClapTraining], cache: Cache, device: torch.device, reporter: Reporter
    ) -> None:
        train_stage(ModelStage(run, cache, device), run, reporter)
        if run.config.editor_steps:
            clap = trained_model(run, cache, device)
            torch.manual_seed(run.config.seed)
            train_stage(EditorStage(run, clap, cache, device), run, reporter)

    def exportable(
        self, run: Run[ClapTraining], cache: Cache, pixels: Tensor, reporter: Reporter
    ) -> Exportable:
        return exportable_clap(run, cache, pixels)

    def measure(self, model: Model, cache: Cache, split: str) -> Measures:
        return measure_clap(model, cache, split)
