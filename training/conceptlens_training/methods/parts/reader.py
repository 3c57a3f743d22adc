"""The networks that read supervised concepts from a backbone's features.

Features are averaged over a few regions, and each concept is a linear function of those averages.
Without masks, the regions are kinds of patch, such as nucleus and cytoplasm. With masks, a finder
outlines the object, and the regions are parts of a second, closer look at it.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conceptlens.concepts import Concepts
from conceptlens.concepts.supervised import NumericConcept

from ...backbones.backbone import Backbone
from ...data.labs import resampled

REGION_SHARPNESS = 20.0
_FINDER_WIDTH = 48
_LOOK_CELLS = 8  # along the side of the second look
_LOOK_SPREADS = 3.2  # its half side, in standard deviations of the object's area; 2 is its radius
_LEAST_LOOK = 0.12  # its half side, where the image's is 1


def _places(count: int, like: Tensor) -> Tensor:
    """Return the centres of that many cells, from -1 to 1."""
    return (torch.arange(count, device=like.device) * 2 + 1) / count - 1


def _normalised(maps: Tensor) -> Tensor:
    return maps / (maps.sum((2, 3), keepdim=True) + 1e-3)


class KindsOfPatch(nn.Module):
    def __init__(self, channels: int, regions: int, kinds: int) -> None:
        """The first `regions` of the kinds are read. The others take up the background."""
        super().__init__()
        self.norm = nn.BatchNorm2d(channels, affine=False)
        self.prototypes = nn.Parameter(torch.zeros(kinds, channels))
        self.regions = regions
        self.width = regions * (channels + 1)

    def memberships(self, features: Tensor) -> Tensor:
        """From (images, channels, rows, columns) to (images, kinds, rows, columns)."""
        directions = F.normalize(self.prototypes, dim=1)[:, :, None, None]
        cosines = F.conv2d(F.normalize(self.norm(features), dim=1), directions)
        return (REGION_SHARPNESS * cosines).softmax(1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return each region's mean features and size, and the regions as maps that sum to 1."""
        regions = self.memberships(features)[:, : self.regions]
        sizes = regions.sum((2, 3))[:, :, None]
        # A region that is hardly there gets the image's mean, and no single cell's features.
        weights = _normalised(regions + 0.3 / regions[0, 0].numel())
        means = weights.flatten(2) @ features.flatten(2).transpose(1, 2)
        return torch.cat([means, (sizes + 1).sqrt()], 2), weights


class Finder(nn.Module):
    """Gives the logit of each cell's lying in the object."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Sequential(
            nn.BatchNorm2d(channels, affine=False),
            nn.Dropout2d(0.15),
            nn.Conv2d(channels, _FINDER_WIDTH, 1),
        )
        self.layers = nn.ModuleList(
            nn.Conv2d(_FINDER_WIDTH, _FINDER_WIDTH, 3, padding=reach, dilation=reach)
            for reach in (1, 2, 4)
        )
        self.last = nn.Conv2d(_FINDER_WIDTH, 1, 1)

    def forward(self, features: Tensor) -> Tensor:
        hidden: Tensor = self.first(features)
        for layer in self.layers:
            hidden = hidden + layer(F.relu(hidden))
        return self.last(F.relu(hidden)) - 2


def outline_of(logits: Tensor) -> Tensor:
    """Keep of a finder's map the part that is nearly as sure as its peak, and joined to it."""
    log_chances = -F.softplus(-logits)  # ONNX Runtime's sigmoid is too coarse near zero
    share = (log_chances - log_chances.amax((2, 3), keepdim=True)).exp()
    candidates = ((share - 0.3) / 0.4).clamp(0, 1)
    joined = candidates * (logits >= logits.amax((2, 3), keepdim=True))
    for _ in range(max(2, logits.shape[2] // 4)):
        joined = torch.minimum(candidates, F.max_pool2d(joined, 5, stride=1, padding=2))
    return joined


def second_look(images: Tensor, outline: Tensor, side: int, jitter: float) -> tuple[Tensor, Tensor]:
    """Return a square around the object, and the logarithm of its height over its width."""
    weights = _normalised(outline + 1e-7)[:, 0]
    weights = weights / weights.sum((1, 2), keepdim=True)
    places = _places(outline.shape[2], outline)
    profiles = torch.stack([weights.sum(1), weights.sum(2)], 1)  # along x, and along y
    centre = profiles @ places
    of_a_cell = (2 / len(places)) ** 2 / 12
    spreads = (profiles @ places.square() - centre.square() + of_a_cell).sqrt()
    reach = (_LOOK_SPREADS * spreads.amax(1, keepdim=True)).clamp(_LEAST_LOOK, 1.0)
    if jitter:
        centre = centre + jitter * reach * torch.randn_like(centre)
        reach = reach * (2 * jitter * torch.randn_like(reach)).exp()
    matrices = reach[:, :, None] * torch.eye(2, device=images.device)
    return resampled(images, matrices, centre, side), (spreads[:, 1:] / spreads[:, :1]).log()


def _parts_of_the_look() -> Tensor:
    """Return (3, cells): the object's inside, its rim, and what lies below it."""
    places = _places(_LOOK_CELLS, torch.empty(0))
    rows, columns = torch.meshgrid(places, places, indexing="ij")
    radius = rows.hypot(columns)
    parts = [radius < 0.42, (radius > 0.35) & (radius < 0.8), (rows > 0.5) & (columns.abs() < 0.5)]
    weights = torch.stack(parts).flatten(1).float()
    return weights / weights.sum(1, keepdim=True)


class Reader(nn.Module):
    parts: Tensor
    scale: Tensor
    offset: Tensor
    """From a numeric concept's output, in standard deviations, to its column's units."""

    def __init__(
        self, backbone: Backbone, concepts: Concepts, regions: int, has_masks: bool
    ) -> None:
        super().__init__()
        channels = backbone.pretrained_channels
        self.columns = concepts.columns
        self.is_numeric = [isinstance(each, NumericConcept) for each in concepts]
        self.finder = Finder(channels) if has_masks else None
        self.kinds = None if has_masks else KindsOfPatch(channels, regions, 2 * regions)
        self.register_buffer("parts", _parts_of_the_look())
        self.regions = regions if self.kinds else len(self.parts)
        self.norm = nn.BatchNorm1d(self.regions * (channels + 1), affine=False)
        self.linear = nn.Linear(self.norm.num_features, concepts.width)
        nn.init.zeros_(self.linear.weight)
        self.register_buffer("scale", torch.ones(concepts.width))
        self.register_buffer("offset", torch.zeros(concepts.width))
        for concept, own in zip(concepts, concepts.columns, strict=True):
            if isinstance(concept, NumericConcept):
                self.scale[own], self.offset[own] = concept.spread, concept.mean

    def pooled(
        self, backbone: Backbone, images: Tensor, features: Tensor, jitter: float = 0
    ) -> tuple[Tensor, Tensor]:
        """Return what the concepts are read from, and either the regions or the finder's logits.

        `features` are the images' own: (images, rows, columns, channels).
        """
        features = features.permute(0, 3, 1, 2)
        if self.kinds:
            means, regions = self.kinds(features)
            return means.flatten(1), regions
        assert self.finder is not None
        logits = self.finder(features)
        return self.looked_at(backbone, images, outline_of(logits.detach()), jitter), logits

    def looked_at(
        self, backbone: Backbone, images: Tensor, outline: Tensor, jitter: float
    ) -> Tensor:
        side = _LOOK_CELLS * images.shape[2] // backbone.grid
        closer, upright = second_look(images, outline, side, jitter)
        means = self.parts @ backbone.pooled(backbone.maps(closer)).flatten(1, 2)
        return torch.cat([means, upright[:, None].expand(-1, len(self.parts), -1)], 2).flatten(1)

    def outputs(self, pooled: Tensor) -> Tensor:
        """Return a categorical concept's logits, and a numeric one's standardised value."""
        return self.linear(self.norm(pooled))

    def code(self, outputs: Tensor) -> Tensor:
        own = outputs.split([each.stop - each.start for each in self.columns], 1)
        read = [
            e if number else e.softmax(1) for e, number in zip(own, self.is_numeric, strict=True)
        ]
        return torch.cat(read, 1) * self.scale + self.offset

    def reliance(self) -> Tensor:
        """Return (concepts, regions): each region's share of a concept's squared weights."""
        squares = self.linear.weight.unflatten(1, (self.regions, -1)).square().sum(2) + 1e-12
        by_concept = torch.stack([squares[own].sum(0) for own in self.columns])
        return by_concept / by_concept.sum(1, keepdim=True)


def objectness(logits: Tensor) -> Tensor:
    """Return for each image the finder's highest probability."""
    return logits.amax((1, 2, 3)).sigmoid()
