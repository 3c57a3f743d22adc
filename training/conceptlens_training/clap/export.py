"""CLAP's graphs."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conceptlens.bundle.graphs import Head
from conceptlens.bundle.manifest import Concept

from ..cache import Cache, from_pixels
from ..exportable import Exportable, GraphSource
from ..run import Run
from .editor import Editor
from .editor_stage import editor_steps, new_editor
from .networks import Features
from .stages import trained_model
from .standard import StandardClap

_ENCODER_OUTPUTS = ("code", "deviation", "style", "style_deviation", "cells", "features")


def _pooled(x: Tensor, cells: int = 1) -> Tensor:
    return F.avg_pool2d(x, x.shape[2] // cells).flatten(1)


def _familiarity_blocks(images: Tensor, features: Features) -> list[Tensor]:
    """Tone and sharpness, coarse layout, and how much of each texture there is."""
    grey = images.mean(1, keepdim=True)
    centred = grey - grey.mean((2, 3), keepdim=True)
    # Again, for the first mean's rounding, which a flat image's low contrast would magnify.
    centred = centred - centred.mean((2, 3), keepdim=True)
    contrast = _pooled(centred.abs()) + 1e-3
    steps = (grey[:, :, 1:] - grey[:, :, :-1], grey[..., 1:] - grey[..., :-1])
    edges = [each.abs().mean((2, 3)) + 1e-4 for each in steps]
    return [
        torch.cat([_pooled(images), *(each.log() for each in (contrast, *edges))], 1),
        _pooled(centred, 8) / contrast,
        *((_pooled(stage).abs() + 0.02).log() for stage in features.stages),
    ]


def _recentring(cells: int) -> Tensor:
    """Strided convolutions centre each cell's view 3/8 of a cell up and left of its place.

    This matrix moves that share of each cell to its neighbour there, and keeps the sum.
    """
    matrix = 5 / 8 * torch.eye(cells) + 3 / 8 * torch.ones(cells - 1).diag(1)
    matrix[0, 0] = 1
    return matrix


class _Encoder(nn.Module):
    def __init__(self, clap: StandardClap) -> None:
        super().__init__()
        self.clap = clap
        # Activations are linear in the mean of the feature map, so they are sums over its cells.
        cells = clap.mean_features[0].numel()
        weights = clap.select @ (clap.model.core.mean.weight / clap.spread[:, None]) / cells
        self.cell_weights = nn.Parameter(weights[:, :, None, None])
        self.cell_means = nn.Parameter(F.conv2d(clap.mean_features[None], self.cell_weights))
        self.recentre = nn.Parameter(_recentring(clap.mean_features.shape[1]))

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        clap, images = self.clap, from_pixels(pixels)
        core, features = clap.model.encode(images)
        style = clap.model.style(features.style)
        cells = F.conv2d(features.core, self.cell_weights) - self.cell_means
        return (
            clap.standardise(core.mean),
            (core.log_variance / 2).exp() / clap.spread @ clap.select.T,
            style.mean,
            (style.log_variance / 2).exp(),
            self.recentre @ cells @ self.recentre.T,
            torch.cat(_familiarity_blocks(images, features), 1),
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


def _concepts(clap: StandardClap, measured: Sequence[str]) -> list[Concept]:
    concepts = []
    for latent, low, high in zip(clap.live, clap.low.tolist(), clap.high.tolist(), strict=True):
        concept = Concept(id=f"c{latent}", low=low, high=high)
        if latent < len(measured):
            mean, spread = clap.model.units[:, latent]
            scale = (float(mean + spread * clap.mean[latent]), float(spread * clap.spread[latent]))
            concept = concept.model_copy(update={"source": measured[latent], "scale": scale})
        concepts.append(concept)
    return concepts


def exportable_clap(run: Run, cache: Cache, pixels: Tensor) -> Exportable:
    """`pixels` are real images, to trace and check the graphs with."""
    clap = trained_model(run, cache, torch.device("cpu"))
    encoder, images = _Encoder(clap).eval(), from_pixels(pixels)
    code, _, style, *_ = encoder(pixels)
    graphs = {
        "encoder": GraphSource(encoder, {"pixels": pixels}, _ENCODER_OUTPUTS),
        "decoder": GraphSource(_Decoder(clap), {"code": code, "style": style}, ["picture"]),
    }
    state = clap.state_dict(prefix="clap.")
    del state["clap.mean_features"]
    if editor_steps(run.record.config):
        editor = _Editor(new_editor(run.record, len(clap.live)))
        trained = run.load("editor", "best")
        editor.load_state_dict({name: trained[name] for name in editor.state_dict()})
        inputs = {"pixels": pixels, "old": code, "new": code.roll(1, 0)}
        graphs["editor"] = GraphSource(editor, inputs, ["change"])
        state |= editor.state_dict()

    count = len(clap.live)
    decoder_inputs = torch.cat([clap.training_codes, clap.training_styles], 1).double().numpy()
    return Exportable(
        graphs=graphs,
        state=state,
        head=Head(
            weights=(clap.model.head.weight * clap.spread @ clap.select.T).numpy(),
            baseline=clap.classify(torch.zeros(1, count))[0].numpy(),
            centre=np.zeros(count),
            membership=np.eye(count),
        ),
        logits=clap.model.classify(clap.model.encode(images)[0].mean),
        concepts=_concepts(clap, run.record.config.clap.measured),
        typical=lambda chosen: decoder_inputs[chosen].mean(0),
        feature_blocks=[b.shape[1] for b in _familiarity_blocks(images, clap.encode(images)[1])],
    )
