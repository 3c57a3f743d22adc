"""The parts model's graphs."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from conceptlens.bundle.folder import PICTURES
from conceptlens.bundle.graphs import Head
from conceptlens.bundle.manifest import Capability, MapGeometry
from conceptlens.bundle.store import Bundle
from conceptlens.concepts.parts import PartConcept
from conceptlens.runtime.model import Model
from conceptlens.util.arrays import Floats
from conceptlens.util.progress import Reporter

from ...core.exportable import Exportable, GraphSource, Pictures
from ...core.run import Run
from ...data.cache import Cache
from .config import PartsTraining
from .encoder import Encoder
from .features import cached_features, features_folder, passed_through
from .home import Home
from .measure import with_visibility
from .model import SHARE_OFFSET, Parts, activation_per_share
from .pictures.exercises import fitted_planner
from .pictures.painter import Painter
from .pictures.repainting import Planning, Repainting
from .pictures.samples import chosen_pictures, made_up
from .pictures.training import trained_painter, trained_sketcher
from .stage import activations_of, range_top
from .training import (
    backbone_weights,
    out_of_fold,
    trained_backbone,
    trained_model,
)

_LEAST_SPREAD = 0.01


class Codebooks(nn.Module):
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


def part_concepts(numbers: list[int], codes: Floats) -> list[PartConcept]:
    """`codes` are the training images'."""
    concepts = []
    for number, activations in zip(numbers, codes.T, strict=True):
        concepts.append(
            PartConcept(
                id=f"c{number}",
                high=range_top(activations),
                found_in=float((activations > 0).mean()),
                mean=float(activations.mean()),
                spread=max(float(activations.std()), _LEAST_SPREAD),
                share_offset=SHARE_OFFSET,
            )
        )
    return concepts


def _pictures(run: Run[PartsTraining], cache: Cache, painter: Painter, model: Model) -> Pictures:
    """A revision has no sketcher, and keeps those of its parent's pictures that are still right."""
    files = []
    if run.record.lineage.mode in ("revise", "pictures"):
        inherited = run.inherited_bundle().files
        files = [content for name, content in inherited.items() if name.startswith(PICTURES)]
    if sketcher := trained_sketcher(run):
        files = list(made_up(model, cache, sketcher, painter, run.config.pictures.candidates))
    return chosen_pictures(model, cache, files, bool(run.config.parts.plain_tissue))


def _kept_model(run: Run[PartsTraining]) -> Bundle | None:
    """The parent, if the run only added pictures. Its settings then include theirs."""
    if run.record.lineage.mode != "pictures":
        return None
    parent = run.inherited_bundle()
    values = parent.manifest.training.values | {"pictures": run.config.stored().values["pictures"]}
    return parent.changed(training=parent.manifest.training.model_copy(update={"values": values}))


def exportable_parts(
    run: Run[PartsTraining], cache: Cache, pixels: Tensor, reporter: Reporter
) -> Exportable:
    model = trained_model(run)
    numbers = model.concepts()
    backbone = trained_backbone(run, torch.device("cpu"))
    features = cached_features(run, cache, backbone, reporter).first_views()
    embedded = passed_through(
        model.projection, features, torch.device("cpu"), features_folder(run.folder)
    )
    codes = activations_of(model, embedded, cache.rows("train"))[:, numbers].numpy()

    kept = _kept_model(run)
    has_sides = run.config.augment.resolved(pixels.shape[3]).flips == "none"
    encoder = Encoder(backbone, model.projection, has_sides=has_sides)
    codebooks = Codebooks(model).eval()
    outputs, blocks = encoder.with_blocks(pixels)
    patches = outputs["patches"]
    graphs = {
        "encoder": encoder.as_a_graph(pixels),
        "codebooks": GraphSource(codebooks, {"patches": patches}, ["code", "cells"]),
    }
    weights = backbone_weights(run, backbone) | model.state_dict()
    weights |= Home.measure(backbone, cache, codes).stored()
    capabilities: list[Capability] = ["predict", "intervene", "counterfactual", "locate", "retire"]
    if painter := trained_painter(run):
        weights |= painter.half().state_dict(prefix="painter.")
        planner = fitted_planner(model, cache, embedded, run.config.pictures.substitute)
        repainting = Repainting(model, planner, painter.float(), size=pixels.shape[1])
        others_code = codebooks(patches)[0].roll(1, 0)
        inputs = {"pixels": pixels, "patches": patches, "code": others_code}
        graphs["painter"] = GraphSource(repainting, inputs, ["change"], small=True)
        plan = {"patches": patches, "code": others_code}
        graphs["planner"] = GraphSource(Planning(model, planner), plan, ["brush"])
        capabilities.append("traverse")

    head_weights = model.head.weights()[:, numbers].numpy()
    return Exportable(
        graphs=graphs,
        weights=weights,
        head=Head(head_weights, model.head.baselines().numpy(), centre=np.zeros(len(numbers))),
        logits=model.head(model.codebook(patches).activations()),
        concepts=part_concepts(numbers, codes),
        capabilities=capabilities,
        feature_blocks=[each.shape[1] for each in blocks],
        map=MapGeometry(rows=backbone.grid, columns=backbone.grid),
        pictures=partial(_pictures, run, cache, painter) if painter else None,
        out_of_fold=None if kept else out_of_fold(run, cache, reporter),
        decides_as=kept,
        backbone=backbone.description.name,
        checked_concepts=partial(with_visibility, cache=cache),
    )
