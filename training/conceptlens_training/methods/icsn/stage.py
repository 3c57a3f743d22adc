"""Training iCSN on pairs."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from ...core.journal import Frames, concept_title
from ...core.loop import Stage
from ...core.optimizer import Optimizer
from ...core.precision import autocast
from ...core.run import Run
from ...data.augment import augment
from ...data.cache import Cache, Rows
from . import loss
from .config import IcsnTraining
from .guess import first_guess
from .model import Icsn, one_hot
from .pairs import Pairs, pair_agreement, pairs_of

_VALIDATION_PAIRS = 500
_GUESS_UNTIL = 0.4  # of the steps; then the pairs alone decide
_HARD_SLOTS_FROM = 0.75  # the decoder knows hard slots only once the temperature is low


@torch.no_grad()
def winning_slots(model: Icsn, cache: Cache, rows: Rows) -> Tensor:
    """(images, concepts), on the CPU."""
    device = next(model.parameters()).device
    return torch.cat([model.winners(images) for images in cache.batches(rows, device)]).cpu()


def _over_concepts(
    term: Callable[[Tensor, Tensor], Tensor], by_concept: list[Tensor], shared: Tensor
) -> Tensor:
    """A term of the pairs, summed over the concepts."""
    return torch.stack([term(each, shared[:, j]) for j, each in enumerate(by_concept)]).sum()


class PairStage(Stage):
    name = "model"
    _exchange = staticmethod(loss.swap)

    def __init__(
        self, run: Run[IcsnTraining], model: Icsn, cache: Cache, known: int, device: torch.device
    ) -> None:
        """The first `known` concepts have been trained before."""
        config = run.config
        self._config = config
        self._names = run.record.concepts
        self._cache = cache
        self._device = device
        self._pairs = pairs_of(cache, "train")
        self.steps = config.steps
        self.batch_size = config.batch_size
        self.examples = len(self._pairs)
        self.model = model.to(device)
        self.model.to(memory_format=torch.channels_last)
        self.networks = self.model
        learning = [each for each in model.parameters() if each.requires_grad]
        muon = config.optimizer == "muon"
        self.optimizers = {"model": Optimizer(learning, muon, config.weight_decay, momentum=0.9)}
        self._guesses = {}
        if config.icsn.guess:
            for index in range(known, len(model.slots)):
                guess = first_guess(cache, self._pairs, index, model.slots[index])
                self._guesses[index] = guess.to(device)

    def _shared(self, pairs: Pairs) -> Tensor:
        return torch.tensor(pairs.shared, device=self._device)

    def _further_rows(self) -> Rows:
        """Images outside the pairs, for `_further_terms`."""
        return np.empty(0, np.intp)

    def _further_terms(self, rows: Rows, similarities: list[Tensor]) -> dict[str, Tensor]:
        """Terms of a subclass, with their weights applied."""
        return {}

    def _swapped_codes(
        self, similarities: list[Tensor], shared: Tensor, progress: float
    ) -> list[Tensor]:
        """Each concept's nearly one-hot code, exchanged within the pairs that share it."""
        paired = 2 * len(shared)
        temperature = self._config.icsn.temperature(progress)
        codes = []
        for index, each in enumerate(similarities):
            code = self.model.codebook(index).sharpen(each, temperature)
            codes.append(
                torch.cat([self._exchange(code[:paired], shared[:, index]), code[paired:]])
            )
        return codes

    def _guess_terms(self, rows: Rows, similarities: list[Tensor]) -> dict[str, Tensor]:
        weight = self._config.icsn.guess
        return {
            f"guess {index}": weight * loss.belonging(similarities[index], guess[rows])
            for index, guess in self._guesses.items()
        }

    def step(self, examples: Rows, progress: float) -> dict[str, Tensor]:
        model, config = self.model, self._config
        pairs = self._pairs[examples]
        shared = self._shared(pairs)
        rows = np.concatenate([pairs.rows(), self._further_rows()])
        # The decoder's target is the image as it was: no slot could say how it was moved.
        images = self._cache.images(rows, self._device)
        augmented = augment(images, config.augment)
        with autocast(self._device, config.mixed_precision):
            encodings, style = model.encode(augmented)
        similarities = model.similarities(encodings)
        codes = self._swapped_codes(similarities, shared, progress)
        with autocast(self._device, config.mixed_precision):
            pictures = model.decode(codes, style)

        paired = [each[: 2 * len(pairs)] for each in similarities]
        terms = {
            "reconstruction": loss.reconstruction(pictures, images),
            "together": _over_concepts(loss.together, paired, shared),
            "apart": _over_concepts(loss.apart, paired, shared),
            "likeness": _over_concepts(
                loss.likeness, [each[: 2 * len(pairs)] for each in encodings], shared
            ),
        }
        further = self._further_terms(rows, similarities)
        if progress < _GUESS_UNTIL:
            further |= self._guess_terms(rows, similarities)
        total = (
            terms["reconstruction"]
            + config.icsn.together * terms["together"]
            + config.icsn.apart * (terms["apart"] + terms["likeness"])
            + sum(further.values())
        )
        self.optimizers["model"].step(total, config.learning_rate * config.rate(progress))
        return terms | further

    def validate(self, progress: float) -> dict[str, float]:
        model = self.model
        pairs = pairs_of(self._cache, "val")
        pairs = pairs[:: 1 + len(pairs) // _VALIDATION_PAIRS]
        slots = []
        error = 0.0
        for images in self._cache.batches(pairs.rows(), self._device):
            encodings, style = model.encode(images)
            winners = torch.stack([each.argmax(1) for each in model.similarities(encodings)], 1)
            pictures = model.decode(one_hot(winners, model.slots), style)
            error += loss.reconstruction(pictures, images).item() * len(images)
            slots.append(winners)
        right = pair_agreement(torch.cat(slots), self._shared(pairs)).mean().item()
        figures = {"pairs right": right, "error": error / len(pairs.rows())}
        if progress >= _HARD_SLOTS_FROM:
            figures["score"] = right - figures["error"]
        return figures

    def traversals(self) -> Mapping[str, Frames]:
        model = self.model
        rows = self._cache.rows("val", most=256)
        slots = winning_slots(model, self._cache, rows).to(self._device)
        _, style = model.encode(self._cache.images(rows[:1], self._device))
        pictures = {}
        for index, column in enumerate(slots.T):
            used = column.unique()
            swapped = slots[:1].repeat(len(used), 1)
            swapped[:, index] = used
            drawn = model.decode(one_hot(swapped, model.slots), style.expand(len(used), -1))
            captions = [f"slot {slot}" for slot in used.tolist()]
            pictures[concept_title(index, self._names)] = dict(zip(captions, drawn, strict=True))
        return pictures
