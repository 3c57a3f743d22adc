"""Looks for a few independent factors of which the labels are rules.

Gradient descent gives each label a concept of its own, such as "blue and large", and never leaves
that solution. But the encoder's first layers hold colour and size apart. This is independent
component analysis on those layers, guided by the labels, in three steps: `_search`, `_grade` and
`_part`. Each problem is small, so it can be started many times: the first axis holds the starts.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_MOST_FACTORS = 6
# With more components, the search can satisfy the labels with mixtures of the factors.
_SEARCH_COMPONENTS, _COMPONENTS, _LOOK_COMPONENTS = 32, 160, 32
_STARTS, _GRADINGS, _STEPS = 24, 8, 400
_UNEXPLAINED = 0.1  # the share of the labels' entropy that factors may leave
_MOST_DEPENDENCE = 0.02  # for each pair of factors
# Weights, beside 1 for the labels.
_INDEPENDENCE, _FLATNESS, _GRADED_INDEPENDENCE, _FIDELITY = 3.0, 0.2, 10.0, 2.0
_ENCODER_ERROR = 0.05  # in standard deviations

Batch = Tensor | slice
_ALL = slice(None)


def _components(features: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The principal components of the standardised features, at unit variance; their spreads."""
    standard = (features - features.mean(0)) / (features.std(0) + 1e-4)
    basis, spreads, _ = torch.linalg.svd(standard, full_matrices=False)
    kept = min(most, int((spreads > 1e-4 * spreads[0]).sum()))
    return basis[:, :kept] * len(basis) ** 0.5, F.normalize(spreads[:kept], dim=0)


class _Problem:
    def __init__(self, features: Tensor, labels: Tensor) -> None:
        self.white, self._spreads = _components(features, _COMPONENTS)
        self._labels, self._known = labels.nan_to_num(), ~labels.isnan()
        self.labels, shares = labels.shape[1], labels.nanmean(0).nan_to_num()
        entropies = torch.special.entr(shares) + torch.special.entr(1 - shares)
        self.entropy = entropies @ self._known.float().mean(0)

    def random_directions(self, starts: int, count: int) -> Tensor:
        """Mostly those in which the features vary much."""
        return torch.randn(starts, len(self._spreads), count) * self._spreads[:, None]

    def values(self, directions: Tensor, rows: Batch = _ALL) -> Tensor:
        """Directions may leave out the later components."""
        return self.white[rows, : directions.shape[1]] @ F.normalize(directions, dim=1)

    def label_loss(self, logits: Tensor, rows: Batch = _ALL) -> Tensor:
        targets = self._labels[rows].expand_as(logits)
        each = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        return (each * self._known[rows]).sum(2).mean(1)

    @torch.enable_grad()
    def minimise(
        self,
        cost: Callable[[Batch, float], Tensor],
        rates: dict[Tensor, float],
        batch: int,
    ) -> int:
        """Moves the tensors in place, and gives the best start. `cost` takes rows and progress."""
        groups = [{"params": [each.requires_grad_()], "lr": rate} for each, rate in rates.items()]
        adam = torch.optim.Adam(groups, betas=(0.9, 0.95))
        first_rate = adam.param_groups[0]["lr"]
        for step in range(_STEPS):
            adam.param_groups[0]["lr"] = first_rate * (1 - step / _STEPS)
            adam.zero_grad()
            cost(torch.randint(len(self.white), (batch,)), step / _STEPS).sum().backward()
            adam.step()
        with torch.no_grad():
            return int(cost(_ALL, 1).argmin())


class _Factors(NamedTuple):
    """With the linear head that gets the labels from them."""

    directions: Tensor
    weights: Tensor
    biases: Tensor

    def copies(self, start: int, count: int) -> "_Factors":
        return _Factors(*(each.detach()[start].repeat(count, 1, 1) for each in self))


def _dependence(values: Tensor) -> Tensor:
    """For each start, the mean squared correlation between waves of each two factors, summed."""
    count = values.shape[2]
    angles = values[..., None] * values.new_tensor([0.8, 1.6, 2.4])
    waves = torch.cat([angles.sin(), angles.cos(), values[..., None]], 3)
    unit = F.normalize(waves - waves.mean(1, keepdim=True), dim=1).flatten(2)
    squares = (unit.mT @ unit).square().view(len(values), count, -1, count, waves.shape[3])
    return squares.mean(4).sum(2).triu(1).sum((1, 2))


def _unevenness(values: Tensor) -> Tensor:
    """The squared distance of each factor from a uniform distribution, summed."""
    even = torch.linspace(-(3**0.5), 3**0.5, values.shape[1])[:, None]
    return (values.sort(1).values - even).square().mean(1).sum(1)


def _misfit(values: Tensor, looks: Tensor, waves: int) -> Tensor:
    """The variance that is left when the looks are fitted as a sum of one curve for each factor."""
    angles = torch.pi * (values[..., None] / 4 + 0.5) * torch.arange(1, waves + 1)
    basis = angles.cos().flatten(2)
    basis, looks = basis - basis.mean(1, keepdim=True), looks - looks.mean(0)
    gram = basis.mT @ basis / len(looks) + 1e-3 * torch.eye(basis.shape[2])
    cross = basis.mT @ looks / len(looks)
    fitted = (cross * torch.linalg.solve(gram, cross)).sum((1, 2))
    return looks.square().sum(1).mean() - fitted


def _search(problem: _Problem, count: int) -> _Factors:
    """Independent directions from which a linear head gets the labels.

    Low kurtosis is asked for: a factor is spread out, and a conjunction of factors mostly absent.
    """
    factors = directions, weights, biases = _Factors(
        problem.random_directions(_STARTS, count)[:, :_SEARCH_COMPONENTS].clone(),
        torch.zeros(_STARTS, count, problem.labels),
        torch.zeros(_STARTS, 1, problem.labels),
    )

    def cost(rows: Batch, _: float) -> Tensor:
        values = problem.values(directions, rows)
        return (
            problem.label_loss(values @ weights + biases, rows)
            + _INDEPENDENCE * _dependence(values)
            + _FLATNESS * values.pow(4).mean(1).sum(1)
        )

    best = problem.minimise(cost, {directions: 0.05, weights: 0.2, biases: 0.2}, 256)
    return factors.copies(best, 1)


def _grade(problem: _Problem, found: _Factors, looks: Tensor) -> _Factors:
    """The labels tell only warm from cool. This spreads a factor out, from red through to blue.

    Each label may have its own threshold on each factor, or a linear head's needs would mix them.
    The curves start smooth, so that values which look alike end as neighbours.
    """
    first, weights, biases = found.copies(0, _GRADINGS)
    directions = problem.random_directions(_GRADINGS, first.shape[2]) / 2
    directions[:, : first.shape[1]] += F.normalize(first, dim=1)
    factors = _Factors(directions, weights, biases)
    thresholds = torch.zeros_like(weights)
    white, spreads = _components(looks, _LOOK_COMPONENTS)
    looks = white * spreads

    def cost(rows: Batch, progress: float) -> Tensor:
        values = problem.values(directions, rows)
        above = (2 * (values[..., None] - thresholds[:, None])).tanh()
        return (
            problem.label_loss((above * weights[:, None]).sum(2) + biases, rows)
            + _GRADED_INDEPENDENCE * _dependence(values)
            + _unevenness(values)
            + _misfit(values, looks[rows], min(round(2 + 6 * progress), 6)).log()
        )

    rates = {directions: 0.02, thresholds: 0.02, weights: 0.2, biases: 0.2}
    return factors.copies(problem.minimise(cost, rates, 512), 1)


def _part(problem: _Problem, graded: _Factors) -> Tensor:
    """Widens the gaps at which labels change, for the model's linear head. No order changes."""
    (directions, weights, biases), places = graded, torch.linspace(-1.5, 1.5, 16)
    values = problem.values(directions)
    steps = (5 * (values[..., None] - places)).tanh()
    log_heights = torch.full(steps.shape[2:], -4.0)

    def parted(rows: Batch) -> Tensor:
        raised = values[:, rows] + (steps[:, rows] * log_heights.exp()).sum(3)
        return (raised - raised.mean(1)) / raised.std(1)

    def cost(rows: Batch, _: float) -> Tensor:
        moved = parted(rows)
        seen = moved + _ENCODER_ERROR * torch.randn_like(moved)
        distance = (moved - values[:, rows]).square().mean(1).sum(1)
        return problem.label_loss(seen @ weights + biases, rows) + _FIDELITY * distance

    problem.minimise(cost, dict.fromkeys((log_heights, weights, biases), 0.2), 1024)
    return parted(_ALL)[0]


@torch.no_grad()
def find_factors(features: Tensor, looks: Tensor, labels: Tensor, most: int) -> Tensor | None:
    """(images, factors), for the fewest that explain the labels; or None if none do.

    Factors are sought in the `features`, and should describe as much of the `looks` as they can.
    There must be fewer factors than labels, or the labels themselves would do.
    """
    problem = _Problem(features, labels)
    for count in range(1, min(most, _MOST_FACTORS, problem.labels - 1) + 1):
        found = _search(problem, count)
        values = problem.values(found.directions)
        unexplained = problem.label_loss(values @ found.weights + found.biases) / problem.entropy
        if unexplained < _UNEXPLAINED:
            if _dependence(values) > _MOST_DEPENDENCE * count * (count - 1) / 2:
                return None
            return _part(problem, _grade(problem, found, looks))
    return None
