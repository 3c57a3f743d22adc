"""iCSN's graphs, and the head on its slots."""

import numpy as np
import torch
from torch import Tensor, nn

from conceptlens.bundle.graphs import Head
from conceptlens.bundle.manifest import Capability, Task
from conceptlens.concepts import Concepts
from conceptlens.concepts.slots import Slot, SlotConcept
from conceptlens.util.arrays import Flags, Floats

from ...core.exportable import Exportable, GraphSource
from ...core.heads import fit_head
from ...core.run import Run
from ...data.cache import Cache, from_pixels
from .config import IcsnTraining
from .model import Icsn, one_hot, trained_model


class _Part(nn.Module):
    def __init__(self, icsn: Icsn) -> None:
        super().__init__()
        self.icsn = icsn


class _Encoder(_Part):
    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        encodings, style = self.icsn.encode(from_pixels(pixels))
        return torch.stack(encodings, 1), style


class _Codebooks(_Part):
    def forward(self, encodings: Tensor) -> tuple[Tensor, Tensor]:
        similarities = self.icsn.similarities(encodings.unbind(1))
        code = [
            each.argmax(1, keepdim=True) == torch.arange(each.shape[1]) for each in similarities
        ]
        return torch.cat(code, 1).float(), torch.cat(similarities, 1)


class _Decoder(_Part):
    def forward(self, code: Tensor, style: Tensor) -> Tensor:
        picture = self.icsn.decode(code.split(self.icsn.slots, 1), style)
        return picture.clamp(0, 1).permute(0, 2, 3, 1)


def _taught(run: Run[IcsnTraining], cache: Cache) -> set[tuple[int, int]]:
    """The concept's position and the slot, for each that this or an earlier feedback taught."""
    places = {(int(concept), int(slot)) for _, concept, slot in cache.arrays.get("taught", ())}
    if run.has_inherited_bundle():
        for index, concept in enumerate(run.inherited_bundle().manifest.concepts):
            assert isinstance(concept, SlotConcept)
            places |= {(index, number) for number, slot in enumerate(concept.slots) if slot.taught}
    return places


def _concepts(
    model: Icsn, run: Run[IcsnTraining], cache: Cache, codes: Floats
) -> list[SlotConcept]:
    """`codes` are the training images'."""
    ends = np.cumsum(model.slots)[:-1]
    shares = np.split(codes.mean(0), ends)
    has_label = np.isfinite(cache.targets[cache.rows("train")]).any(1)
    labelled = np.split(codes[has_label].any(0), ends)
    taught = _taught(run, cache)
    concepts = []
    for index, name in enumerate(run.record.concepts):
        slots = []
        for number, may_win in enumerate(model.codebook(index).allowed.bool().tolist()):
            is_taught = may_win and (index, number) in taught
            slots.append(
                Slot(
                    share=shares[index][number],
                    forbidden=not may_win,
                    taught=is_taught,
                    unlearned=is_taught and bool(run.record.labels) and not labelled[index][number],
                )
            )
        concepts.append(SlotConcept(id=f"c{index}", source=name, slots=tuple(slots)))
    return concepts


def _head(codes: Floats, targets: Floats, task: Task, membership: Floats) -> Head:
    centre = codes.mean(0)
    weights, biases = fit_head(codes, targets, task)
    mean_weight = (weights * centre) @ membership @ membership.T
    weights = np.where(centre > 0, weights, mean_weight)  # a spare slot contributes nothing
    return Head(weights, biases + weights @ centre, centre)


def exportable_icsn(run: Run[IcsnTraining], cache: Cache, pixels: Tensor) -> Exportable:
    model = trained_model(run)
    encoder = _Encoder(model)
    codebooks = _Codebooks(model)
    rows = cache.rows("train")
    encoded = [encoder(torch.tensor(chunk)) for chunk in cache.chunks(rows)]
    codes = torch.cat([codebooks(encodings)[0] for encodings, _ in encoded]).double().numpy()
    styles = torch.cat([style for _, style in encoded]).double().numpy()
    concepts = _concepts(model, run, cache, codes)

    def typical(chosen: Flags) -> Floats:
        """The commonest combination of slots: the decoder can't draw a mean of them."""
        combinations, counts = np.unique(codes[chosen], axis=0, return_counts=True)
        return np.concatenate([combinations[counts.argmax()], styles[chosen].mean(0)])

    head = None
    capabilities: list[Capability] = ["predict", "traverse", "intervene", "sample"]
    if run.record.labels:
        head = _head(codes, cache.targets[rows], run.record.task, Concepts(concepts).membership())
        capabilities.append("counterfactual")
    encodings, style = encoder(pixels)
    code = torch.cat(one_hot(model.winners(from_pixels(pixels)), model.slots), 1)
    return Exportable(
        graphs={
            "encoder": GraphSource(encoder, {"pixels": pixels}, ["encodings", "style"]),
            "codebooks": GraphSource(codebooks, {"encodings": encodings}, ["code", "similarities"]),
            "decoder": GraphSource(_Decoder(model), {"code": code, "style": style}, ["picture"]),
        },
        weights=model.state_dict(prefix="icsn."),
        head=head,
        logits=torch.tensor(head.logits(code.numpy())) if head else None,
        concepts=concepts,
        capabilities=[*capabilities, "slots"],
        feature_blocks=[1, 1],
        typical=typical,
    )
