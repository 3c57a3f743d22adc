"""What the painter practises on: real images, each with a change that a user might ask for."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ....data.cache import Cache, Rows
from ..features import Views
from ..model import Match, Parts
from .layers import random_turn, turned
from .painter import changed_cells
from .planner import Planner, blurred

_MOST_TO_FIT = 2000  # images


@dataclass(frozen=True)
class Exercises:
    images: Tensor
    old: Tensor
    new: Tensor
    """Layouts."""


def layout_of(match: Match) -> Tensor:
    return match.assignment.permute(0, 3, 1, 2)


def presence_of(match: Match, numbers: list[int]) -> Tensor:
    """(images, concepts, rows, columns)"""
    return match.presence[..., numbers].permute(0, 3, 1, 2)


@torch.no_grad()
def fitted_planner(model: Parts, cache: Cache, patches: Views, substitute: bool) -> Planner:
    device = model.head.links.device
    rows = cache.labelled("train", most=_MOST_TO_FIT)
    layouts = (layout_of(model.codebook(each.to(device))).cpu() for each in patches.batches(rows))
    planner = Planner(model, patches.array.shape[1], substitute)
    retired = (model.codebook.membership @ model.codebook.retired).cpu()
    planner.fit(layouts, torch.tensor(cache.targets[rows]).nan_to_num(), retired)
    return planner.to(device)


def _wish(code: Tensor, highs: Tensor, weights: Tensor) -> Tensor:
    """For one image's code, another: a concept less, a concept more, or another label's."""
    wished = code.clone()
    kind, extent = torch.rand(2).tolist()
    if kind < 0.4 and code.any():
        wished[torch.multinomial(code, 1)] *= max(0, 2 * extent - 1.4)
    elif kind < 0.7:
        index = torch.randint(len(code), ())
        wished[index] += (0.3 + 0.7 * extent) * (highs[index] - code[index]).clamp(min=0.05)
    else:
        wished *= max(0, 2 * extent - 1)
        of_a_label = weights[torch.randint(len(weights), ())] > 0
        wished = torch.where(of_a_label, highs * torch.rand_like(highs).sqrt(), wished)
    return wished


def _window(weights: Tensor, cells: int) -> tuple[int, int]:
    """The first row and column of a square around a cell, which is drawn by those weights."""
    grid = len(weights)
    centre = divmod(int(torch.multinomial(weights.flatten() + 1e-6, 1)), grid)
    row, column = (min(max(each - cells // 2, 0), grid - cells) for each in centre)
    return row, column


@dataclass(frozen=True)
class ExerciseBook:
    model: Parts
    planner: Planner
    cache: Cache
    patches: Views
    highs: Tensor
    """The top of each concept's range."""
    flips: str

    @torch.no_grad()
    def exercises(self, rows: Rows, cells: int, sketched: int) -> Exercises:
        """Squares of that many cells a side. The first `sketched` are to stay as they are."""
        device = self.highs.device
        numbers = self.model.concepts()
        match = self.model.codebook(self.patches.of(rows).to(device))
        weights = self.model.head.weights()[:, numbers]
        wishes = [_wish(code, self.highs, weights) for code in match.activations()[:, numbers]]
        old, presence = layout_of(match), presence_of(match, numbers)
        scatter = 3 * blurred(blurred(torch.randn_like(presence)))
        new = self.planner(old, presence, torch.stack(wishes), scatter)
        new[:sketched] = old[:sketched]

        images = self.cache.images(rows, device)
        side = images.shape[2] // old.shape[2]
        squares = []
        for image, before, after, changed in zip(
            images, old, new, changed_cells(old, new), strict=True
        ):
            row, column = _window(changed[0], cells)
            turn = random_turn(self.flips)
            image = image.narrow(1, row * side, cells * side).narrow(2, column * side, cells * side)
            before, after = (
                layout.narrow(1, row, cells).narrow(2, column, cells) for layout in (before, after)
            )
            squares.append([turned(each, turn) for each in (image, before, after)])
        return Exercises(*(torch.stack(each) for each in zip(*squares, strict=True)))
