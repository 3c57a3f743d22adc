"""An optional first stage: the backbone's upper blocks learn the labels.

Each cell votes on its own, and half of the batches are collages of two images, each of which must
be recognised from its own cells. So a cell learns what is there, not what is in the whole image.
"""

import torch
from torch import Tensor, nn

from ...backbones.backbone import Backbone
from ...core.heads import validation_figures
from ...core.loop import Stage
from ...core.optimizer import Optimizer
from ...core.precision import autocast
from ...core.run import Run
from ...data.augment import augment
from ...data.cache import Cache, Rows
from . import loss
from .config import PartsTraining
from .stored import WEIGHT_NAMES

_VOTE_UNIT = 20.0  # the new layer must learn faster than the pretrained ones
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
    weight_names = WEIGHT_NAMES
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

    def _votes(self, images: Tensor) -> Tensor:
        with autocast(self._device, self._config.mixed_precision, on_cpu=True):
            features = self._backbone.maps(images)[-1]
        return self._classifier(features.float())

    def _collage_loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """Each image gets the right or the lower part of its neighbour in the batch."""
        grid = self._backbone.grid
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

    def step(self, examples: Rows, progress: float) -> dict[str, Tensor]:
        rows = self._rows[examples]
        images = augment(self._cache.images(rows, self._device), self._augment)
        labels = torch.tensor(self._cache.targets[rows], device=self._device)
        # Of several labels, nobody knows which a part of the image shows.
        if self._exclusive and round(progress * self.steps) % 2:
            prediction = self._collage_loss(images, labels)
        else:
            prediction = loss.prediction(_pooled(self._votes(images)), labels, self._exclusive)
        rate = self._config.backbone.learning_rate * self._config.rate(progress)
        self.optimizers["backbone"].step(prediction, rate)
        return {"prediction": prediction}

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
