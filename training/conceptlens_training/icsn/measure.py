"""Whether iCSN's slots agree with held-out pairs."""

import torch

from conceptlens.bundle.measures import Measures, SlotQuality
from conceptlens.evaluation.encoding import encode_all
from conceptlens.explain.predictor import Predictor

from ..cache import Cache
from .stage import pair_agreement


def measure_icsn(predictor: Predictor, cache: Cache, split: str) -> Measures:
    pairs = cache.pairs_of(split)
    if not len(pairs):
        return Measures()
    codes = encode_all(predictor, cache.chunks(cache.paired(pairs)))["code"]
    slots = torch.tensor([predictor.space.values(code) for code in codes])
    shared = torch.tensor(cache.shared[pairs])
    right, known = pair_agreement(slots, shared).tolist(), (~shared.isnan()).sum(0).tolist()
    return Measures(
        slots=tuple(
            SlotQuality(id=id, pairs=count, right=share)
            for id, count, share in zip(predictor.space.ids, known, right, strict=True)
            if count
        )
    )
