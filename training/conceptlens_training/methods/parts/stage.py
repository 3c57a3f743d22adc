"""Trains the codebook and the head on cached patches."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlens.util.arrays import Floats

from ...core.heads import validation_figures
from ...core.loop import Stage, ramp
from ...core.optimizer import Optimizer
from ...core.run import Run
from ...data.cache import Cache, Rows
from . import loss
from .boxes import boxed_cells
from .config import PartsTraining
from .features import Views
from .model import FLOOR, Match, Parts, activation_per_share
from .pruning import prune, remove_twins, update_lift

# Shares of the training.
_FLOOR_RAMP = (0.0, 0.5)  # at first, every prototype gets a gradient from every patch
_PRUNING = (0.2, 0.65)
_LAST_TWINS = 0.8
_PRUNE_EVERY = 10  # steps
_SHORTCUT_WEIGHT = 3.0
_LEAST_TOP = 0.05  # so that even a concept that no training image has can be set


@dataclass(frozen=True)
class Examples:
    """What a codebook learns from."""

    patches: Views
    rows: Rows
    """The labelled images to train on."""
    shortcuts: Tensor
    """(the cache's images, rows, columns): the cells that shouldn't decide."""
    plain: Tensor | None
    """The same shape: how plain each cell is. None if plain cells may decide."""


@torch.no_grad()
def activations_of(model: Parts, patches: Views, rows: Rows) -> Tensor:
    """(images, prototypes), for each image as it is, on the model's device."""
    device = model.head.links.device
    batches = (batch.to(device) for batch in patches.batches(rows))
    return torch.cat([model.codebook(batch).activations() for batch in batches])


def range_top(activations: Floats) -> float:
    """From one concept's activations in the training images, the most that a user can ask for."""
    present = activations[activations > 0]
    return max(float(np.quantile(present, 0.99)) if len(present) else 0, _LEAST_TOP)


class PartsStage(Stage):
    name = "model"
    validations = 5
    _removes_twins = True

    def __init__(
        self,
        run: Run[PartsTraining],
        model: Parts,
        cache: Cache,
        examples: Examples,
        device: torch.device,
    ) -> None:
        self._config = run.config
        self._exclusive = run.record.task == "exclusive"
        self._cache = cache
        self._examples = examples
        self._device = device
        self._targets = torch.tensor(cache.targets, device=device)
        self._boxes = boxed_cells(cache, grid=examples.shortcuts.shape[1])
        self.model = model.to(device)
        self.networks = self.model
        self.steps = run.config.steps
        self.batch_size = run.config.batch_size
        self.examples = len(examples.rows)
        optimizer = Optimizer(model.parameters(), False, run.config.weight_decay, momentum=0.9)
        self.optimizers = {"model": optimizer}
        self._protected = torch.zeros_like(model.head.allowed)
        """Links that pruning takes last."""
        self._offsets = torch.zeros_like(self._targets)
        self._is_an_addition = False

    def add_to(self, logits: Tensor, name: str) -> None:
        """Learn only what those logits of each image miss. A label may then go without a part."""
        self._offsets, self._is_an_addition, self.name = logits.to(self._device), True, name

    def _two_views(self, rows: Rows) -> Tensor:
        """The images' patches in a random view, and then in another."""
        patches = self._examples.patches
        counts = patches.count(rows)
        first, step = torch.rand(2, len(rows)).numpy()
        first = (first * counts).astype(np.intp)
        second = (first + 1 + (step * (counts - 1)).astype(np.intp)) % counts
        return patches.of(np.tile(rows, 2), np.concatenate([first, second])).to(self._device)

    def _further_terms(self, patches: Tensor, match: Match) -> dict[str, Tensor]:
        """Terms of a subclass, with their weights applied."""
        return {}

    def step(self, examples: Rows, progress: float) -> dict[str, Tensor]:
        config = self._config.parts
        codebook, head = self.model.codebook, self.model.head
        rows = self._examples.rows[examples]
        patches = self._two_views(rows)
        labels = self._targets[rows].repeat(2, 1)
        shortcuts = self._examples.shortcuts[rows].repeat(2, 1, 1).to(self._device)

        match = codebook(patches, FLOOR * self._floor_share(progress))
        activations = match.activations()
        logits = head(F.dropout(activations, config.dropout)) + self._offsets[rows].repeat(2, 1)
        prototype_weights = head.weights() @ codebook.membership.T
        terms = {
            "prediction": loss.prediction(logits, labels, self._exclusive),
            "description": loss.description(match.assignment, codebook.cosines(patches)),
            "consistency": loss.consistency(match.assignment),
            "specificity": loss.specificity(activations, head.weights(), labels),
            "shortcuts": loss.on_shortcuts(match.assignment, prototype_weights, shortcuts),
        }
        further = self._further_terms(patches, match)
        if self._examples.plain is not None:
            plain = self._examples.plain[rows].repeat(2, 1, 1).to(self._device)
            on_plain = loss.on_shortcuts(match.assignment, prototype_weights, plain)
            further["plain tissue"] = config.plain_tissue * on_plain
        if self._boxes is not None:
            inside = self._boxes[rows].repeat(2, 1, 1, 1).float().to(self._device)
            further["boxes"] = config.boxes * loss.beside_boxes(self._evidence(match), inside)
        total = (
            terms["prediction"]
            + config.description * terms["description"]
            + config.consistency * terms["consistency"]
            + config.specificity * terms["specificity"]
            + _SHORTCUT_WEIGHT * terms["shortcuts"]
            + sum(further.values())
        )
        rate = self._config.learning_rate * self._config.rate(progress)
        self.optimizers["model"].step(total, rate)
        head.keep_non_negative()
        update_lift(head, activations, labels)
        self._prune(round(progress * self.steps) + 1)
        return terms | further

    def _evidence(self, match: Match) -> Tensor:
        """(images, labels, rows, columns), as `locate` maps it, with a trace below the floor."""
        codebook = self.model.codebook
        presence = match.presence + 0.1 * match.assignment @ codebook.membership
        cells = presence * activation_per_share(presence.mean((1, 2), keepdim=True))
        weights = self.model.head.weights() / presence[0, ..., 0].numel()
        return torch.einsum("nrck,lk->nlrc", cells, weights)

    def _floor_share(self, progress: float) -> float:
        return ramp(progress, *_FLOOR_RAMP)

    def _prune(self, done: int) -> None:
        """After the last step too, so that the limits hold however short the training is."""
        progress = ramp(done / self.steps, *_PRUNING)
        is_due = progress > 0 and done % _PRUNE_EVERY == 0
        if is_due and self._removes_twins and done < _LAST_TWINS * self.steps:
            remove_twins(self.model, self._config.parts.likeness)
        if is_due or done == self.steps:
            prune(
                self.model.head,
                self._config.parts,
                progress,
                self._protected,
                not self._is_an_addition,
            )

    def validate(self, progress: float) -> dict[str, float]:
        rows = self._cache.labelled("val")
        figures = {}
        if len(rows):  # with folds, there is no validation split
            activations = activations_of(self.model, self._examples.patches, rows)
            logits = self.model.head(activations) + self._offsets[rows]
            figures = validation_figures(logits.cpu(), self._cache.targets[rows], self._exclusive)
        figures["concepts"] = len(self.model.concepts())
        # The last model is kept. Choosing one would spoil the few images left for calibration.
        if progress == 1:
            figures["score"] = 0
        return figures
