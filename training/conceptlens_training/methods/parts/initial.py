"""Where a training starts: a projection fitted to the patches, and prototypes from k-means."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...data.cache import Rows
from .config import PartsConfig
from .features import Views
from .model import Parts, Projection

_SAMPLE_IMAGES = 256
_CLUSTERED_PATCHES = 20_000
_ITERATIONS = 10
_VIEW_NOISE = 15.0  # how strongly directions that change between views are damped


def _fit_projection(
    projection: Projection, first: Tensor, second: Tensor, channels: Sequence[int], power: float
) -> None:
    """`first` and `second` are the same patches in two views: (patches, channels).

    Each layer gets the same say. Directions that differ between the views are damped, which joins
    an edge with the same edge turned. The principal components of the rest are partly whitened.
    """
    centre = first.mean(0)
    layers = (first - centre).split(list(channels), dim=1)
    scale = torch.cat(
        [each.square().sum(1).mean().rsqrt().expand(each.shape[1]) for each in layers]
    )
    scale = scale.nan_to_num(posinf=1)
    patches = (first - centre) * scale
    differences = (first - second) * scale
    covariance = (patches.T @ patches / len(patches)).double()
    noise = (differences.T @ differences / (2 * len(patches))).double()

    ridge = torch.eye(len(centre)) * (covariance.trace() / len(centre) + 1e-9)
    variances, directions = torch.linalg.eigh(_VIEW_NOISE * noise + ridge)
    damping = directions * variances.rsqrt()
    variances, directions = torch.linalg.eigh(damping.T @ covariance @ damping)
    kept = projection.matrix.shape[1]
    whitening = variances[-kept:].clamp(min=1e-6 * float(variances[-1]) + 1e-12) ** (-power / 2)
    projection.centre[:] = centre
    projection.matrix[:] = scale[:, None] * (damping @ directions[:, -kept:] * whitening).float()


def k_means(patches: Tensor, count: int) -> Tensor:
    """On the sphere: `count` unit vectors, each the mean direction of its nearest patches."""
    centres = patches[torch.randint(len(patches), (count,))]
    centres = F.normalize(centres + 0.01 * torch.randn_like(centres), dim=1)  # no two the same
    for _ in range(_ITERATIONS):
        nearest = (patches @ centres.T).argmax(1)
        centres = F.normalize((1e-3 * centres).index_add(0, nearest, patches), dim=1)
    return centres


def _information(patches: Tensor, labels: Tensor, count: int) -> Tensor:
    """For each patch, from 0 to 1: how much its kind of patch says about the labels."""
    nearest = (patches @ k_means(patches, count).T).argmax(1)
    members = F.one_hot(nearest, count).float()
    prevalence = labels.mean(0).clamp(1e-3, 1 - 1e-3)
    # Drawn towards the prevalence, so that a rare kind doesn't seem to say much by chance.
    rates = (members.T @ labels + 20 * prevalence) / (members.sum(0)[:, None] + 20)
    gain = torch.xlogy(rates, rates / prevalence)
    gain += torch.xlogy(1 - rates, (1 - rates) / (1 - prevalence))
    information = gain.sum(1)
    return (information / information.max().clamp(min=1e-9))[nearest]


@torch.no_grad()
def initial_model(
    features: Views,
    channels: Sequence[int],
    rows: Rows,
    targets: Tensor,
    ignored: Tensor,
    plain: Tensor | None,
    config: PartsConfig,
) -> Parts:
    """`rows` are the labelled images to learn from. The rest have a row for each cached image:

    `targets` holds the labels, `ignored` the cells that shouldn't decide them, and `plain` how
    little each cell stands out.
    """
    embedding = min(config.embedding, sum(channels))
    model = Parts(sum(channels), embedding, config.prototypes, targets.shape[1])
    sample = np.sort(rows[torch.randperm(len(rows))[:_SAMPLE_IMAGES].numpy()])
    first = features.of(sample)
    second = features.of(sample, view=min(1, config.views - 1))
    wanted = ~ignored[sample]
    if not wanted.any():
        wanted = ~wanted
    _fit_projection(model.projection, first[wanted], second[wanted], channels, config.whitening)

    # Plain k-means would spend most prototypes on what covers most of the images.
    patches = model.projection(first).flatten(0, 2)
    labels = targets[sample].nan_to_num().repeat_interleave(wanted[0].numel(), dim=0)
    chances = _information(patches, labels, config.prototypes) * wanted.flatten() + 0.02
    if plain is not None:
        chances = chances * (1.1 - plain[sample].flatten().clamp(max=1)).square()
    drawn = torch.multinomial(chances, _CLUSTERED_PATCHES, replacement=True)
    model.codebook.prototypes[:] = k_means(patches[drawn], config.prototypes)
    return model
