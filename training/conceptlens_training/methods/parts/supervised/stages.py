"""The two stages that learn by gradient descent: the finder's, and the backbone's tuning.

Neither sees a label, so that no concept can become its label under another name.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conceptlens.evaluation.agreement import macro_f1

from ....backbones.backbone import Backbone
from ....core.loop import Stage
from ....core.optimizer import Optimizer
from ....data.augment import augment, augment_with_maps
from ....data.cache import Cache, Rows
from ..config import PartsTraining
from ..features import Views
from ..reader import Reader
from .data import descriptions_in

JITTER = 0.06  # of a second look's place and size, in training
_FINDER_STEPS = 400
_FINDER_RATE = 3e-3
_READER_RATE = 2e-3
_DROPOUT = 0.2
_BALANCE = 0.25  # a value's weight in the loss is its share to minus this power


def masks_of(cache: Cache, rows: Rows, side: int, device: torch.device) -> Tensor:
    masks = torch.tensor(cache.arrays["masks"][rows], device=device)[:, None] / 255
    return F.adaptive_avg_pool2d(masks, side)


def _finding_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """Return it for each image. The Dice term lets a small object count like a large one."""
    chances = logits.sigmoid()
    overlap, total = (chances * masks).sum((1, 2, 3)), (chances + masks).sum((1, 2, 3))
    each = F.binary_cross_entropy_with_logits(logits, masks, reduction="none").mean((1, 2, 3))
    return 4 * each + 1 - (2 * overlap + 1) / (total + 1)


class FinderStage(Stage):
    name = "finder"
    batch_size = 16
    validations = 1

    def __init__(self, reader: Reader, cache: Cache, rows: Rows, features: Views) -> None:
        assert reader.finder is not None
        self.networks = self._finder = reader.finder
        self._device = reader.scale.device
        self._cache, self._features = cache, features
        self._rows = rows[cache.arrays["has_mask"][rows]]
        self.steps, self.examples = min(_FINDER_STEPS, 10 * len(self._rows)), len(self._rows)
        self.optimizers = {"finder": Optimizer(self._finder.parameters(), False, 0.05, 0.9)}

    def _loss(self, rows: Rows, views: Rows | int) -> Tensor:
        features = self._features.of(rows, views).to(self._device).permute(0, 3, 1, 2)
        masks = masks_of(self._cache, rows, features.shape[2], self._device)
        return _finding_loss(self._finder(features), masks).mean()

    def step(self, examples: Rows, progress: float) -> dict[str, Tensor]:
        rows = self._rows[examples]
        views = (torch.rand(len(rows)).numpy() * self._features.count(rows)).astype(np.intp)
        loss = self._loss(rows, views)
        self.optimizers["finder"].step(loss, _FINDER_RATE * min(0.02 + 20 * progress, 1 - progress))
        return {"finding": loss}

    def validate(self, progress: float) -> dict[str, float]:
        return {"loss on training images": float(self._loss(self._rows[:64], 0)), "score": 0}


class DescribingStage(Stage):
    """The backbone's upper blocks and the reader learn the descriptions together."""

    name = "backbone"
    validations = 4

    def __init__(
        self,
        config: PartsTraining,
        backbone: Backbone,
        reader: Reader,
        cache: Cache,
        rows: Rows,
        held_out: Rows,
    ) -> None:
        self._config, self._backbone, self._reader = config, backbone, reader
        self._cache, self._rows, self._held_out = cache, rows, held_out
        self._device = backbone.mean.device
        self._augment = config.augment.resolved(cache.pixels.shape[3])
        self.steps, self.batch_size = config.backbone.tuning_steps, config.backbone.batch_size
        self.examples = len(rows)
        self._truth = torch.tensor(descriptions_in(cache), device=self._device)
        self._weights = (self._truth[rows].nanmean(0).nan_to_num().abs() + 0.01) ** -_BALANCE
        self.networks = nn.ModuleDict({"backbone": backbone, "reading": reader})
        for block in backbone.upper_blocks(config.backbone.tuned_blocks):
            block.requires_grad_(True)
        learning = [each for each in backbone.parameters() if each.requires_grad]
        muon = config.optimizer == "muon"
        self._learning = Optimizer(learning, muon, config.weight_decay, momentum=0.9)
        self._reading = Optimizer(reader.parameters(), False, 0.05, momentum=0.9)
        self.optimizers = {"backbone": self._learning, "reading": self._reading}

    def _pooled(self, images: Tensor, jitter: float) -> tuple[Tensor, Tensor]:
        with self._backbone.autocast(self._config.mixed_precision):
            features = self._backbone(images)
        return self._reader.pooled(self._backbone, images, features, jitter)

    def _reading_loss(self, outputs: Tensor, truth: Tensor) -> Tensor:
        reader, terms = self._reader, []
        standard = ((truth - reader.offset) / reader.scale).nan_to_num()
        for own, is_numeric in zip(reader.columns, reader.is_numeric, strict=True):
            if is_numeric:
                each = F.huber_loss(outputs[:, own], standard[:, own], reduction="none")[:, 0]
            else:
                weighted = standard[:, own] * self._weights[own]
                each = -(weighted * outputs[:, own].log_softmax(1)).sum(1)
            terms.append((each * truth[:, own.start].isfinite()).mean())
        return torch.stack(terms).mean()

    def step(self, examples: Rows, progress: float) -> dict[str, Tensor]:
        rows = self._rows[examples]
        images, masks = self._cache.images(rows, self._device), None
        if self._reader.finder:
            masks = masks_of(self._cache, rows, self._backbone.grid, self._device)
            images, masks = augment_with_maps(images, masks, self._augment)
        else:
            images = augment(images, self._augment)
        pooled, logits = self._pooled(images, JITTER)
        outputs = self._reader.linear(F.dropout(self._reader.norm(pooled), _DROPOUT))
        terms = {"reading": self._reading_loss(outputs, self._truth[rows])}
        if masks is not None:
            has_mask = torch.tensor(self._cache.arrays["has_mask"][rows], device=self._device)
            terms["finding"] = (_finding_loss(logits, masks) * has_mask).mean()
        total, rate = torch.stack(list(terms.values())).sum(), self._config.rate(progress)
        self._learning.step_with(
            self._reading, total, self._config.backbone.learning_rate * rate, _READER_RATE * rate
        )
        return terms

    def validate(self, progress: float) -> dict[str, float]:
        reader, figures = self._reader, {"score": progress}
        rows = self._held_out[:1000]
        if not len(rows):
            return figures
        batches = self._cache.batches(rows, self._device, self.batch_size)
        outputs = torch.cat([reader.outputs(self._pooled(each, 0)[0]) for each in batches])
        figures["loss"] = float(self._reading_loss(outputs, self._truth[rows]))
        truth, read = self._truth[rows].cpu().numpy(), outputs.cpu().numpy()
        scores = [
            macro_f1(truth[known, own], read[known, own], np.ones((1, known.sum())))[0]
            for own, is_numeric in zip(reader.columns, reader.is_numeric, strict=True)
            if not is_numeric and (known := np.isfinite(truth[:, own.start])).any()
        ]
        return figures | ({"macro F1": float(np.mean(scores))} if scores else {})
