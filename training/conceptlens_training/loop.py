"""The one training loop: seeding, checkpoints, resuming, validation and the stop on NaN.

A step's randomness depends on the seed and the step's number alone. So a resumed training needs no
saved generator, and ends exactly as an unbroken one would on the same machine.
"""

import json
import math
import time
from abc import ABC, abstractmethod
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from conceptlens.errors import ConceptLensError
from conceptlens.progress import Reporter

from .cache import Rows
from .optimizer import Optimizer
from .run import Run

_VALIDATIONS = 20
_SAVE_SECONDS = 30


class Diverged(ConceptLensError):
    code = "diverged"


class Stage(ABC):
    name: str
    steps: int
    batch_size: int
    examples: int
    networks: nn.Module
    optimizers: dict[str, Optimizer]

    @abstractmethod
    def step(self, examples: Rows, progress: float) -> dict[str, Tensor]:
        """Trains on those examples, and gives the terms of the loss. Progress is from 0 to 1."""

    @abstractmethod
    def validate(self, progress: float) -> dict[str, float]:
        """Validation figures. With a `score` among them, the highest is kept as the best."""


@lru_cache(maxsize=2)
def _shuffled(seed: int, epoch: int, examples: int) -> Rows:
    return np.random.default_rng([seed, epoch]).permutation(examples)


def _batch(stage: Stage, seed: int, step: int) -> Rows:
    places = range(step * stage.batch_size, (step + 1) * stage.batch_size)
    size = stage.examples
    return np.array([_shuffled(seed, place // size, size)[place % size] for place in places])


def _prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def _part(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}/"
    return {name[len(start) :]: each for name, each in tensors.items() if name.startswith(start)}


def _save(stage: Stage, run: Run, done: int, best: float) -> None:
    tensors = _prefixed("networks", stage.networks.state_dict())
    for name, optimizer in stage.optimizers.items():
        tensors |= _prefixed(name, optimizer.state())
    position = torch.tensor([done, best], dtype=torch.float64)
    run.save(stage.name, "last", {**tensors, "position": position})


def _resume(stage: Stage, run: Run) -> tuple[int, float]:
    """The steps done, and the best score so far."""
    if not run.has(stage.name, "last"):
        return 0, -math.inf
    tensors = run.load(stage.name, "last")
    stage.networks.load_state_dict(_part("networks", tensors))
    for name, optimizer in stage.optimizers.items():
        optimizer.restore(_part(name, tensors))
    done, best = tensors["position"].tolist()
    return int(done), best


def train_stage(stage: Stage, run: Run, reporter: Reporter) -> None:
    """Leaves the best weights in the stage's networks."""
    seed = run.record.config.seed
    start, best = _resume(stage, run)
    if start:
        reporter.note(f"The {stage.name} is at step {start} of {stage.steps}; resuming.")
    advance, saved = reporter.task(f"Training the {stage.name}"), time.monotonic()
    for step in range(start, stage.steps):
        torch.manual_seed(int(np.random.SeedSequence([seed, step]).generate_state(1)[0]))
        stage.networks.train()
        terms = stage.step(_batch(stage, seed, step), step / stage.steps)
        losses, done = {name: term.item() for name, term in terms.items()}, step + 1
        if broken := [name for name, value in losses.items() if not math.isfinite(value)]:
            raise Diverged(
                f"Training stopped at step {done}: the loss is NaN or infinite ({broken[0]})."
                " The checkpoints are from before that. Start a new run with a lower learning_rate."
            )
        validating = done % math.ceil(stage.steps / _VALIDATIONS) == 0 or done == stage.steps
        if validating:
            stage.networks.eval()
            with torch.no_grad():
                figures = stage.validate(done / stage.steps)
            if figures.get("score", -math.inf) > best:
                best = figures["score"]
                run.save(stage.name, "best", stage.networks.state_dict())
            with (run.folder / "log.jsonl").open("a") as log:
                entry = {"stage": stage.name, "step": done, "loss": losses, "validation": figures}
                print(json.dumps(entry), file=log)
            shown = (f"{name} {value:.3g}" for name, value in figures.items() if name != "score")
            reporter.note(f"{stage.name} step {done}, validation: {', '.join(shown)}")
        if validating or time.monotonic() - saved > _SAVE_SECONDS:
            _save(stage, run, done, best)
            saved = time.monotonic()
        advance(done, stage.steps)
    stage.networks.load_state_dict(run.load(stage.name, "best"))
    stage.networks.eval()
