"""The one training loop: seeding, checkpoints, resuming, validation and the stop on NaN.

A step's randomness depends on the seed and the step's number alone. So a resumed training needs no
saved generator, and ends exactly as an unbroken one would on the same machine.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conceptlens.errors import ConceptLensError, InvalidData
from conceptlens.util.progress import Reporter

from ..data.cache import Rows
from . import processes
from .config import TrainConfig
from .journal import Frames, Journal
from .optimizer import Optimizer
from .run import Run, load_weights

# How many of each a stage makes.
_SHEETS = 5
_CURVE_POINTS = 500

_SAVE_SECONDS = 30
_LEAST_BATCH = 4  # for each process
_LEAST_FOR_A_SHEET = 25  # steps


class Diverged(ConceptLensError):
    code = "diverged"


class Stage(ABC):
    """Networks, and how to take one step in training them."""

    name: str
    steps: int
    batch_size: int
    examples: int
    """How many there are to draw batches from."""
    networks: nn.Module
    optimizers: dict[str, Optimizer]
    """By the names under which their state is stored."""
    validations = 20

    @abstractmethod
    def step(self, examples: Rows, progress: float) -> dict[str, Tensor]:
        """Trains on those examples, and gives the terms of the loss. Progress is from 0 to 1."""

    @abstractmethod
    def validate(self, progress: float) -> dict[str, float]:
        """Validation figures. With a `score` among them, the highest is kept as the best."""

    def traversals(self) -> Mapping[str, Frames]:
        """A titled row of pictures for each concept, to show what has been learned so far."""
        return {}


def ramp(progress: float, start: float, end: float) -> float:
    """0 until `start` and 1 from `end` on, with a straight line between."""
    return min(max((progress - start) / (end - start), 0), 1)


@lru_cache(maxsize=2)
def _shuffled(seed: int, epoch: int, examples: int) -> Rows:
    return np.random.default_rng([seed, epoch]).permutation(examples)


def _batch(stage: Stage, seed: int, step: int) -> Rows:
    """This process's part of the step's batch."""
    first = step * stage.batch_size
    places = range(first + processes.rank(), first + stage.batch_size, processes.count())
    size = stage.examples
    return np.array([_shuffled(seed, place // size, size)[place % size] for place in places])


def _prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def _part(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}/"
    return {name[len(start) :]: each for name, each in tensors.items() if name.startswith(start)}


def _save(stage: Stage, run: Run[Any], done: int, best: float) -> None:
    tensors = _prefixed("networks", stage.networks.state_dict())
    for name, optimizer in stage.optimizers.items():
        tensors |= _prefixed(name, optimizer.state())
    position = torch.tensor([done, best], dtype=torch.float64)
    run.save(stage.name, "last", {**tensors, "position": position})


def _resume(stage: Stage, run: Run[Any]) -> tuple[int, float]:
    """The steps done, and the best score so far."""
    if not run.has(stage.name, "last"):
        return 0, -math.inf
    tensors = run.load(stage.name, "last")
    load_weights(stage.networks, tensors, prefix="networks/")
    for name, optimizer in stage.optimizers.items():
        optimizer.restore(_part(name, tensors))
    done, best = tensors["position"].tolist()
    return int(done), best


def take_step(stage: Stage, seed: int, step: int) -> dict[str, float]:
    """Trains for one step, and gives its losses averaged over the processes."""
    entropy = np.random.SeedSequence([seed, step, processes.rank()])
    torch.manual_seed(int(entropy.generate_state(1)[0]))
    stage.networks.train()
    terms = stage.step(_batch(stage, seed, step), step / stage.steps)
    values = processes.averaged(torch.stack(list(terms.values()))).tolist()
    losses = dict(zip(terms, values, strict=True))
    if broken := [name for name, value in losses.items() if not math.isfinite(value)]:
        raise Diverged(
            f"Training stopped at step {step + 1}: the loss is NaN or infinite ({broken[0]})."
            " The checkpoints are from before that. Start a new run with a lower learning_rate."
        )
    return losses


class _Recorder:
    """The leader's work after each step: curves, validation and checkpoints."""

    def __init__(
        self, stage: Stage, run: Run[Any], start: int, best: float, reporter: Reporter
    ) -> None:
        self._stage = stage
        self._run = run
        self._best = best
        self._reporter = reporter
        if start:
            reporter.note(f"The {stage.name} is at step {start} of {stage.steps}; resuming.")
        self._journal = Journal(run.folder, stage.name, start)
        self._advance = reporter.task(f"Training the {stage.name}")
        self._saved = time.monotonic()

    def close(self) -> None:
        self._journal.close()

    def _is_due(self, done: int, times: int) -> bool:
        return done % math.ceil(self._stage.steps / times) == 0 or done == self._stage.steps

    def after_step(self, done: int, losses: dict[str, float]) -> None:
        stage = self._stage
        if self._is_due(done, _CURVE_POINTS):
            self._journal.losses(done, losses)
        validating = self._is_due(done, stage.validations)
        drawing = self._is_due(done, min(_SHEETS, math.ceil(stage.steps / _LEAST_FOR_A_SHEET)))
        if validating or drawing:
            with inference_mode(stage.networks, self._run.config):
                if validating:
                    self._validate(done, losses)
                if drawing and (traversals := stage.traversals()):
                    self._journal.sheet(done, traversals)
        if validating or time.monotonic() - self._saved > _SAVE_SECONDS:
            _save(stage, self._run, done, self._best)
            self._saved = time.monotonic()
        self._advance(done, stage.steps)

    def _validate(self, done: int, losses: dict[str, float]) -> None:
        stage = self._stage
        figures = stage.validate(done / stage.steps)
        if figures.get("score", -math.inf) > self._best:
            self._best = figures["score"]
            self._run.save(stage.name, "best", stage.networks.state_dict())
        self._journal.validation(done, losses, figures)
        shown = (f"{name} {value:.3g}" for name, value in figures.items() if name != "score")
        self._reporter.note(f"{stage.name} step {done}, validation: {', '.join(shown)}")


@contextmanager
def inference_mode(networks: nn.Module, config: TrainConfig) -> Iterator[None]:
    """No gradients, no change to batch norm's statistics, and no compiling for a new batch size."""
    networks.eval()
    eager = torch.compiler.set_stance("force_eager") if config.compile else nullcontext()
    with torch.no_grad(), eager:
        yield
    networks.train()


def train_stage(stage: Stage, run: Run[Any], reporter: Reporter) -> None:
    """Leaves the best weights in the stage's networks."""
    sharing = processes.count()
    if stage.batch_size % sharing or stage.batch_size < _LEAST_BATCH * sharing:
        raise InvalidData(
            f"The {stage.name}'s batch_size of {stage.batch_size} is shared by {sharing} processes."
            f" Make it a multiple of that, with at least {_LEAST_BATCH} for each."
        )
    start, best = _resume(stage, run)
    recorder = _Recorder(stage, run, start, best, reporter) if processes.is_leader() else None
    with closing(recorder) if recorder else nullcontext():
        for step in range(start, stage.steps):
            losses = take_step(stage, run.config.seed, step)
            if recorder:
                recorder.after_step(step + 1, losses)
    processes.wait_for_all()
    load_weights(stage.networks, run.load(stage.name, "best"))
    stage.networks.eval()
