"""The parts model behind the interface of a method."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from conceptlens.bundle.manifest import Manifest
from conceptlens.bundle.measures import Measures
from conceptlens.concepts import Concepts
from conceptlens.errors import InvalidData, InvalidRequest
from conceptlens.images import Preprocessing
from conceptlens.labels import read_dataset
from conceptlens.runtime.model import Model
from conceptlens.util.extras import need_extra
from conceptlens.util.progress import Reporter

from ...core import processes
from ...core.exportable import Exportable
from ...core.method import Method
from ...core.run import Run
from ...data.cache import Cache, Rows, TrainingData
from .boxes import with_boxes
from .config import PartsTraining
from .export import exportable_parts
from .folds import held_out_folds
from .measure import measure_parts
from .pictures.training import train_pictures
from .revise import PartsRevision
from .showing import show_concepts
from .supervised.data import check_described, described, read_described, with_masks
from .supervised.export import exportable_supervised
from .supervised.training import train_supervised
from .training import is_tuned, train_parts


class PartsMethod(Method[PartsTraining]):
    config_type = PartsTraining
    revision_type = PartsRevision
    takes_new_labels = True
    shape_settings = (
        "image_size",
        "backbone.name",
        "backbone.layers",
        "backbone.context",
        "parts.prototypes",
        "parts.embedding",
        "pictures.painter_width",
    )

    def settings_for_concept_columns(self, columns: Sequence[str]) -> dict[str, Any]:
        return {"supervised": {"columns": list(columns)}}

    def settings_for_backbone(self, name: str) -> dict[str, Any]:
        return {"backbone": {"name": name}}

    def settings_without_pictures(self) -> dict[str, Any]:
        return {"pictures": {"painter_steps": 0}}

    def further_settings(self, config: PartsTraining) -> dict[str, Any]:
        """The codebook trains as long as before, on the parent's backbone as it is."""
        painter_steps = min(config.pictures.painter_steps, 1000)
        return {"backbone": {"tuning_steps": 0}, "pictures": {"painter_steps": painter_steps}}

    def published(self, config: PartsTraining, exportable: Exportable) -> PartsTraining:
        """With the backbone's commit, and without the path of its folder."""
        backbone = config.backbone.model_copy(update={"name": exportable.backbone})
        return config.model_copy(update={"backbone": backbone})

    def read(self, data: Path, config: PartsTraining, parent: Manifest | None) -> TrainingData:
        need_extra("train", "A parts model", "timm", "transformers")
        if config.supervised.columns:
            return read_described(data, config)
        if parent and Concepts(parent.concepts).vocabulary:
            raise InvalidRequest("This model has supervised concepts. Give their --concept-column.")
        expected = [label.name for label in parent.labels] if parent else []
        dataset = read_dataset(data, config.columns, expected=expected)
        if dataset.columns.keys() - dataset.source.taken_columns() and not parent:
            dataset = dataset.noting(
                "If an ignored column describes the images, give it as --concept-column. The model"
                " then decides by those words."
            )
        return TrainingData(dataset)

    def framed(
        self, data: TrainingData, preprocessing: Preprocessing, config: PartsTraining
    ) -> TrainingData:
        return with_masks(data, preprocessing, config) if config.columns.mask else data

    def with_boxes(
        self, data: TrainingData, table: Path, preprocessing: Preprocessing, config: PartsTraining
    ) -> TrainingData:
        if config.supervised.columns and not config.supervised.discover:
            raise InvalidRequest(
                "--boxes guide discovered concepts. For supervised ones, give masks."
            )
        return with_boxes(data, table, preprocessing, config.columns.encoding)

    def check_learnable(self, run: Run[PartsTraining], cache: Cache) -> None:
        if run.config.supervised.columns:
            check_described(cache, run.record.labels)
            if not run.config.steps:
                raise InvalidData("A model with supervised concepts draws no pictures to add.")
        if run.config.backbone.context and not is_tuned(run):
            raise InvalidData("backbone.context needs backbone.tuning_steps, which train it.")
        if any(max(pair) >= run.config.parts.prototypes for pair in run.config.parts.swap):
            raise InvalidData("parts.swap names a number beyond parts.prototypes.")
        backbone = run.config.backbone
        if backbone.tuning_steps and not (backbone.tuned_blocks or backbone.context):
            raise InvalidData("backbone.tuning_steps need backbone.tuned_blocks or a context.")
        if not run.config.steps and (
            not run.record.lineage.parent or run.record.new_labels or backbone.tuning_steps
        ):
            raise InvalidData(
                "steps = 0 keeps a model as it is. That needs --from, the model's own labels,"
                " and no backbone.tuning_steps."
            )

    def open_settings(self, run: Run[PartsTraining]) -> set[str]:
        """So that a tuned backbone can get another codebook, and a model its pictures later."""
        settings: set[str] = set()
        if run.config.supervised.columns:
            return {"pictures"}
        if not (run.has("model", "initial") or run.has("model", "last")):
            settings |= {"parts", "steps", "batch_size", "learning_rate"}
        if not run.has("painter", "last"):
            settings.add("pictures")
        return settings

    def calibration_rows(self, run: Run[PartsTraining], cache: Cache) -> Rows:
        if run.config.supervised.columns:
            rest = cache.labelled("train")
            if run.config.backbone.tuning_steps:
                rest = np.setdiff1d(rest, described(cache, rest))
            if run.config.supervised.discover:
                rest = rest[:0]
            return np.append(cache.labelled("val"), rest).astype(np.intp)
        return np.concatenate([cache.labelled("val"), *held_out_folds(run, cache, is_tuned(run))])

    def train(
        self, run: Run[PartsTraining], cache: Cache, device: torch.device, reporter: Reporter
    ) -> None:
        if run.config.supervised.columns:
            return train_supervised(run, cache, device, reporter)
        finished = train_parts(run, cache, device, reporter)
        if processes.is_leader():
            show_concepts(run, cache, finished.model, finished.patches, reporter)
        train_pictures(run, cache, finished, reporter)

    def exportable(
        self, run: Run[PartsTraining], cache: Cache, pixels: Tensor, reporter: Reporter
    ) -> Exportable:
        if run.config.supervised.columns:
            return exportable_supervised(run, cache, pixels)
        return exportable_parts(run, cache, pixels, reporter)

    def measure(self, model: Model, cache: Cache, split: str) -> Measures:
        return measure_parts(model, cache, split)
