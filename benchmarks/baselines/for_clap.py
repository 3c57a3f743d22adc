"""CLAP's baselines and one ablation, on its networks, augmentation, optimiser and loop.

Each is the model stage with other terms. `outputs` gives its concepts and its logits.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conceptlens_training.core.optimizer import Optimizer
from conceptlens_training.core.run import Run
from conceptlens_training.data.augment import augment
from conceptlens_training.data.cache import Cache, Rows, to_tensor
from conceptlens_training.methods.clap import loss
from conceptlens_training.methods.clap.model import Gaussian
from conceptlens_training.methods.clap.model_stage import ModelStage

Terms = dict[str, Tensor]
BETA = 4  # as in the iCSN paper; the CLAP paper doesn't give its own
SENN_ROBUSTNESS, SENN_SPARSITY = 0.1, 0.01  # shares of the label weight
CCVAE_SAMPLES = 16


class Clap(ModelStage):
    def outputs(self, images: Tensor) -> tuple[Tensor | None, Tensor | None]:
        means = self.model.encode(images)[0].mean
        return means[:, self.model.active.bool()], self.model.classify(means)


class PredictionOnly(Clap):
    """Without the concept-learning branch, and without what we add for the same end."""

    def __init__(self, run: Run, cache: Cache, device: torch.device) -> None:
        super().__init__(run, cache, device)
        model, self._guide._pending = self.model, False
        model.encode_labelled = lambda _, features, __: model.core(features.core.mean((2, 3)))
        # With one component and no label term, the learned prior is a single Gaussian.
        self._combinations, self._shares = self._combinations[:1] * 0, self._shares[:1] ** 0

    def _weights(self, progress: float) -> dict[str, float]:
        return super()._weights(progress) | {"label_kl": 0, "dependence": 0}


class Baseline(Clap):
    """The last checkpoint is kept, for not all of them predict."""

    def __init__(self, run: Run, cache: Cache, device: torch.device) -> None:
        super().__init__(run, cache, device)
        self.extra = self.new_parts(self.model.backbone.core_channels, len(run.record.labels))
        self.networks = nn.ModuleList([self.model, self.extra.to(device)])
        config = self._config
        muon, decay = config.optimizer == "muon", config.weight_decay
        self.optimizers = {"model": Optimizer(self.networks.parameters(), muon, decay, 0.9)}
        self.label_weight = config.clap.label_weight

    def new_parts(self, features: int, labels: int) -> nn.Module:
        return nn.Identity()

    def losses(self, images: Tensor, labels: Tensor, warmth: float) -> Terms:
        """Weighted. `warmth` is the ramp that CLAP has on its KL terms."""
        raise NotImplementedError

    def prediction(self, logits: Tensor, labels: Tensor) -> Tensor:
        smoothing = self._config.clap.label_smoothing
        return self.label_weight * loss.prediction(logits, labels, self._exclusive, smoothing)

    def reconstruction(self, core: Tensor, style: Tensor, images: Tensor) -> Tensor:
        return loss.reconstruction(self.model.decode(core, style), images, self._config.clap)

    def step(self, examples: Rows, progress: float) -> Terms:
        config = self._config
        images = augment(
            to_tensor(self._cache.pixels[self._rows[examples]], self._device), config.augment
        )
        terms = self.losses(images, self._labels[examples], self._weights(progress)["style_kl"])
        self.optimizers["model"].step(
            sum(terms.values()), config.learning_rate * config.rate(progress)
        )
        return terms

    def validate(self, progress: float) -> dict[str, float]:
        return {"score": progress}

    def traversals(self) -> Terms:
        return {}


class BlackBox(Baseline):
    def new_parts(self, features: int, labels: int) -> nn.Module:
        return nn.Linear(features, labels)

    def outputs(self, images: Tensor) -> tuple[None, Tensor]:
        return None, self.extra(self.model.backbone(images).core.mean((2, 3)))

    def losses(self, images: Tensor, labels: Tensor, warmth: float) -> Terms:
        return {"prediction": self.prediction(self.outputs(images)[1], labels)}


class BetaVae(Baseline):
    """Higgins et al. (2017). It sees no label; its accuracy is a linear probe's."""

    def posterior(self, images: Tensor) -> Gaussian:
        core, features = self.model.encode(images)
        parts = zip(core, self.model.style(features.style), strict=True)
        return Gaussian(*(torch.cat(both, 1) for both in parts))

    def outputs(self, images: Tensor) -> tuple[Tensor, None]:
        means = self.posterior(images).mean
        return means, None

    def losses(self, images: Tensor, labels: Tensor, warmth: float) -> Terms:
        posterior = self.posterior(images)
        core, style = posterior.sample().tensor_split([len(self.model.active)], 1)
        return {
            "reconstruction": self.reconstruction(core, style, images),
            "kl": BETA * warmth * loss.style_kl(posterior),
        }


class Ccvae(Baseline):
    """Joy et al. (2021): one latent for each label, which alone predicts it and has its prior."""

    def new_parts(self, features: int, labels: int) -> nn.Module:
        rows = {
            "gain": 1.0,
            "bias": 0.0,
            "mean_if": 1.0,
            "mean_unless": -1.0,
            "spread_if": 0.0,
            "spread_unless": 0.0,
        }
        return nn.ParameterDict({name: torch.full((labels,), x) for name, x in rows.items()})

    def outputs(self, images: Tensor) -> tuple[Tensor, Tensor]:
        means = self.model.encode(images)[0].mean
        return means, means * self.extra.gain + self.extra.bias

    def log_classifier(self, z: Tensor, labels: Tensor) -> Tensor:
        logits = z * self.extra.gain + self.extra.bias
        if self._exclusive:
            return (logits.log_softmax(-1) * labels).sum(-1)
        return F.logsigmoid(logits * (2 * labels - 1)).sum(-1)

    def losses(self, images: Tensor, labels: Tensor, warmth: float) -> Terms:
        own, (core, features) = self.extra, self.model.encode(images)
        style = self.model.style(features.style)
        prior = Gaussian(
            torch.lerp(own.mean_unless, own.mean_if, labels),
            torch.lerp(own.spread_unless, own.spread_if, labels),
        )
        z, style_z = core.sample(), style.sample()
        samples = Gaussian(*(each.expand(CCVAE_SAMPLES, -1, -1) for each in core)).sample()
        log_label = self.log_classifier(samples, labels).logsumexp(0) - math.log(CCVAE_SAMPLES)
        log_given_z = self.log_classifier(z.detach(), labels)
        pairs = zip(self.model.decode(z, style_z).split(1), images.split(1), strict=True)
        misfit = torch.stack([loss.reconstruction(*pair, self._config.clap) for pair in pairs])
        kl = (core.log_density(z) - prior.log_density(z)).sum(1)
        weight = (log_given_z - log_label).exp().detach().clamp(max=10)
        return {
            "bound": (weight * (misfit + warmth * (kl + log_given_z))).mean(),
            "style_kl": warmth * loss.style_kl(style),
            "prediction": -self.label_weight * log_label.mean(),
        }


class Senn(Baseline):
    """Alvarez-Melis and Jaakkola (2018): an autoencoder's concepts, with weights for each image."""

    def new_parts(self, features: int, labels: int) -> nn.Module:
        return nn.Linear(features, labels * len(self.model.active))

    def parts(self, images: Tensor) -> tuple[Tensor, Tensor]:
        core, features = self.model.encode(images)
        relevances = self.extra(features.core.mean((2, 3)))
        return core.mean, relevances.unflatten(1, (-1, core.mean.shape[1]))

    def outputs(self, images: Tensor) -> tuple[Tensor, Tensor]:
        concepts, relevances = self.parts(images)
        return concepts, (relevances * concepts[:, None]).sum(2)

    def losses(self, images: Tensor, labels: Tensor, warmth: float) -> Terms:
        concepts, relevances = self.parts(images.requires_grad_())
        # The logits' gradient less what the concepts explain, along one random mix of labels.
        rest = (relevances * concepts.detach()[:, None]).sum(2)
        mixed = (rest * F.normalize(torch.randn_like(rest), dim=1)).sum()
        (unexplained,) = torch.autograd.grad(mixed, images, create_graph=True)
        no_style = concepts.new_zeros(len(images), self._config.clap.styles)
        return {
            "prediction": self.prediction((relevances * concepts[:, None]).sum(2), labels),
            "reconstruction": self.reconstruction(concepts, no_style, images.detach()),
            "robustness": self.label_weight
            * SENN_ROBUSTNESS
            * warmth
            * unexplained.flatten(1).norm(dim=1).mean(),
            "sparsity": self.label_weight * SENN_SPARSITY * concepts.abs().mean(),
        }
