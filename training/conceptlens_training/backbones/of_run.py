"""The pretrained network that a run starts from."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..core import processes
from ..core.run import Run
from .backbone import Backbone
from .libraries import fetch


def stored_backbone(
    run: Run[Any], name: str, layers: Sequence[int], size: int, context: int = 0
) -> dict[str, Tensor]:
    """Return its weights and description from before this run's training.

    The run keeps them, so only its start needs the source.
    """
    if run.record.lineage.parent:
        return run.inherited()
    if processes.is_leader() and not run.has("backbone", "initial"):
        network, description = fetch(name)
        torch.manual_seed(run.config.seed)
        backbone = Backbone(network, description, layers, size, context)
        weights = backbone.state_dict(prefix="backbone.")
        run.save("backbone", "initial", weights | backbone.stored_description())
    processes.wait_for_all()
    return run.load("backbone", "initial")
