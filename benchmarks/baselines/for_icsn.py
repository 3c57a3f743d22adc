"""iCSN's baselines and ablations, on its networks, pairs, optimiser and loop.

`codes` gives each concept's part of an image's code.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conceptlens_training.core.optimizer import Optimizer
from conceptlens_training.core.run import Run
from conceptlens_training.data.augment import augment
from conceptlens_training.data.cache import Cache, Rows
from conceptlens_training.methods.clap.loss import style_kl
from conceptlens_training.methods.clap.model import Gaussian, GaussianHead
from conceptlens_training.methods.icsn import loss
from conceptlens_training.methods.icsn.model import LATENT, Icsn, new_model
from conceptlens_training.methods.icsn.stage import PairStage

CONCEPTS, SLOTS, GUMBEL_TEMPERATURE = 3, 6, 0.1


def average(code: Tensor, shared: Tensor) -> Tensor:
    """In place of `swap`: both images of a sharing pair get the pair's mean."""
    return (code + loss.swap(code, shared)) / 2


class Csn(PairStage):
    def __init__(self, run: Run, cache: Cache, device: torch.device) -> None:
        super().__init__(run, self.new_model(run), cache, 0, device)

    def new_model(self, run: Run) -> Icsn:
        return new_model(run)

    def codes(self, images: Tensor) -> list[Tensor]:
        return [F.one_hot(each, SLOTS).float() for each in self.model.winners(images).T]


class AveragingCsn(Csn):
    """A pair's shared encodings are averaged. The similarities' logits are linear in them."""

    def _swapped_codes(
        self, similarities: list[Tensor], shared: Tensor, progress: float
    ) -> list[Tensor]:
        logits = (each.clamp(min=1e-30).log() for each in similarities)
        averaged = [average(each, shared[:, j]).softmax(1) for j, each in enumerate(logits)]
        return super()._swapped_codes(averaged, shared, progress)


class BetaVae(Csn):
    """Three Gaussian latents, and no use of the pairs."""

    beta, width = 4, 1

    def __init__(self, run: Run, cache: Cache, device: torch.device) -> None:
        super().__init__(run, cache, device)
        self.head = GaussianHead(LATENT, CONCEPTS * self.width).to(device)
        self.networks = nn.ModuleList([self.model, self.head])
        muon, decay = run.config.optimizer == "muon", run.config.weight_decay
        self.optimizers = {"model": Optimizer(self.networks.parameters(), muon, decay, 0.9)}

    def new_model(self, run: Run) -> Icsn:
        return Icsn(run.config.icsn, [self.width] * CONCEPTS, 3, 64)

    def posterior(self, images: Tensor) -> Gaussian:
        return self.head(self.model.encoder(images * 2 - 1))

    def codes(self, images: Tensor) -> list[Tensor]:
        return list(self.posterior(images).mean.chunk(CONCEPTS, 1))

    def sample(self, posterior: Gaussian, shared: Tensor) -> tuple[Tensor, Tensor]:
        """The latents and their KL."""
        return posterior.sample(), style_kl(posterior)

    def step(self, examples: Rows, progress: float) -> dict[str, Tensor]:
        config, pairs = self._config, self._pairs[examples]
        images, shared = self._cache.images(pairs.rows(), self._device), self._shared(pairs)
        z, kl = self.sample(self.posterior(augment(images, config.augment)), shared)
        drawn = self.model.decode(z.chunk(CONCEPTS, 1), z[:, :1] * 0)
        terms = {"error": (drawn - images).square().sum((1, 2, 3)).mean(), "kl": kl}
        total = terms["error"] + self.beta * kl
        self.optimizers["model"].step(total, config.learning_rate * config.rate(progress))
        return terms

    def validate(self, progress: float) -> dict[str, float]:
        return {"score": progress}  # the last checkpoint

    def traversals(self) -> dict[str, Tensor]:
        return {}


class PairedVae(BetaVae):
    """Locatello et al. (2020), told which concepts a pair shares: there it is averaged."""

    def sample(self, posterior: Gaussian, shared: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = (
            torch.cat([average(each[:, [j]], shared[:, j]) for j in range(CONCEPTS)], 1)
            for each in (posterior.mean, posterior.log_variance.exp())
        )
        return super().sample(Gaussian(mean, variance.log()), shared)


class AdaVae(PairedVae):
    """The same, but it guesses that a pair shares the latents in which it differs least."""

    beta = 1

    def sample(self, posterior: Gaussian, shared: Tensor) -> tuple[Tensor, Tensor]:
        (mean, other_mean), (spread, other_spread) = (each.detach().chunk(2) for each in posterior)
        ratio = other_spread - spread
        kl = ratio.exp() + (other_mean - mean).square() / spread.exp() - 1 - ratio
        middle = (kl.amax(1, keepdim=True) + kl.amin(1, keepdim=True)) / 2
        return super().sample(posterior, (kl < middle).float())


class CatVae(BetaVae):
    """Three Gumbel-softmax latents of six values. Shared ones have their logits averaged."""

    width = SLOTS
    _exchange = staticmethod(average)

    def codes(self, images: Tensor) -> list[Tensor]:
        return [each.softmax(1) for each in super().codes(images)]

    def sample(self, posterior: Gaussian, shared: Tensor) -> tuple[Tensor, Tensor]:
        parts = enumerate(posterior.mean.chunk(CONCEPTS, 1))
        logits = torch.stack([self._exchange(each, shared[:, j]) for j, each in parts], 1)
        log_odds = logits.log_softmax(2) + torch.tensor(SLOTS).log()
        kl = (logits.softmax(2) * log_odds).sum((1, 2)).mean()
        return F.gumbel_softmax(logits, GUMBEL_TEMPERATURE).flatten(1), kl


class SwappingCatVae(CatVae):
    _exchange = staticmethod(loss.swap)
