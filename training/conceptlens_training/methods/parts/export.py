"""The parts model's graphs."""

import numpy as np
import torch
from torch import Tensor, nn

from conceptlens.arrays import Floats
from conceptlens.bundle.concepts import PartConcept
from conceptlens.bundle.graphs import Head
from conceptlens.bundle.manifest import MapGeometry
from conceptlens.progress import Reporter

from ...backbones.backbone import Backbone
from ...core.exportable import Exportable, GraphSource
from ...core.familiarity import appearance_blocks
from ...core.run import Run
from ...data.cache import Cache, from_pixels
from .config import PartsTraining
from .features import cached_features
from .model import Parts, activation_per_share
from .stored import WEIGHT_NAMES
from .training import backbone_weights, out_of_fold, trained_backbone, trained_model

_LEAST_HIGH = 0.05  # so that even a concept that no training image has can be set
_LEAST_SPREAD = 0.01


class _Encoder(nn.Module):
    def __init__(self, backbone: Backbone, model: Parts) -> None:
        super().__init__()
        self.backbone = backbone
        self.projection = model.projection

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        images = from_pixels(pixels)
        maps = self.backbone.maps(images)
        patches = self.projection(self.backbone.on_the_grid(maps))
        return patches, torch.cat(appearance_blocks(images, maps), 1)


class _Codebooks(nn.Module):
    selection: Tensor
    """(prototypes, concepts)"""

    def __init__(self, model: Parts) -> None:
        super().__init__()
        self.codebook = model.codebook
        prototypes = len(model.codebook.retired)
        self.register_buffer("selection", torch.eye(prototypes)[:, model.concepts()])

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """The activations, and each split over the cells in proportion to its presence there."""
        presence = (self.codebook(patches).presence @ self.selection).permute(0, 3, 1, 2)
        share = presence.mean((2, 3))
        per_share = activation_per_share(share)
        cell_count = presence.shape[2] * presence.shape[3]
        return share * per_share, presence * per_share[:, :, None, None] / cell_count


def _concepts(numbers: list[int], codes: Floats) -> list[PartConcept]:
    """`codes` are the training images'."""
    concepts = []
    for number, activations in zip(numbers, codes.T, strict=True):
        present = activations[activations > 0]
        high = np.quantile(present, 0.99) if len(present) else 0
        concepts.append(
            PartConcept(
                id=f"c{number}",
                high=max(float(high), _LEAST_HIGH),
                found_in=len(present) / len(activations),
                mean=float(activations.mean()),
                spread=max(float(activations.std()), _LEAST_SPREAD),
            )
        )
    return concepts


def exportable_parts(
    run: Run[PartsTraining], cache: Cache, pixels: Tensor, reporter: Reporter
) -> Exportable:
    model = trained_model(run)
    backbone = trained_backbone(run, torch.device("cpu"))
    encoder = _Encoder(backbone, model).eval()
    codebooks = _Codebooks(model).eval()
    features = cached_features(run, cache, backbone, reporter)
    batches = features.batches(cache.rows("train"))
    codes = torch.cat([codebooks(model.projection(batch))[0] for batch in batches]).numpy()

    images = from_pixels(pixels)
    patches, _ = encoder(pixels)
    numbers = model.concepts()
    weights = model.head.weights()[:, numbers].numpy()
    return Exportable(
        graphs={
            "encoder": GraphSource(encoder, {"pixels": pixels}, ["patches", "features"]),
            "codebooks": GraphSource(codebooks, {"patches": patches}, ["code", "cells"]),
        },
        weight_names=WEIGHT_NAMES,
        weights=backbone_weights(run, backbone) | WEIGHT_NAMES.dump(model),
        head=Head(weights, model.head.baselines().numpy(), centre=np.zeros(len(numbers))),
        logits=model.head(model.codebook(patches).activations()),
        concepts=_concepts(numbers, codes),
        capabilities=["predict", "intervene", "counterfactual", "locate", "retire"],
        feature_blocks=[each.shape[1] for each in appearance_blocks(images, backbone.maps(images))],
        map=MapGeometry(rows=backbone.grid, columns=backbone.grid),
        out_of_fold=out_of_fold(run, cache, backbone, reporter),
        backbone=backbone.description.name,
    )
