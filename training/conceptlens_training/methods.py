"""The interface behind which the kinds of model differ in training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from conceptlens.bundle.manifest import Kind
from conceptlens.bundle.measures import Measures
from conceptlens.explain.predictor import Predictor
from conceptlens.feedback import Plan
from conceptlens.progress import Reporter

from .cache import Cache, Source
from .clap.data import read_images
from .clap.export import exportable_clap
from .clap.measure import measure_clap
from .clap.revise import revise_clap
from .clap.stages import train_clap
from .config import TrainConfig
from .exportable import Exportable
from .heads import Comparison
from .icsn.export import exportable_icsn
from .icsn.measure import measure_icsn
from .icsn.pairs import read_pairs
from .icsn.revise import revise_icsn
from .icsn.stage import train_icsn
from .run import Run


@dataclass(frozen=True)
class Method:
    defaults: dict[str, Any]
    """Where they differ from `TrainConfig`'s."""
    read: Callable[[Path, TrainConfig, Sequence[str]], Source]
    """From DATA, the config, and the concepts' names if a parent has fixed them."""
    train: Callable[[Run, Cache, torch.device, Reporter], None]
    revise: Callable[[Run, Cache, Plan, torch.device, Reporter], Comparison]
    exportable: Callable[[Run, Cache, Tensor], Exportable]
    measure: Callable[[Predictor, Cache, str], Measures]


METHODS: dict[Kind, Method] = {
    "clap": Method(
        defaults={},
        read=read_images,
        train=train_clap,
        revise=revise_clap,
        exportable=exportable_clap,
        measure=measure_clap,
    ),
    "icsn": Method(
        defaults={"steps": 400, "batch_size": 32, "augment": {"shift": 0.02, "light": 0.05}},
        read=read_pairs,
        train=train_icsn,
        revise=revise_icsn,
        exportable=exportable_icsn,
        measure=measure_icsn,
    ),
}
