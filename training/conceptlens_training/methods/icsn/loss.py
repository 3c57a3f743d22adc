"""iCSN's loss. A batch holds the pairs' first images, then their second ones.

`shared` has a row for each pair and a column for each concept: 1, 0, or NaN for not known.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_TINY = 1e-7


def swap(code: Tensor, shared: Tensor) -> Tensor:
    """One concept's slot weights, exchanged within the pairs that share it."""
    return torch.where((shared == 1).repeat(2)[:, None], code.roll(len(shared), 0), code)


def reconstruction(pictures: Tensor, images: Tensor) -> Tensor:
    """Eq. 3, as a mean over the pixels."""
    return F.mse_loss(pictures, images)


def _mean_where(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


def together(similarities: Tensor, shared: Tensor) -> Tensor:
    """-log of the chance that a sharing pair agrees on a slot, with rare slots counting more.

    Without that weighting, one slot for every image would do. With the full inverse of a slot's
    use, a value could be spread over two slots for free. The square root rules out both.
    """
    first, second = similarities.chunk(2)
    lift = (first * second / (similarities.mean(0) + 1e-3).sqrt()).sum(1)
    return _mean_where(-(lift + _TINY).log(), shared == 1)


def apart(similarities: Tensor, shared: Tensor) -> Tensor:
    """-log of the chance that a pair that doesn't share the concept gets two different slots."""
    first, second = similarities.chunk(2)
    return _mean_where(-(1 - (first * second).sum(1)).clamp(min=_TINY).log(), shared == 0)


def likeness(encodings: Tensor, shared: Tensor) -> Tensor:
    """Whether the cosine of a pair's encodings tells if it shares the concept.

    Two values in one slot get little gradient through its softmax. This term still parts them.
    """
    first, second = encodings.chunk(2)
    cosine = F.cosine_similarity(first, second)
    each = F.binary_cross_entropy_with_logits(
        10 * (cosine - 0.5), shared.nan_to_num(), reduction="none"
    )
    return _mean_where(each, ~shared.isnan())


def belonging(similarities: Tensor, wanted: Tensor) -> Tensor:
    """-log of the weight on the wanted slots. A row that wants none is left out."""
    return _mean_where(-((similarities * wanted).sum(1) + _TINY).log(), wanted.sum(1) > 0)
