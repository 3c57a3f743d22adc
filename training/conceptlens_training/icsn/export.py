"""iCSN's graphs, and the head on its slots."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from conceptlens.bundle.graphs import Floats, Head
from conceptlens.bundle.manifest import Concept, Slot

from ..cache import Cache, from_pixels
from ..exportable import Exportable, GraphSource
from ..heads import fit_head
from ..run import Run
from .model import Icsn, one_hot
from .stage import trained_model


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


def _head(codes: Floats, targets: Floats, run: Run, slots: list[int]) -> Head:
    centre, membership = codes.mean(0), np.repeat(np.eye(len(slots)), slots, axis=0)
    weights, biases = fit_head(codes, targets, run.record.task)
    mean_weight = (weights * centre) @ membership @ membership.T
    weights = np.where(centre > 0, weights, mean_weight)  # a spare slot contributes nothing
    return Head(weights, biases + weights @ centre, centre, membership)


def exportable_icsn(run: Run, cache: Cache, pixels: Tensor) -> Exportable:
    model, rows = trained_model(run), cache.rows("train")
    encoder, codebooks = _Encoder(model), _Codebooks(model)
    encoded = [encoder(torch.tensor(chunk)) for chunk in cache.chunks(rows)]
    codes = torch.cat([codebooks(encodings)[0] for encodings, _ in encoded]).double().numpy()
    styles = torch.cat([style for _, style in encoded]).double().numpy()
    head = _head(codes, cache.targets[rows], run, model.slots) if run.record.labels else None

    def typical(chosen: NDArray[np.bool_]) -> Floats:
        """The commonest combination of slots: the decoder can't draw a mean of them."""
        combinations, counts = np.unique(codes[chosen], axis=0, return_counts=True)
        return np.concatenate([combinations[counts.argmax()], styles[chosen].mean(0)])

    encodings, style = encoder(pixels)
    code = torch.cat(one_hot(model.winners(from_pixels(pixels)), model.slots), 1)
    shares = np.split(codes.mean(0), np.cumsum(model.slots)[:-1])
    return Exportable(
        graphs={
            "encoder": GraphSource(encoder, {"pixels": pixels}, ["encodings", "style"]),
            "codebooks": GraphSource(codebooks, {"encodings": encodings}, ["code", "similarities"]),
            "decoder": GraphSource(_Decoder(model), {"code": code, "style": style}, ["picture"]),
        },
        state=model.state_dict(prefix="icsn."),
        head=head,
        logits=torch.tensor(head.logits(code.numpy())) if head else None,
        concepts=[
            Concept(
                id=f"c{index}",
                source=name,
                slots=tuple(
                    Slot(share=share, forbidden=not allowed)
                    for share, allowed in zip(
                        shares[index], model.concept(index).allowed, strict=True
                    )
                ),
            )
            for index, name in enumerate(run.record.concepts)
        ],
        typical=typical,
        feature_blocks=[1, 1],
    )
