"""Trains the painter and the sketcher of a finished parts model, and loads them again."""

from dataclasses import dataclass

import torch

from conceptlens.util.progress import Reporter

from ....backbones.backbone import Backbone
from ....core.loop import train_stage
from ....core.run import Run, load_weights
from ....data.cache import Cache
from ..config import PartsTraining
from ..features import Views
from ..model import Parts
from ..stage import activations_of, range_top
from .exercises import ExerciseBook, fitted_planner
from .painter import Painter
from .painter_stage import PainterStage, new_painter
from .sketcher import Sketcher, SketcherStage, new_sketcher

_PAINTER = "painter."
_MOST_FOR_A_RANGE = 5000  # images


@dataclass(frozen=True)
class FinishedModel:
    """All that decides. Nothing here changes it."""

    backbone: Backbone
    model: Parts
    patches: Views


def _inherited_painter(run: Run[PartsTraining]) -> dict[str, torch.Tensor]:
    stored = run.inherited() if run.record.lineage.parent else {}
    return {name: each for name, each in stored.items() if name.startswith(_PAINTER)}


def exercise_book(run: Run[PartsTraining], cache: Cache, finished: FinishedModel) -> ExerciseBook:
    model, patches = finished.model, finished.patches
    rows = cache.rows("train", most=_MOST_FOR_A_RANGE)
    codes = activations_of(model, patches, rows)[:, model.concepts()]
    highs = codes.new_tensor([range_top(each) for each in codes.T.cpu().numpy()])
    flips = run.config.augment.resolved(run.record.preprocessing.channels).flips
    planner = fitted_planner(model, cache, patches, run.config.pictures.substitute)
    return ExerciseBook(model, planner, cache, patches, highs, flips)


def train_pictures(
    run: Run[PartsTraining], cache: Cache, finished: FinishedModel, reporter: Reporter
) -> None:
    config = run.config.pictures
    if not config.painter_steps:
        return
    if not run.has("painter", "best"):
        reporter.note("The model can be exported from now on. What follows only adds its pictures.")
    backbone = finished.backbone
    book = exercise_book(run, cache, finished)
    torch.manual_seed(run.config.seed)
    painter = new_painter(run)
    if inherited := _inherited_painter(run):
        load_weights(painter, inherited, prefix=_PAINTER)
    train_stage(PainterStage(run, painter, backbone, book), run, reporter)
    if config.sketcher_steps:
        train_stage(SketcherStage(run, cache, backbone.grid, backbone.mean.device), run, reporter)


def trained_painter(run: Run[PartsTraining]) -> Painter | None:
    """None while it isn't finished. A revision trains none, and keeps its parent's."""
    if run.has("painter", "best"):
        stored = run.load("painter", "best")
    elif run.record.lineage.mode == "revise":
        stored = _inherited_painter(run)
    else:
        stored = {}
    if not stored:
        return None
    painter = new_painter(run)
    load_weights(painter, stored, prefix=_PAINTER)
    return painter.eval().requires_grad_(False)


def trained_sketcher(run: Run[PartsTraining]) -> Sketcher | None:
    if not run.has("sketcher", "best"):
        return None
    sketcher = new_sketcher(run)
    load_weights(sketcher, run.load("sketcher", "best"), prefix="sketcher.")
    return sketcher.eval().requires_grad_(False)
