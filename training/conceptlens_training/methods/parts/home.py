"""What a backbone's layers give for a model's own images, so that `adapt` needs none of those.

An image's *statistics* are the mean and the spread over its area of every channel of every
convolution. A bundle stores their average for each label, and so nothing about a single image.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from conceptlens.bundle.graphs import Familiarity
from conceptlens.bundle.store import Bundle
from conceptlens.concepts import Concepts
from conceptlens.util.arrays import Floats

from ...backbones.backbone import Backbone
from ...core.familiarity import appearance_blocks
from ...data.cache import Cache

_MOST_IMAGES = 320
_RIDGE = 2.0  # images. It draws a rare label's average to that of all images.


def _layer_statistics(backbone: Backbone, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Return the backbone's maps, and for each layer (images, mean and spread, channels)."""
    layers: list[Tensor] = []

    def keep(output: Tensor) -> None:
        if output.shape[2] > 1:
            mean = output.mean((2, 3))
            variance = output.square().mean((2, 3)) - mean.square()
            layers.append(torch.stack([mean, variance.clamp(min=1e-8).sqrt()], 1))

    convolutions = (each for each in backbone.pretrained.modules() if isinstance(each, nn.Conv2d))
    hooks = [
        each.register_forward_hook(lambda _, __, output: keep(output)) for each in convolutions
    ]
    maps = backbone.maps(images)
    for hook in hooks:
        hook.remove()
    for each in maps:
        keep(each)
    return maps, layers


@dataclass(frozen=True)
class Home:
    mean: Tensor
    by_label: Tensor | None
    """(labels, statistics): what having a label adds to the mean, for `targets - prevalence`."""
    prevalence: Tensor
    weights: Tensor
    """They bring the statistics to one scale, on which every layer counts alike."""
    usual_distance: Tensor
    """Of one of the model's own images from what is expected for its labels."""
    code_by_label: Tensor
    """Like `by_label`, for the columns of the code."""

    @classmethod
    @torch.no_grad()
    def measure(cls, backbone: Backbone, cache: Cache, codes: Floats) -> Self:
        """`codes` are those of the training images."""
        rows = cache.rows("train", most=_MOST_IMAGES)
        batches = [_layer_statistics(backbone, each)[1] for each in cache.batches(rows, size=8)]
        layers, weights = [torch.cat(each) for each in zip(*batches, strict=True)], []
        for layer in layers:
            spread = layer[:, 1].mean(0)
            scale = spread + 0.05 * spread.square().mean().sqrt() + 1e-6
            weights.append((1 / scale / (len(scale) * len(layers)) ** 0.5).repeat(2))
        statistics = torch.cat([each.flatten(1) for each in layers], 1)
        targets = torch.tensor(cache.targets[rows])
        mean, prevalence = statistics.mean(0), targets.nanmean(0).nan_to_num()
        centred = (targets - prevalence).nan_to_num()
        gram = centred.T @ centred + _RIDGE * torch.eye(len(prevalence))
        by_label = torch.linalg.solve(gram, centred.T @ (statistics - mean))
        gaps = (statistics - mean - centred @ by_label) * torch.cat(weights)
        own = torch.tensor(codes[np.isin(cache.rows("train"), rows)], dtype=torch.float32)
        of_codes = torch.linalg.solve(gram, centred.T @ (own - own.mean(0)))
        distance = gaps.square().sum(1).median()
        return cls(mean, by_label, prevalence, torch.cat(weights), distance, of_codes)

    def stored(self) -> dict[str, Tensor]:
        return {f"home.{name}": each.contiguous() for name, each in vars(self).items()}

    @classmethod
    def of(cls, bundle: Bundle, stored: Mapping[str, Tensor]) -> Self:
        """A bundle of format 2 has only familiarity's mean of each texture, over all labels."""
        if "home.mean" in stored:
            return cls(**{name: stored[f"home.{name}"] for name in cls.__dataclass_fields__})
        familiarity = Familiarity.of(bundle.files["familiarity.onnx"])
        textures = slice(sum(bundle.manifest.feature_blocks[:2]), None)
        mean = torch.tensor(familiarity.mean[textures])
        spreads = torch.tensor(familiarity.covariance().diagonal()[textures]).float().sqrt()
        labels, width = len(bundle.manifest.labels), Concepts(bundle.manifest.concepts).width
        usual = torch.tensor(0.1)  # about what the layers' statistics have
        weights = (usual / len(mean)).sqrt() / spreads
        return cls(mean, None, torch.zeros(labels), weights, usual, torch.zeros(labels, width))

    def gaps(self, backbone: Backbone, images: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return the backbone's maps, and each image's weighted statistics less their mean."""
        if self.by_label is None:
            maps = backbone.maps(images)
            parts = appearance_blocks(images, maps)[2:]
        else:
            maps, parts = _layer_statistics(backbone, images)
        return maps, (torch.cat([each.flatten(1) for each in parts], 1) - self.mean) * self.weights

    def expected(self, targets: Tensor) -> Tensor:
        """Return the gaps that the model's own images with those labels have, on average."""
        if self.by_label is None:
            return torch.zeros(len(targets), len(self.mean))
        return (targets - self.prevalence).nan_to_num() @ self.by_label * self.weights

    def expected_code(self, targets: Tensor) -> Tensor:
        """Return how the codes of such images differ from the mean code, on average."""
        return (targets - self.prevalence).nan_to_num() @ self.code_by_label
