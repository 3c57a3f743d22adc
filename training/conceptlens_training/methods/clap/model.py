"""The CLAP model of the paper's Figure 3."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conceptlens.util.arrays import Floats

from ...backbones.backbone import Backbone
from ...backbones.of_run import stored_backbone
from ...core.run import Run, load_weights
from .config import ClapConfig, ClapTraining
from .networks import CompactBackbone, Decoder, Features, PaperBackbone


class Gaussian(NamedTuple):
    """A diagonal Gaussian over the last axis."""

    mean: Tensor
    log_variance: Tensor

    def sample(self) -> Tensor:
        return self.mean + torch.randn_like(self.mean) * (self.log_variance / 2).exp()

    def log_density(self, z: Tensor) -> Tensor:
        """Per latent, not yet summed."""
        distance = (z - self.mean).square() * (-self.log_variance).exp()
        return -(distance + self.log_variance + math.log(2 * math.pi)) / 2


class GaussianHead(nn.Module):
    def __init__(self, inputs: int, latents: int, initial_log_variance: float = -3) -> None:
        super().__init__()
        self.mean = nn.Linear(inputs, latents)
        self.log_variance = nn.Linear(inputs, latents)
        nn.init.zeros_(self.log_variance.weight)
        nn.init.constant_(self.log_variance.bias, initial_log_variance)

    def forward(self, x: Tensor) -> Gaussian:
        return Gaussian(self.mean(x).float(), self.log_variance(x).clamp(-12, 8).float())


class Clap(nn.Module):
    active: Tensor
    """1 for each concept that is still switched on."""
    units: Tensor
    """The measured concepts' means and spreads in the table. Their latents come first."""

    def __init__(
        self,
        config: ClapConfig,
        channels: int,
        size: int,
        labels: int,
        pretrained: Backbone | None = None,
    ) -> None:
        super().__init__()
        paper = config.network == "paper"
        self.backbone = (
            PaperBackbone(channels)
            if paper
            else CompactBackbone(config, channels, size, pretrained)
        )
        self.concept_backbone = PaperBackbone(channels) if paper else None
        features = self.backbone.core_channels
        self.core = GaussianHead(features, config.latents)  # q(z_c | x)
        self.labelled_core = GaussianHead(features + labels, config.latents)  # q(z_c | x, y)
        self.style = GaussianHead(self.backbone.style_channels, config.styles)  # q(z_s | x)
        self.prior = GaussianHead(labels, config.latents, 0)  # p(z_c | y)
        self.decoder = Decoder(config, channels, size)  # p(x | z)
        self.head = nn.Linear(config.latents, labels)  # p(y | z_c)
        self.register_buffer("active", torch.ones(config.latents))
        self.measured = len(config.measured)
        self.register_buffer("units", torch.ones(2, self.measured), persistent=self.measured > 0)

    def set_units(self, values: Floats) -> None:
        if self.measured:
            self.units[:] = torch.tensor(np.stack([np.nanmean(values, 0), np.nanstd(values, 0)]))

    def in_latent_units(self, values: Floats) -> Tensor:
        return (torch.tensor(values, device=self.units.device) - self.units[0]) / self.units[1]

    def with_measurements(self, core: Tensor, values: Tensor) -> Tensor:
        """The measured latents replaced where the values are known, and never with a gradient."""
        own, free = core.tensor_split([self.measured], 1)
        return torch.cat([torch.where(values.isnan(), own.detach(), values), free], 1)

    def free(self) -> Tensor:
        """1 for each concept that is switched on and not measured."""
        return F.pad(self.active[self.measured :], (self.measured, 0))

    def encode(self, images: Tensor) -> tuple[Gaussian, Features]:
        """The prediction branch's core posterior."""
        features = self.backbone(images)
        return self.core(features.core.mean((2, 3))), features

    def encode_labelled(self, images: Tensor, features: Features, labels: Tensor) -> Gaussian:
        """The concept-learning branch's core posterior, for the first images: those with labels."""
        if self.concept_backbone is not None:
            features = self.concept_backbone(images[: len(labels)])
        pooled = features.core[: len(labels)].mean((2, 3))
        posterior: Gaussian = self.labelled_core(torch.cat([pooled, labels], 1))
        return posterior

    def classify(self, core: Tensor) -> Tensor:
        """The labels' logits."""
        return self.head(core * self.active).float()

    def decode(self, core: Tensor, style: Tensor) -> Tensor:
        """Pixel logits."""
        logits: Tensor = self.decoder(core * self.active, style)
        return logits

    def group_norms(self) -> Tensor:
        """For each concept, the norm of its columns in the head and the decoder together."""
        columns = torch.cat([self.head.weight, self.decoder.mix.weight[:, : len(self.active)]])
        return columns.norm(dim=0)


def _pretrained(run: Run[ClapTraining]) -> Backbone | None:
    """Return the run's pretrained network. A parent's weights are loaded with the whole model's."""
    config = run.config.clap
    if not config.backbone:
        return None
    stored = stored_backbone(run, config.backbone, (), config.backbone_size)
    backbone = Backbone.rebuilt(stored, (), config.backbone_size, 0)
    if not run.record.lineage.parent:
        load_weights(backbone, stored, prefix="backbone.")
    return backbone.requires_grad_(config.backbone_rate > 0)


def new_model(run: Run[ClapTraining]) -> Clap:
    shape = run.record.preprocessing.channels, run.record.preprocessing.size
    return Clap(run.config.clap, *shape, len(run.record.labels), _pretrained(run))
