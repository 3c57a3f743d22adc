"""CLAP's graphs."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conceptlens.bundle.graphs import Head
from conceptlens.bundle.manifest import Capability, MapGeometry
from conceptlens.concepts.continuous import ContinuousConcept

from ...core.exportable import Exportable, GraphSource
from ...core.familiarity import appearance_blocks, left_less_right
from ...core.run import Run, load_weights
from ...data.cache import Cache, from_pixels
from .config import ClapTraining
from .editor import Editor
from .editor_stage import new_editor
from .standard import StandardClap, trained_model

_ENCODER_OUTPUTS = ("code", "deviation", "style", "style_deviation", "cells", "features")


class _Encoder(nn.Module):
    def __init__(self, clap: StandardClap, has_sides: bool) -> None:
        """With `has_sides`, a mirrored image is another one, and familiarity should notice."""
        super().__init__()
        self.clap, self._has_sides = clap, has_sides
        # Activations are linear in the mean of the feature map, so they are sums over its cells.
        cells = clap.mean_features[0].numel()
        weights = clap.select @ (clap.model.core.mean.weight / clap.spread[:, None]) / cells
        self.cell_weights = nn.Parameter(weights[:, :, None, None])
        self.cell_means = nn.Parameter(F.conv2d(clap.mean_features[None], self.cell_weights))

    def blocks(self, images: Tensor, stages: Sequence[Tensor]) -> list[Tensor]:
        """Return the blocks of the features by which familiarity is judged."""
        blocks = appearance_blocks(images, stages)
        if self._has_sides:
            blocks.append(left_less_right(stages[-1].permute(0, 2, 3, 1)))
        return blocks

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        clap = self.clap
        images = from_pixels(pixels)
        core, features = clap.model.encode(images)
        style = clap.model.style(features.style)
        cells = F.conv2d(features.core, self.cell_weights) - self.cell_means
        return (
            clap.standardise(core.mean),
            (core.log_variance / 2).exp() / clap.spread @ clap.select.T,
            style.mean,
            (style.log_variance / 2).exp(),
            cells,
            torch.cat(self.blocks(images, features.stages), 1),
        )


class _Decoder(nn.Module):
    def __init__(self, clap: StandardClap) -> None:
        super().__init__()
        self.clap = clap

    def forward(self, code: Tensor, style: Tensor) -> Tensor:
        return self.clap.model.decode(self.clap.latents(code), style).sigmoid().permute(0, 2, 3, 1)


class _Editor(nn.Module):
    def __init__(self, editor: Editor) -> None:
        super().__init__()
        self.editor = editor

    def forward(self, pixels: Tensor, old: Tensor, new: Tensor) -> Tensor:
        change: Tensor = self.editor(from_pixels(pixels), old, new)
        return change.permute(0, 2, 3, 1)


def _concepts(clap: StandardClap, measured: Sequence[str]) -> list[ContinuousConcept]:
    concepts = []
    for latent, low, high in zip(clap.live, clap.low.tolist(), clap.high.tolist(), strict=True):
        concept = ContinuousConcept(id=f"c{latent}", low=low, high=high)
        if latent < len(measured):
            mean, spread = clap.model.units[:, latent]
            scale = (float(mean + spread * clap.mean[latent]), float(spread * clap.spread[latent]))
            concept = concept.model_copy(update={"source": measured[latent], "scale": scale})
        concepts.append(concept)
    return concepts


def _map_geometry(clap: StandardClap) -> MapGeometry | None:
    """The paper's network pools nothing, so it has a single cell, and no map."""
    _, rows, columns = clap.mean_features.shape
    if rows == 1:
        return None
    return MapGeometry(rows=rows, columns=columns, shift=clap.model.backbone.cell_shift)


def _head(clap: StandardClap) -> Head:
    count = len(clap.live)
    return Head(
        weights=(clap.model.head.weight * clap.spread @ clap.select.T).numpy(),
        baseline=clap.classify(torch.zeros(1, count))[0].numpy(),
        centre=np.zeros(count),
    )


def exportable_clap(run: Run[ClapTraining], cache: Cache, pixels: Tensor) -> Exportable:
    clap = trained_model(run, cache, torch.device("cpu"))
    is_grey = run.record.preprocessing.channels == 1
    encoder = _Encoder(clap, has_sides=is_grey and run.config.augment.flips == "none").eval()
    code, _, style, *_ = encoder(pixels)
    graphs = {
        "encoder": GraphSource(encoder, {"pixels": pixels}, _ENCODER_OUTPUTS),
        "decoder": GraphSource(_Decoder(clap), {"code": code, "style": style}, ["picture"]),
    }
    weights = clap.state_dict(prefix="clap.")
    del weights["clap.mean_features"]  # a further training works it out anew
    if pretrained := clap.model.backbone.pretrained:
        weights |= pretrained.stored_description()
    if run.config.editor_steps:
        editor = _Editor(new_editor(run, len(clap.live)))
        load_weights(editor, run.load("editor", "best"))
        inputs = {"pixels": pixels, "old": code, "new": code.roll(1, 0)}
        graphs["editor"] = GraphSource(editor, inputs, ["change"])
        weights |= editor.state_dict()

    geometry = _map_geometry(clap)
    capabilities: list[Capability] = ["predict", "traverse", "intervene", "sample"]
    capabilities.append("counterfactual")
    if geometry:
        capabilities.append("locate")
    images = from_pixels(pixels)
    core, features = clap.model.encode(images)
    decoder_inputs = torch.cat([clap.training_codes, clap.training_styles], 1).double().numpy()
    return Exportable(
        graphs=graphs,
        weights=weights,
        head=_head(clap),
        logits=clap.model.classify(core.mean),
        concepts=_concepts(clap, run.config.clap.measured),
        capabilities=[*capabilities, "retire"],
        feature_blocks=[block.shape[1] for block in encoder.blocks(images, features.stages)],
        map=geometry,
        backbone=pretrained.description.name if pretrained else None,
        typical=lambda chosen: decoder_inputs[chosen].mean(0),
    )
