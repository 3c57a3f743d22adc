"""Training CLAP: first the model, then the editor that draws its concepts on real images."""

import torch

from conceptlens.progress import Reporter

from ..cache import Cache
from ..loop import train_stage
from ..run import Run
from .editor_stage import EditorStage, editor_steps, inherited_editor
from .model import new_model
from .model_stage import ModelStage
from .standard import StandardClap


def train_clap(run: Run, cache: Cache, device: torch.device, reporter: Reporter) -> None:
    train_stage(ModelStage(run, cache, device), run, reporter)
    if editor_steps(run.record.config):
        clap = trained_model(run, cache, device)
        torch.manual_seed(run.record.config.seed)
        stage = EditorStage(run.record, clap, cache, device)
        if run.record.parent and (weights := inherited_editor(run, clap)):
            for part in ("editor", "learner"):
                stage.networks.get_submodule(part).load_state_dict(weights)
        train_stage(stage, run, reporter)


def trained_model(run: Run, cache: Cache, device: torch.device) -> StandardClap:
    model = new_model(run.record).to(device)
    model.load_state_dict(run.load("model", "best"))
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return StandardClap(model, cache)
