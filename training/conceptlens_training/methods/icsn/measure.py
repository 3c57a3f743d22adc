"""Whether iCSN's slots agree with held-out pairs."""

import torch

from conceptlens.bundle.measures import Measures, SlotQuality
from conceptlens.evaluation.encoding import encode_all
from conceptlens.runtime.model import Model

from ...data.cache import Cache
from .pairs import pair_agreement, pairs_of


def measure_icsn(model: Model, cache: Cache, split: str) -> Measures:
    pairs = pairs_of(cache, split)
    if not len(pairs):
        return Measures()
    codes = encode_all(model, cache.chunks(pairs.rows())).codes
    slots = torch.tensor([model.concepts.values(code) for code in codes])
    shared = torch.tensor(pairs.shared)
    right = pair_agreement(slots, shared).tolist()
    known = (~shared.isnan()).sum(0).tolist()
    return Measures(
        slots=tuple(
            SlotQuality(id=id, pairs=count, right=share)
            for id, count, share in zip(model.concepts.ids, known, right, strict=True)
            if count
        )
    )
