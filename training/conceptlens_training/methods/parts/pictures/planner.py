"""Decides where a picture changes: from an image's layout and a wanted code, to a new layout.

A *layout* is (images, prototypes, rows, columns): how each cell is shared among the prototypes.
The planner is a few statistics of the training images' layouts. Nothing in it is trained.
"""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..model import SHARE_OFFSET, Parts

_LEAST_STANDING = 0.3  # a cell with less is ground, where nothing is ever put
_TISSUE_STANDING, _MOST_GAIN = 0.6, 4.0
_LEAST_USED = 0.002  # of the cells; nobody knows what a rarer prototype looks like
_AT_THE_RIM = 0.25  # of their mean; if concepts are commoner at the frame, there is no ground
_WELL_INSIDE = 0.75  # of the highest foreground score; with less, a prototype shows some ground too
_TRACE = 0.02  # of a cell; less of a concept isn't worth repainting

# What makes a cell an early choice for a concept, beside being at its usual depth. In nats.
_BESIDE_ITS_OWN = 4.0
_FREED = 3.0
_TAKEN_FROM_ANOTHER = -0.5
_USUAL_PLACE = 0.3


def blurred(maps: Tensor) -> Tensor:
    """Each cell's mean with its eight neighbours. Beyond the image, everything is 0."""
    return F.avg_pool2d(F.pad(maps, (1, 1, 1, 1)), 3, stride=1)


def _weighted(layout: Tensor, weights: Tensor) -> Tensor:
    """(images, 1, rows, columns), from a weight for each prototype."""
    return (layout * weights[:, None, None]).sum(1, keepdim=True)


def _first_cells(order: Tensor, room: Tensor, wanted: Tensor) -> Tensor:
    """How much of each cell to use, from 0 to 1, so that the `room` used sums to `wanted`.

    Cells with a higher `order` go first. So a larger change only ever adds to a smaller one.
    The first two are (images, concepts, rows, columns), and `wanted` is (images, concepts).
    """
    ranks = order.flatten(2).argsort(dim=2, descending=True)
    sizes = room.flatten(2).gather(2, ranks)
    used = (wanted[..., None] - (sizes.cumsum(2) - sizes)) / (sizes + 1e-4)
    return torch.zeros_like(sizes).scatter(2, ranks, used.clamp(0, 1)).reshape(room.shape)


class Planner(nn.Module):
    members: Tensor
    """(concepts, prototypes): 1 for the prototypes of each concept."""
    foreground_score: Tensor
    """For each prototype: 0 if it is ground, and 1 if it is a concept or always beside one."""
    depth: Tensor
    """(2, prototypes): the mean and the spread of how far inside the object each one lies."""
    places: Tensor
    """(concepts, rows, columns): where in the frame each concept is usual, as a logarithm."""
    plainness: Tensor
    """For each prototype, how well it serves to heal with, as a logarithm."""
    same_label_mask: Tensor
    """(concepts, concepts): 1 for those that speak for one label."""
    scatter: Tensor
    """(concepts, rows, columns): fixed, smooth noise, so that a new concept comes in patches."""

    def __init__(self, model: Parts, grid: int, substitute: bool) -> None:
        """With `substitute`, what is removed becomes another concept, and not plain tissue."""
        super().__init__()
        self._substitute = substitute
        self._numbers = model.concepts()
        members = model.codebook.membership.T[self._numbers].cpu()
        concepts, prototypes = members.shape
        self.register_buffer("members", members)
        self.register_buffer("foreground_score", torch.zeros(prototypes))
        self.register_buffer("depth", torch.ones(2, prototypes))
        self.register_buffer("places", torch.zeros(concepts, grid, grid))
        self.register_buffer("plainness", torch.zeros(prototypes))
        links = model.head.weights()[:, self._numbers].cpu()
        self.register_buffer("same_label_mask", (links.T @ links + torch.eye(concepts) > 0).float())
        noise = torch.randn(concepts, grid, grid, generator=torch.Generator().manual_seed(0))
        self.register_buffer("scatter", 3 * blurred(blurred(noise)))

    def fit(self, layouts: Iterable[Tensor], labels: Tensor, retired: Tensor) -> None:
        """From training images, with their 0/1 labels. `retired` is 1 for such prototypes."""
        layout = torch.cat(list(layouts))
        cells = layout.sum((0, 2, 3)) + 1e-6
        is_concept = self.members.sum(0) > 0

        # From each prototype, the chance that a random walk meets a concept before the frame.
        steps = torch.einsum("nprc,nqrc->pq", layout, blurred(layout)) / cells[:, None]
        chance = is_concept.float()
        for _ in range(500):
            chance = torch.where(is_concept, 1, steps @ chance)
        others = cells * ~is_concept
        usual = (chance * others).sum() / (others.sum() + 1e-6)
        foreground_score = ((chance - usual) / (1 - usual + 1e-6)).clamp(0, 1)
        # Where concepts are sparse, even the tissue that bears them seldom meets one.
        gain = (_TISSUE_STANDING / (foreground_score * ~is_concept).max()).clamp(1, _MOST_GAIN)
        self.foreground_score[:] = (gain * foreground_score).clamp(max=1)
        concepts = self._of_concepts(layout).sum(1).mean(0)
        rim = torch.cat([concepts[0], concepts[-1], concepts[:, 0], concepts[:, -1]])
        if rim.mean() > _AT_THE_RIM * concepts.mean():  # the tissue fills the frame
            self.foreground_score[:] = 1
        self.foreground_score *= 1 - retired

        depth = self._depth(layout)
        mean = (layout * depth).sum((0, 2, 3)) / cells
        variance = (layout * depth.square()).sum((0, 2, 3)) / cells - mean.square()
        self.depth[:] = torch.stack([mean, variance.clamp(min=0.01).sqrt()])

        places = blurred(self._of_concepts(layout).mean(0))
        self.places[:] = (places / (places.amax((1, 2), keepdim=True) + 1e-9) + 0.01).log()

        # A plain prototype is common, and says little about the label.
        labels = torch.cat([labels, (labels.sum(1, keepdim=True) == 0).float()], 1)
        by_label = labels.T @ layout.mean((2, 3)) / labels.sum(0).clamp(min=1)[:, None] + 1e-9
        entropy = torch.special.entr(by_label / by_label.sum(0)).sum(0)
        share = cells / cells.sum()
        unfit = (is_concept != self._substitute) | (retired > 0) | (share < _LEAST_USED)
        if not self._substitute:
            unfit |= self.foreground_score < _WELL_INSIDE * (self.foreground_score * ~unfit).max()
        self.plainness[:] = 2 * entropy + 0.5 * share.log() - 1000 * unfit

    def _of_concepts(self, layout: Tensor) -> Tensor:
        return torch.einsum("kp,nprc->nkrc", self.members, layout)

    def _depth(self, layout: Tensor) -> Tensor:
        """0 on the ground, and 1 well inside the object."""
        return blurred(_weighted(layout, ((self.foreground_score - 0.2) / 0.4).clamp(0, 1)))

    def _fits(self, depth: Tensor) -> Tensor:
        """How well each prototype suits each cell's depth: 0 at best, and otherwise negative."""
        mean, spread = self.depth[:, :, None, None]
        return -0.5 * ((depth - mean) / spread).square()

    def forward(self, layout: Tensor, presence: Tensor, code: Tensor, scatter: Tensor) -> Tensor:
        """The layout in which the concepts have the activations of `code`.

        `presence` is the concepts' in the image, and `scatter` is this planner's or one like it.
        """
        cell_count = layout.shape[2] * layout.shape[3]
        wanted = code * (code + 2 * SHARE_OFFSET**0.5) * cell_count
        lacking = wanted - presence.sum((2, 3))
        lacking = lacking * (lacking.abs() > 1e-3)  # or rounding would count as a request
        fits = self._fits(self._depth(layout))
        nearby = blurred(presence)

        # A concept shrinks from its rim. What takes its place suits the depth and the image.
        surplus = (-lacking).clamp(min=0) * 1.01
        leaving = _first_cells(0.1 * scatter - nearby, presence, surplus)
        leaving = leaving * (self._of_concepts(layout) > _TRACE)
        gone = torch.einsum("kp,nkrc->nprc", self.members, leaving) * layout
        freed = gone.sum(1, keepdim=True)
        if self._substitute:
            suits = self._fits(_weighted(gone, self.depth[0]) / (freed + 1e-6))
            welcome = 5 * (lacking > 0).float() - 50 * (lacking < 0).float() @ self.same_label_mask
            welcome = (welcome - 50 * (lacking < 0).float()) @ self.members
        else:
            suits = fits
            welcome = 0.5 * (layout.mean((2, 3)) + 0.02).log()
        healing = 4 * (suits + (self.plainness + welcome)[:, :, None, None])
        planned = layout - gone + freed * healing.softmax(1)

        order = (
            fits[:, self._numbers]
            + _BESIDE_ITS_OWN * nearby
            + _FREED * freed
            + _TAKEN_FROM_ANOTHER * (presence.sum(1, keepdim=True) - presence)
            + _USUAL_PLACE * self.places
            + scatter
        )
        free = (_weighted(layout, self.foreground_score) > _LEAST_STANDING).float()
        prototypes = torch.eye(layout.shape[1], device=layout.device)[:, :, None, None]
        for index, number in enumerate(self._numbers):
            own = slice(index, index + 1)
            room = free * (1 - presence[:, own])
            taken = free * _first_cells(order[:, own], room, lacking[:, own].clamp(min=0))
            planned = planned + taken * (prototypes[number] - planned)
            free = free - taken
        return planned
