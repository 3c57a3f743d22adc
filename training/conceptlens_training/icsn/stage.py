"""Training iCSN on pairs."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from conceptlens.progress import Reporter

from ..augment import augment
from ..cache import Cache, Rows, to_tensor
from ..journal import Frames
from ..loop import Stage, train_stage
from ..optimizer import Optimizer
from ..run import Run, RunRecord
from . import loss
from .guess import first_guess
from .model import Icsn, one_hot

_VALIDATION_PAIRS = 500
_GUESS_UNTIL = 0.4  # of the steps; then the pairs alone decide


def new_model(record: RunRecord) -> Icsn:
    recipe, config = record.preprocessing, record.config.icsn
    slots = [config.slots_of(concept) for concept in record.concepts]
    return Icsn(config, slots, recipe.channels, recipe.size)


def trained_model(run: Run) -> Icsn:
    model = new_model(run.record)
    model.load_state_dict(run.load("model", "best"))
    return model.eval().requires_grad_(False)


def winning_slots(model: Icsn, cache: Cache, rows: Rows) -> Tensor:
    device = next(model.parameters()).device
    with torch.no_grad():
        return torch.cat(
            [model.winners(to_tensor(each, device)) for each in cache.chunks(rows)]
        ).cpu()


def pair_agreement(slots: Tensor, shared: Tensor) -> Tensor:
    """For each concept, the share of the pairs whose slots match exactly when they should."""
    first, second = slots.chunk(2)
    return ((first == second) == shared).sum(0) / (~shared.isnan()).sum(0).clamp(min=1)


class PairStage(Stage):
    name = "model"
    _exchange = staticmethod(loss.swap)

    def __init__(
        self, record: RunRecord, model: Icsn, cache: Cache, known: int, device: torch.device
    ) -> None:
        """The first `known` concepts have been trained before."""
        self._config = config = record.config
        self._cache, self._device, self._pairs = cache, device, cache.pairs_of("train")
        self.steps, self.batch_size = config.steps, config.batch_size
        self.examples = len(self._pairs)
        self.networks = self.model = model.to(device)
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        learning = [each for each in model.parameters() if each.requires_grad]
        muon = config.optimizer == "muon"
        self.optimizers = {"model": Optimizer(learning, muon, config.weight_decay, 0.9)}
        self._guesses = {
            index: first_guess(cache, index, model.slots[index]).to(device)
            for index in range(known, len(model.slots))
            if config.icsn.guess
        }

    def _rows_and_shared(self, pairs: Rows) -> tuple[Rows, Tensor]:
        shared = torch.tensor(self._cache.shared[pairs], device=self._device)
        return self._cache.paired(pairs), shared

    def _further_rows(self) -> Rows:
        """Images outside the pairs, for `_further_terms`."""
        return np.empty(0, np.intp)

    def _further_terms(self, rows: Rows, similarities: list[Tensor]) -> dict[str, Tensor]:
        """Already weighted."""
        return {}

    def step(self, examples: Rows, progress: float) -> dict[str, Tensor]:
        model, config = self.model, self._config.icsn
        paired, shared = self._rows_and_shared(self._pairs[examples])
        rows, count = np.concatenate([paired, self._further_rows()]), len(paired)
        images = to_tensor(self._cache.pixels[rows], self._device)

        # The decoder's target is the image as it was: no slot could say how it was moved.
        encodings, style = model.encode(augment(images, self._config.augment))
        similarities, codes = model.similarities(encodings), []
        for index, each in enumerate(similarities):
            code = model.concept(index).sharpen(each, config.temperature(progress))
            codes.append(torch.cat([self._exchange(code[:count], shared[:, index]), code[count:]]))
        by_concept = [(each[:count], shared[:, index]) for index, each in enumerate(similarities)]
        terms = {
            "reconstruction": loss.reconstruction(model.decode(codes, style), images),
            "together": torch.stack([loss.together(*each) for each in by_concept]).sum(),
            "apart": torch.stack([loss.apart(*each) for each in by_concept]).sum(),
            "likeness": torch.stack(
                [loss.likeness(each[:count], shared[:, j]) for j, each in enumerate(encodings)]
            ).sum(),
        }
        further = self._further_terms(rows, similarities)
        for index, guess in self._guesses.items() if progress < _GUESS_UNTIL else ():
            further[f"guess {index}"] = config.guess * loss.belonging(
                similarities[index], guess[rows]
            )
        total = (
            terms["reconstruction"]
            + config.together * terms["together"]
            + config.apart * (terms["apart"] + terms["likeness"])
            + sum(further.values())
        )
        self.optimizers["model"].step(
            total, self._config.learning_rate * self._config.rate(progress)
        )
        return terms | further

    def validate(self, progress: float) -> dict[str, float]:
        model, pairs = self.model, self._cache.pairs_of("val")
        rows, shared = self._rows_and_shared(pairs[:: 1 + len(pairs) // _VALIDATION_PAIRS])
        slots, error = [], 0.0
        for chunk in self._cache.chunks(rows):
            images = to_tensor(chunk, self._device)
            encodings, style = model.encode(images)
            slots.append(torch.stack([each.argmax(1) for each in model.similarities(encodings)], 1))
            pictures = model.decode(one_hot(slots[-1], model.slots), style)
            error += loss.reconstruction(pictures, images).item() * len(chunk)
        right = pair_agreement(torch.cat(slots), shared).mean().item()
        figures = {"pairs right": right, "error": error / len(rows)}
        # The decoder knows hard slots only once the temperature is low.
        return figures | ({"score": right - figures["error"]} if progress >= 0.75 else {})

    def traversals(self) -> Mapping[str, Frames]:
        model, rows = self.model, self._cache.rows("val", most=256)
        slots = winning_slots(model, self._cache, rows).to(self._device)
        style = model.encode(to_tensor(self._cache.pixels[rows[:1]], self._device))[1]
        pictures = {}
        for index, column in enumerate(slots.T):
            swapped = slots[:1].repeat(len(column.unique()), 1)
            swapped[:, index] = column.unique()
            codes = one_hot(swapped, model.slots)
            drawn = model.decode(codes, style.expand(len(swapped), -1))
            captions = (f"slot {slot}" for slot in column.unique().tolist())
            pictures[f"c{index}"] = dict(zip(captions, drawn, strict=True))
        return pictures


def train_icsn(run: Run, cache: Cache, device: torch.device, reporter: Reporter) -> None:
    model = new_model(run.record)
    if run.record.parent:
        model.load_state_dict(run.inherited("icsn."))
    known = len(model.slots) if run.record.parent else 0
    train_stage(PairStage(run.record, model, cache, known, device), run, reporter)
