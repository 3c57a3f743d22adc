"""The terms of CLAP's loss: Eq. 3 of the paper, with the penalty of its section 3.3.

Each is in nats per image. Labels are 0/1 vectors in which NaN means unknown.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.layers import BASE_SIZE
from .config import ClapConfig
from .model import Gaussian

_SURE = 0.8


def reconstruction(logits: Tensor, images: Tensor, config: ClapConfig) -> Tensor:
    """-log p(x | z), scaled to 64 px so that the other weights hold at every image size."""
    if config.likelihood == "bernoulli":
        per_value = F.binary_cross_entropy_with_logits(logits, images)
    else:
        per_value = F.mse_loss(logits.sigmoid(), images) / (2 * config.pixel_sigma**2)
    return per_value * images.shape[1] * BASE_SIZE**2


def prediction(logits: Tensor, labels: Tensor, exclusive: bool, smoothing: float = 0) -> Tensor:
    """-log p(y | z_c), over the labels that are known. Labels may be probabilities."""
    if exclusive:
        return F.cross_entropy(logits, labels, label_smoothing=smoothing)
    each = F.binary_cross_entropy_with_logits(logits, labels.nan_to_num(), reduction="none")
    return (each * ~labels.isnan()).sum(1).mean()


def consistency(logits: Tensor, guessed: Tensor, exclusive: bool, smoothing: float) -> Tensor:
    """For unlabelled images: a varied image should get what the model guesses for the plain one.

    Of exclusive classes, only sure guesses count, and they count as labels (Sohn et al., 2020).
    Other labels keep their probabilities, or a rare one would be guessed away.
    """
    if not exclusive:
        return prediction(logits, guessed.sigmoid(), exclusive)
    sure, guess = guessed.softmax(1).max(1)
    each = F.cross_entropy(logits, guess, label_smoothing=smoothing, reduction="none")
    return (each * (sure > _SURE)).mean()


def measurement(posterior: Gaussian, values: Tensor) -> Tensor:
    """The squared error of the first latents, over the values that are known.

    A small second term fits each deviation to its error, without moving the mean.
    """
    mean, log_variance = (each[:, : values.shape[1]] for each in posterior)
    error = (mean - values.nan_to_num()).square()
    spread = (log_variance.mul(0.5).exp() - error.detach().sqrt()).square()
    known = ~values.isnan()
    return (((error + 0.1 * spread) * known).sum(0) / known.sum(0).clamp(min=1)).sum()


def gaussian_kl(posterior: Gaussian, prior: Gaussian) -> Tensor:
    """KL(posterior || prior) per latent, averaged over the batch."""
    log_ratio = posterior.log_variance - prior.log_variance
    distance = (posterior.mean - prior.mean).square() * (-prior.log_variance).exp()
    return (log_ratio.exp() + distance - 1 - log_ratio).mean(0) / 2


def style_kl(posterior: Gaussian) -> Tensor:
    """KL(q(z_s | x) || N(0, I))."""
    zero = torch.zeros_like(posterior.mean)
    return gaussian_kl(posterior, Gaussian(zero, zero)).sum()


def mixture_kl(
    posterior: Gaussian, z: Tensor, components: Gaussian, shares: Tensor, active: Tensor
) -> Tensor:
    """KL(q(z_c | x) || sum_y P(y) p(z_c | y)) from the sample z, for it has no closed form."""
    log_components = components.log_density(z[:, None]) @ active  # (images, components)
    log_prior = torch.logsumexp(log_components + shares.log(), dim=1)
    return (posterior.log_density(z) @ active - log_prior).mean()


def group_sparsity(norms: Tensor, power: float, counted: Tensor) -> Tensor:
    """rho(f, psi), given each concept's group norm."""
    return (norms + 1e-6).pow(power) @ counted


def dependence(core: Tensor, labels: Tensor) -> Tensor:
    """Squared correlations between concepts, once the labels' effect is regressed out.

    The paper assumes concepts that are independent given the label (its Eq. 1); this asks for it.
    """
    design = torch.cat([labels, torch.ones_like(labels[:, :1])], 1)
    ridge = 1e-3 * torch.eye(design.shape[1], device=design.device)
    residual = core - design @ torch.linalg.solve(design.T @ design + ridge, design.T @ core)
    unit = F.normalize(residual, dim=0, eps=1e-3)
    return (unit.T @ unit).triu(1).square().sum()
