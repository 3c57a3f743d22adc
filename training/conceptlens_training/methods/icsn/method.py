"""iCSN behind the interface of a method."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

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
from ...core.run import Run, load_weights
from ...data.cache import Cache, TrainingData, check_both_answers
from .config import IcsnTraining
from .data import read_pairs
from .export import exportable_icsn
from .measure import measure_icsn
from .model import new_model
from .pairs import pairs_of
from .revise import IcsnRevision
from .stage import PairStage


class IcsnMethod(Method[IcsnTraining]):
    config_type = IcsnTraining
    revision_type = IcsnRevision
    shape_settings = (
        "image_size",
        "icsn.slots",
        "icsn.width",
        "icsn.encoding",
        "icsn.continuous",
        "icsn.embedding_norm",
    )

    def settings_for_concept_columns(self, columns: Sequence[str]) -> dict[str, Any]:
        return {"icsn": {"attributes": columns}}

    def read(self, data: Path, config: IcsnTraining, parent: Manifest | None) -> TrainingData:
        inherited = [each.source for each in parent.concepts if each.source] if parent else []
        found = read_pairs(data, config, inherited)
        if isinstance(config.icsn.slots, dict):
            for name in config.icsn.slots:
                if name not in found.concepts:
                    listed = ", ".join(found.concepts)
                    raise InvalidData(f"icsn.slots names {name!r}; the data has {listed}.")
        return found

    def check_learnable(self, run: Run[IcsnTraining], cache: Cache) -> None:
        for split in ("train", "val"):
            if not len(pairs_of(cache, split)):
                raise InvalidData(
                    f"No pair is in the {split} split. Add pairs, or change the splits."
                )
        if not run.record.lineage.parent:
            shared = pairs_of(cache, "train").shared
            check_both_answers(run.record.concepts, shared, "pair {} in common the concept")

    def train(
        self, run: Run[IcsnTraining], cache: Cache, device: torch.device, reporter: Reporter
    ) -> None:
        model = new_model(run)
        known = 0
        if run.record.lineage.parent:
            load_weights(model, run.inherited(), prefix="icsn.")
            known = len(model.slots)
        train_stage(PairStage(run, model, cache, known, device), run, reporter)

    def exportable(
        self, run: Run[IcsnTraining], cache: Cache, pixels: Tensor, reporter: Reporter
    ) -> Exportable:
        return exportable_icsn(run, cache, pixels)

    def measure(self, model: Model, cache: Cache, split: str) -> Measures:
        return measure_icsn(model, cache, split)
