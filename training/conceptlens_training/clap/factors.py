"""Looks for a few independent factors of which the labels are rules.

Gradient descent gives each label a concept of its own, such as "blue and large", and never leaves
that solution. But the encoder's first layers hold colour and size apart. This is independent
component analysis on those layers, among the directions from which a linear head gets the labels.
The problem is small, so it can be started many times.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_COMPONENTS, _MOST_FACTORS, _STARTS, _STEPS, _BATCH = 64, 6, 24, 400, 256
_UNEXPLAINED = 0.1  # the share of the labels' entropy that factors may leave
_MOST_DEPENDENCE = 0.02  # for each pair of factors
LEAST_IMAGES = 1000


class Factors(NamedTuple):
    """The first axis of each holds the starts."""

    directions: Tensor
    weights: Tensor
    biases: Tensor


class Emphasis(NamedTuple):
    independence: float
    flatness: float
    """Low kurtosis: a factor is spread out, and a conjunction of factors is mostly absent."""
    prominence: float
    """Directions in which the features vary much, which are smooth in the image."""


_SEARCH, _POLISH = Emphasis(3, 0.2, 0), Emphasis(30, 0, 0.5)


def _dependence(values: Tensor) -> Tensor:
    """For each start, the mean squared correlation between waves of each two factors, summed."""
    count = values.shape[2]
    angles = values[..., None] * values.new_tensor([0.8, 1.6, 2.4])
    waves = torch.cat([angles.sin(), angles.cos(), values[..., None]], 3)
    unit = F.normalize(waves - waves.mean(1, keepdim=True), dim=1).flatten(2)
    squares = (unit.mT @ unit).square().view(len(values), count, -1, count, waves.shape[3])
    return squares.mean(4).sum(2).triu(1).sum((1, 2))


class _Problem:
    def __init__(self, features: Tensor, labels: Tensor) -> None:
        basis, spreads, _ = torch.linalg.svd(features - features.mean(0), full_matrices=False)
        kept = min(_COMPONENTS, int((spreads > 1e-4 * spreads[0]).sum()))
        self.white, self._spreads = basis[:, :kept] * len(basis) ** 0.5, spreads[:kept, None]
        self._labels, self._known = labels.nan_to_num(), ~labels.isnan()
        shares = labels.nanmean(0)
        entropies = torch.special.entr(shares) + torch.special.entr(1 - shares)
        self._entropy = entropies @ self._known.float().mean(0)

    def values(self, factors: Factors, rows: Tensor | slice = slice(None)) -> Tensor:
        return self.white[rows] @ F.normalize(factors.directions, dim=1)

    def _label_loss(self, values: Tensor, factors: Factors, rows: Tensor | slice) -> Tensor:
        logits = values @ factors.weights + factors.biases
        targets = self._labels[rows].expand_as(logits)
        each = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        return (each * self._known[rows]).sum(2).mean(1)

    def _cost(self, factors: Factors, emphasis: Emphasis, rows: Tensor | slice) -> Tensor:
        values = self.values(factors, rows)
        gains = F.normalize(factors.directions, dim=1) * self._spreads[0] / self._spreads
        return (
            self._label_loss(values, factors, rows)
            + emphasis.independence * _dependence(values)
            + emphasis.flatness * values.pow(4).mean(1).sum(1)
            + emphasis.prominence * gains.square().sum(1).log().sum(1)
        )

    def starts(self, count: int) -> Factors:
        labels, sizes = self._labels.shape[1], self._spreads / self._spreads.norm()
        directions = torch.randn(_STARTS, len(sizes), count) * sizes
        return Factors(
            directions, torch.zeros(_STARTS, count, labels), torch.zeros(_STARTS, 1, labels)
        )

    @torch.enable_grad()
    def best(self, starts: Factors, emphasis: Emphasis, rate: float, batch: int) -> Factors:
        factors = Factors(*(each.clone().requires_grad_() for each in starts))
        groups = [{"params": factors[:1], "lr": rate}, {"params": factors[1:], "lr": 0.2}]
        adam = torch.optim.Adam(groups, betas=(0.9, 0.95))
        for step in range(_STEPS):
            adam.param_groups[0]["lr"] = rate * (1 - step / _STEPS)
            adam.zero_grad()
            self._cost(factors, emphasis, torch.randint(len(self.white), (batch,))).sum().backward()
            adam.step()
        factors = Factors(*(each.detach() for each in factors))
        winner = self._cost(factors, emphasis, slice(None)).argmin()[None]
        return Factors(*(each[winner] for each in factors))

    def explains(self, factors: Factors) -> bool:
        loss = self._label_loss(self.values(factors), factors, slice(None))
        return bool(loss < _UNEXPLAINED * self._entropy)


@torch.no_grad()
def find_factors(features: Tensor, labels: Tensor, most: int) -> Tensor | None:
    """(images, factors), for the fewest that explain the labels; or None if none do.

    There must be fewer factors than labels, or the labels themselves would do.
    """
    problem = _Problem(features, labels)
    for count in range(1, min(most, _MOST_FACTORS, labels.shape[1] - 1) + 1):
        factors = problem.best(problem.starts(count), _SEARCH, 0.05, _BATCH)
        if problem.explains(factors):
            if _dependence(problem.values(factors)) > _MOST_DEPENDENCE * count * (count - 1) / 2:
                return None
            factors = factors._replace(directions=F.normalize(factors.directions, dim=1))
            return problem.values(problem.best(factors, _POLISH, 0.01, 8 * _BATCH))[0]
    return None
