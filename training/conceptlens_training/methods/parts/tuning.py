"""An optional first stage: the backbone's upper blocks learn the labels.

Each cell votes on its own, and half of the batches are collages of two images, each of which must
be recognised from its own cells. So a cell learns what is there, not what is in the whole image.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...backbones.backbone import Backbone
from ...core.heads import validation_figures
from ...core.loop import Stage
from ...core.optimizer import Optimizer
from ...core.run import Run
from ...data.augment import augment, augment_with_maps
from ...data.cache import Cache, Rows
from . import loss
from .boxes import boxed_cells
from .config import PartsTraining
from .features import Views

_VOTE_UNIT = 4.0  # the new layer must learn faster than the pretrained ones
_SQUARE = 0.7  # of the side; most steps train on such squares, at half of the cost
_WHOLE_FROM = 0.85  # of the tuning
_CONTEXT_DROPOUT = 0.15
_FEATURE_DROPOUT = 0.3
_SOFTNESS = 2.0  # in logits: the higher, the nearer the pooling is to a plain mean


class CellClassifier(nn.Module):
    def __init__(self, channels: int, labels: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels, affine=False)
        self.linear = nn.Linear(channels, labels)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, features: Tensor) -> Tensor:
        """From (images, channels, rows, columns) to votes: (images, rows, columns, labels)."""
        return _VOTE_UNIT * self.linear(self.norm(features).permute(0, 2, 3, 1))


def _pooled(votes: Tensor) -> Tensor:
    """From (images, rows, columns, labels) to logits, by a soft maximum over the cells."""
    cells = votes.flatten(1, 2) / _SOFTNESS
    return _SOFTNESS * (cells.logsumexp(1) - torch.tensor(cells.shape[1]).log())


class TuningStage(Stage):
    name = "backbone"
    validations = 4

    def __init__(
        self,
        run: Run[PartsTraining],
        backbone: Backbone,
        cache: Cache,
        rows: Rows,
        device: torch.device,
    ) -> None:
        """`rows` are the labelled images to learn from."""
        config = run.config
        self._config = config
        self._augment = config.augment.resolved(run.record.preprocessing.channels)
        self._exclusive = run.record.task == "exclusive"
        self._cache = cache
        self._rows = rows
        self._boxes = boxed_cells(cache, backbone.grid)
        self._device = device
        self.steps = config.backbone.tuning_steps
        self.batch_size = config.backbone.batch_size
        self.examples = len(rows)

        self._backbone = backbone
        self._classifier = CellClassifier(backbone.channels[-1], len(run.record.labels))
        parts = {"backbone": backbone, "classifier": self._classifier}
        self.networks = nn.ModuleDict(parts).to(device)
        for block in backbone.upper_blocks(config.backbone.tuned_blocks):
            block.requires_grad_(True)
        learning = [each for each in self.networks.parameters() if each.requires_grad]
        muon = config.optimizer == "muon"
        self.optimizers = {"backbone": Optimizer(learning, muon, config.weight_decay, momentum=0.9)}

    def _context_votes(self, features: Tensor) -> Tensor:
        """From the context's output, (images, rows, columns, width)."""
        features = features.permute(0, 3, 1, 2)
        return self._classifier(F.dropout2d(features, _CONTEXT_DROPOUT, self.networks.training))

    def _votes(self, images: Tensor) -> Tensor:
        with self._backbone.autocast(self._config.mixed_precision):
            maps = self._backbone.maps(images)
            features = self._backbone.on_the_grid(maps) if self._backbone.context else None
        if features is None:
            return self._classifier(maps[-1].float())
        return self._context_votes(features)

    def _terms(self, votes: Tensor, labels: Tensor, inside: Tensor | None) -> dict[str, Tensor]:
        """`inside` marks each label's boxes: (images, labels, rows, columns)."""
        terms = {"prediction": loss.prediction(_pooled(votes), labels, self._exclusive)}
        if inside is not None:
            shares = (votes.flatten(1, 2) / _SOFTNESS).softmax(1).transpose(1, 2)
            beside = loss.beside_boxes(shares.reshape(inside.shape), inside)
            terms["boxes"] = self._config.parts.boxes * beside
        return terms

    def _collage_loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """Each image gets the right or the lower part of its neighbour in the batch."""
        grid = self._backbone.grid * images.shape[2] // self._cache.pixels.shape[1]
        axis = int(torch.randint(2, ()))  # 0 cuts between rows, and 1 between columns
        cut = int(torch.randint(max(1, grid * 3 // 7), grid * 4 // 7 + 1, ()))
        cut_pixels = cut * images.shape[2] // grid
        own, _ = images.tensor_split([cut_pixels], dim=2 + axis)
        _, others = images.roll(1, 0).tensor_split([cut_pixels], dim=2 + axis)
        collages = torch.cat([own, others], 2 + axis).contiguous(memory_format=torch.channels_last)
        own_votes, other_votes = self._votes(collages).tensor_split([cut], dim=1 + axis)
        own_loss = loss.prediction(_pooled(own_votes), labels, self._exclusive)
        other_loss = loss.prediction(_pooled(other_votes), labels.roll(1, 0), self._exclusive)
        return (own_loss + other_loss) / 2

    def _batch_terms(self, rows: Rows, labels: Tensor, progress: float) -> dict[str, Tensor]:
        images = self._cache.images(rows, self._device)
        if self._boxes is not None:
            inside = self._boxes[rows].float().to(self._device)
            images, inside = augment_with_maps(images, inside, self._augment)
            return self._terms(self._votes(images), labels, inside)
        side, grid = images.shape[2], self._backbone.grid
        # Of several labels, nobody knows which a part of the image shows.
        if self._exclusive and self._backbone.takes_any_size and progress < _WHOLE_FROM:
            side = side // grid * max(min(grid, 8), round(_SQUARE * grid))
        images = augment(images, self._augment, side)
        if self._exclusive and round(progress * self.steps) % 2:
            return {"prediction": self._collage_loss(images, labels)}
        return self._terms(self._votes(images), labels, None)

    def step(self, examples: Rows, progress: float) -> dict[str, Tensor]:
        rows = self._rows[examples]
        labels = torch.tensor(self._cache.targets[rows], device=self._device)
        terms = self._batch_terms(rows, labels, progress)
        rate = self._config.backbone.learning_rate * self._config.rate(progress)
        self.optimizers["backbone"].step(torch.stack(list(terms.values())).sum(), rate)
        return terms

    def logits(self, rows: Rows) -> Tensor:
        """This stage's own, which no concept explains."""
        batches = self._cache.batches(rows, self._device, size=self.batch_size)
        return torch.cat([_pooled(self._votes(images)) for images in batches]).cpu()

    def validate(self, progress: float) -> dict[str, float]:
        rows = self._cache.labelled("val", most=1000)
        figures = validation_figures(self.logits(rows), self._cache.targets[rows], self._exclusive)
        if progress == 1:  # the last weights are kept, as for the codebook
            figures["score"] = 0
        return figures


class ContextStage(TuningStage):
    """The tuning when only the context learns. It reads cached features, and no image."""

    def __init__(
        self, run: Run[PartsTraining], backbone: Backbone, cache: Cache, rows: Rows, features: Views
    ) -> None:
        super().__init__(run, backbone, cache, rows, backbone.mean.device)
        assert backbone.context is not None
        self._context = backbone.context
        self._features = features

    def _batch_terms(self, rows: Rows, labels: Tensor, progress: float) -> dict[str, Tensor]:
        """Of a random view, without some of its channels, and moved by up to a cell."""
        views = (torch.rand(len(rows)).numpy() * self._features.count(rows)).astype(int)
        features = self._features.of(rows, views).to(self._device)
        features = features * F.dropout(torch.ones_like(features[:, :1, :1]), _FEATURE_DROPOUT)
        grid = torch.arange(self._backbone.grid)
        down, right = ((grid + torch.randint(-1, 2, ())).clamp(0, len(grid) - 1) for _ in range(2))
        votes = self._context_votes(self._context(features[:, down[:, None], right]))
        if self._boxes is None:
            return self._terms(votes, labels, None)
        inside = self._boxes[rows][:, :, down[:, None], right]
        return self._terms(votes, labels, inside.float().to(self._device))

    def logits(self, rows: Rows) -> Tensor:
        batches = (self._context(each.to(self._device)) for each in self._features.batches(rows))
        return torch.cat([_pooled(self._context_votes(each)) for each in batches]).cpu()
