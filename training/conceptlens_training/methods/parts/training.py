"""The stages of a parts run in order: the backbone, its features, and the codebook."""

from dataclasses import dataclass

import numpy as np
import torch

from conceptlens.util.progress import Reporter

from ...backbones.backbone import Backbone
from ...backbones.of_run import stored_backbone
from ...core import processes
from ...core.exportable import OutOfFold
from ...core.loop import take_step, train_stage
from ...core.run import Run, load_weights
from ...data.cache import Cache, Rows
from .config import PartsTraining
from .features import Views, cached_features, features_folder, passed_through, pretrained_features
from .folds import held_out_folds
from .initial import initial_model
from .model import Parts, SparseHead
from .pictures.training import FinishedModel
from .shortcuts import plain_cells, shortcut_cells
from .stage import Examples, PartsStage, activations_of
from .tuning import ContextStage, TuningStage

_OUT_OF_FOLD = "out-of-fold"
_TUNED = "backbone.tuned"
"""Among the stored weights of a backbone that this run or a parent has tuned."""


def is_tuned(run: Run[PartsTraining]) -> bool:
    if run.config.backbone.tuning_steps:
        return True
    return run.record.lineage.parent is not None and _TUNED in run.inherited()


def untuned_backbone(run: Run[PartsTraining], device: torch.device) -> Backbone:
    config = run.config.backbone
    shape = config.layers, run.record.preprocessing.size, config.context
    stored = stored_backbone(run, config.name, *shape)
    with torch.random.fork_rng([]):
        backbone = Backbone.rebuilt(stored, *shape)
    load_weights(backbone, stored, prefix="backbone.")
    return backbone.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def trained_backbone(run: Run[PartsTraining], device: torch.device) -> Backbone:
    backbone = untuned_backbone(run, device)
    if run.config.backbone.tuning_steps:
        load_weights(backbone, run.load("backbone", "best"), prefix="backbone.")
    return backbone


def backbone_weights(run: Run[PartsTraining], backbone: Backbone) -> dict[str, torch.Tensor]:
    """All that a bundle stores of it."""
    weights = backbone.state_dict(prefix="backbone.") | backbone.stored_description()
    if is_tuned(run):
        weights[_TUNED] = torch.ones(1)
    return weights


@dataclass(frozen=True)
class TrainingContext:
    """A run with its backbone's features, from which any number of codebooks can be trained."""

    run: Run[PartsTraining]
    cache: Cache
    backbone: Backbone
    features: Views
    shortcuts: torch.Tensor
    plain: torch.Tensor | None
    device: torch.device

    @classmethod
    def open(
        cls, run: Run[PartsTraining], cache: Cache, backbone: Backbone, reporter: Reporter
    ) -> "TrainingContext":
        features = cached_features(run, cache, backbone, reporter)
        regions = run.config.augment.shortcuts
        shortcuts = shortcut_cells(cache, cache.labelled("train"), regions, backbone.grid)
        plain = None
        if run.config.parts.plain_tissue:
            plain = plain_cells(cache, cache.labelled("train"), backbone.grid)
        return cls(run, cache, backbone, features, shortcuts, plain, backbone.mean.device)

    def embedded(self, model: Parts, spare: int = 0) -> Views:
        folder = features_folder(self.run.folder)
        projection = model.projection.to(self.device)
        return passed_through(projection, self.features, self.device, folder, spare)

    def new_model(self, rows: Rows) -> Parts:
        """Return an untrained model, initialised from those images."""
        torch.manual_seed(self.run.config.seed)
        targets = torch.tensor(self.cache.targets)
        channels, config = self.backbone.channels, self.run.config.parts
        model = initial_model(
            self.features, channels, rows, targets, self.shortcuts, self.plain, config
        )
        model.head = self.new_head(rows, config.prototypes)
        return model

    def new_head(self, rows: Rows, prototypes: int) -> SparseHead:
        head = SparseHead(len(self.run.record.labels), prototypes)
        if self.run.record.task == "multilabel":
            head.start_at(torch.tensor(self.cache.targets[rows]).nanmean(0).nan_to_num())
        return head

    def stage(self, model: Parts, patches: Views, rows: Rows) -> PartsStage:
        examples = Examples(patches, rows, self.shortcuts, self.plain)
        return PartsStage(self.run, model, self.cache, examples, self.device)


def _first_model(context: TrainingContext, rows: Rows) -> Parts:
    """The parent's, or a new one. The leader makes that, so that all processes start alike."""
    run = context.run
    if run.record.lineage.parent:
        model = Parts.from_stored(run.inherited())
        if run.record.new_labels:
            codebook = model.codebook
            model.head = context.new_head(rows, len(codebook.retired))
            model.head.allowed *= codebook.membership.diagonal() * (1 - codebook.retired)
        return model
    if processes.is_leader() and not run.has("model", "initial"):
        run.save("model", "initial", context.new_model(rows).state_dict())
    processes.wait_for_all()
    return Parts.from_stored(run.load("model", "initial"))


def train_parts(
    run: Run[PartsTraining], cache: Cache, device: torch.device, reporter: Reporter
) -> FinishedModel:
    backbone = untuned_backbone(run, device)
    rows = cache.labelled("train")
    if run.config.backbone.tuning_steps:
        unseen = [np.empty(0, np.intp), *held_out_folds(run, cache, tuned=True)]
        seen = np.setdiff1d(rows, np.concatenate(unseen))
        if run.config.backbone.tuned_blocks:
            tuning = TuningStage(run, backbone, cache, seen, device)
        else:
            features = pretrained_features(run, cache, backbone, reporter)
            tuning = ContextStage(run, backbone, cache, seen, features)
        train_stage(tuning, run, reporter)
        backbone.requires_grad_(False)
    context = TrainingContext.open(run, cache, backbone, reporter)
    model = _first_model(context, rows)
    patches = context.embedded(model)
    if run.config.steps:
        train_stage(context.stage(model, patches, rows), run, reporter)
        if not run.has("model", _OUT_OF_FOLD) and (held_out := _fold_logits(context, reporter)):
            if processes.is_leader():
                arrays = {name: torch.tensor(each) for name, each in vars(held_out).items()}
                run.save("model", _OUT_OF_FOLD, arrays)
            processes.wait_for_all()
    return FinishedModel(backbone, trained_model(run).to(device), patches)


def trained_model(run: Run[PartsTraining]) -> Parts:
    """A revision's concepts keep their numbers. A training's are put in order."""
    if run.record.lineage.mode == "pictures":
        return Parts.from_stored(run.inherited()).eval().requires_grad_(False)
    model = Parts.from_stored(run.load("model", "best")).eval().requires_grad_(False)
    if run.record.lineage.mode != "revise":
        model.renumber(run.config.parts.swap)
    return model


def out_of_fold(run: Run[PartsTraining], cache: Cache, reporter: Reporter) -> OutOfFold | None:
    """Return what the training predicted out of fold. A run that stopped before does it now."""
    if run.has("model", _OUT_OF_FOLD):
        stored = run.load("model", _OUT_OF_FOLD)
        return OutOfFold(stored["rows"].numpy(), stored["logits"].numpy())
    if not held_out_folds(run, cache, is_tuned(run)):
        return None
    backbone = trained_backbone(run, torch.device("cpu"))
    return _fold_logits(TrainingContext.open(run, cache, backbone, reporter), reporter)


def _fold_logits(context: TrainingContext, reporter: Reporter) -> OutOfFold | None:
    """Predict each fold with a codebook that is trained as the run's was, but without that fold."""
    run, cache = context.run, context.cache
    folds = held_out_folds(run, cache, is_tuned(run))
    if not folds:
        return None
    advance = reporter.task("Predicting training images out of fold")
    logits = []
    for number, fold in enumerate(folds):
        rows = np.setdiff1d(cache.labelled("train"), fold)
        model = (
            _first_model(context, rows) if run.record.lineage.parent else context.new_model(rows)
        )
        processes.take_the_leaders(model.to(context.device))
        patches = context.embedded(model)
        stage = context.stage(model, patches, rows)
        with torch.enable_grad():
            for step in range(stage.steps):
                take_step(stage, run.config.seed, step)
        logits.append(model.head(activations_of(model, patches, fold)).detach().cpu().numpy())
        advance(number + 1, len(folds))
    return OutOfFold(np.concatenate(folds), np.concatenate(logits))
