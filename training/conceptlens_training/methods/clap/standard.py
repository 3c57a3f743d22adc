"""A trained CLAP seen as its users see it: only the live concepts, in standard deviations."""

import torch
from torch import Tensor, nn

from ...core.run import Run, load_weights
from ...data.cache import Cache
from .config import ClapTraining
from .model import Clap, new_model
from .networks import Features


def sweeps(code: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """(concepts, 5, concepts): the code with each concept in turn going from low to high."""
    values = torch.lerp(low, high, torch.linspace(0, 1, 5, device=code.device)[:, None])
    return torch.lerp(code, values, torch.eye(len(code), device=code.device)[:, None])


class StandardClap(nn.Module):
    select: Tensor
    """(live concepts, core latents)"""
    mean: Tensor
    spread: Tensor
    mean_features: Tensor
    """The mean of the core feature map over the training images."""

    def __init__(self, model: Clap, cache: Cache) -> None:
        super().__init__()
        self.model = model.eval().requires_grad_(False)
        rows = cache.rows("train")
        device = model.active.device
        latents, styles = [], []
        total = torch.zeros((), dtype=torch.float64, device=device)
        for images in cache.batches(rows, device):
            posterior, features = model.encode(images)
            latents.append(posterior.mean)
            styles.append(model.style(features.style).mean)
            total = total + features.core.sum(0)
        core = torch.cat(latents)
        self.live: list[int] = model.active.nonzero()[:, 0].tolist()
        self.register_buffer("select", torch.eye(core.shape[1], device=device)[self.live])
        self.register_buffer("mean", core.mean(0))
        self.register_buffer("spread", core.std(0, correction=0).clamp(min=1e-6))
        self.register_buffer("mean_features", (total / len(rows)).float())
        self.training_codes = self.standardise(core)
        self.training_styles = torch.cat(styles)
        self.low = self.training_codes.quantile(0.01, dim=0)
        self.high = self.training_codes.quantile(0.99, dim=0)

    def standardise(self, latents: Tensor) -> Tensor:
        """From all core latents to the live concepts' activations."""
        return ((latents - self.mean) / self.spread @ self.select.T).float()

    def latents(self, code: Tensor) -> Tensor:
        """Undoes `standardise`. A concept that is switched off gets its mean."""
        return code @ self.select * self.spread + self.mean

    def encode(self, images: Tensor) -> tuple[Tensor, Features]:
        posterior, features = self.model.encode(images)
        return self.standardise(posterior.mean), features

    def classify(self, code: Tensor) -> Tensor:
        return self.model.classify(self.latents(code))


def trained_model(run: Run[ClapTraining], cache: Cache, device: torch.device) -> StandardClap:
    model = new_model(run).to(device)
    load_weights(model, run.load("model", "best"))
    model.to(memory_format=torch.channels_last)
    return StandardClap(model, cache)
