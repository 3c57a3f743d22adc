"""Fits a correction of colours, and a gain and a shift for each channel of the backbone.

They make the backbone's layers answer the laboratory's images as they answered the model's own.
All that reads concepts from those layers stays as it is, and so does the head.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlens.concepts.supervised import NumericConcept
from conceptlens.runtime.model import Model
from conceptlens.util.arrays import Floats, Indexes

from ..data.augment import AugmentConfig, perturb
from ..data.cache import to_tensor
from .images import LocalImages
from .network import Network, Reading

_BATCH = 10
# The weights of the loss's terms: the labels, and the gaps of a batch's mean and of each image.
_LABELS, _MEAN_GAP, _OWN_GAP = 1.0, 10.0, 1.0


@dataclass(frozen=True)
class Schedule:
    steps: int
    colour_rate: float
    channel_rate: float


_WITHOUT_LABELS = Schedule(steps=30, colour_rate=0.07, channel_rate=0.002)
_WITH_LABELS = Schedule(steps=45, colour_rate=0.02, channel_rate=0.007)


@dataclass(frozen=True)
class Fitting:
    model: Model
    images: LocalImages

    def _weights(self, rows: Indexes) -> tuple[Floats, Floats]:
        """Return a weight for each row that evens out classes, and the labels' shares under it."""
        targets = self.images.targets[rows]
        has = np.nan_to_num(targets)
        is_exclusive = self.model.manifest.task == "exclusive"
        weights = 1 / (has @ has.sum(0)) if is_exclusive else np.ones(len(has))
        shares = has.T @ weights / (np.isfinite(targets).T @ weights + 1e-9)
        return weights, shares.astype(np.float32)

    def _logits(self, code: Tensor, shares: Floats) -> Tensor:
        """Return the logits as they would be if the labels had those shares.

        The user chose the images by their labels, so their mix says nothing about the laboratory.
        """
        head, manifest = self.model.classifier.head, self.model.manifest
        vocabulary = self.model.concepts.vocabulary
        is_used = ~vocabulary.members[[not each.reliable for each in vocabulary.concepts]].any(0)
        both = np.clip([shares, [each.prevalence for each in manifest.labels]], 0.01, 0.99)
        odds = np.log(both if manifest.task == "exclusive" else both / (1 - both))
        centre, weights, baseline = (
            torch.tensor(each, dtype=torch.float32)
            for each in (head.centre, head.weights * is_used, head.baseline + odds[0] - odds[1])
        )
        return (code - centre) @ weights.T + baseline

    def _description_loss(self, code: Tensor, truth: Tensor) -> Tensor:
        vocabulary, total = self.model.concepts.vocabulary, torch.zeros(())
        for concept, own in zip(vocabulary.concepts, vocabulary.columns, strict=True):
            known = truth[:, own.start].isfinite()
            read, given = code[known, own], truth[known, own]
            if isinstance(concept, NumericConcept):
                loss = F.huber_loss(read / concept.spread, given / concept.spread, reduction="sum")
            else:
                loss = -(given * (read + 1e-4).log()).sum()
            total = total + loss / len(code) / len(vocabulary.concepts)
        return total

    def _descend(
        self,
        start: Network,
        rows: Indexes,
        schedule: Schedule,
        loss: Callable[[Reading, Indexes], Tensor],
    ) -> Network:
        """Return a fitted copy. `loss` takes a batch's reading and its rows."""
        network, images = copy.deepcopy(start), self.images
        labelled, others = (np.intersect1d(rows, e) for e in (images.labelled, images.unlabelled))
        weights = torch.tensor(self._weights(labelled)[0])
        colours, channels = [network.mixing, network.colour], network.scales_and_shifts()
        for parameter in (*colours, *channels):
            parameter.requires_grad_(True)
        groups = [
            {"params": colours, "lr": schedule.colour_rate},
            {"params": channels, "lr": schedule.channel_rate},
        ]
        optimizer = torch.optim.Adam(groups, betas=(0.8, 0.99))
        rates = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min(1, 2 - 2 * step / schedule.steps)
        )
        turns = 45 if network.flips == "all" else 5
        views = AugmentConfig(flips=network.flips, shift=0.04, zoom=0.1, rotate=turns, light=0.12)
        torch.manual_seed(0)
        for _ in range(schedule.steps):
            drawn = torch.multinomial(weights, min(_BATCH, len(weights))).numpy()
            further = others[torch.randperm(len(others))[: _BATCH // 2].numpy()]
            batch = np.append(np.resize(labelled[drawn], _BATCH), further)
            optimizer.zero_grad()
            loss(network(perturb(to_tensor(images.pixels[batch]), views)), batch).backward()
            torch.nn.utils.clip_grad_norm_([*colours, *channels], 10)
            optimizer.step()
            rates.step()
        return network.requires_grad_(False)

    def without_labels(self, start: Network) -> Network:
        """It knows how common each label is among the labelled images, but not whose it is."""
        rows = self.images.labelled
        expected = start.home.expected(torch.tensor(self._weights(rows)[1])[None])[0]

        def loss(reading: Reading, batch: Indexes) -> Tensor:
            return _MEAN_GAP * (reading.gaps.mean(0) - expected).square().sum()

        return self._descend(start, rows, _WITHOUT_LABELS, loss)

    def with_labels(self, start: Network, rows: Indexes) -> Network:
        """Where an image lacks a label, the model's own probability stands in for it."""
        images, is_exclusive = self.images, self.model.manifest.task == "exclusive"
        shares = self._weights(np.intersect1d(rows, images.labelled))[1]

        def loss(reading: Reading, batch: Indexes) -> Tensor:
            logits, targets = (
                self._logits(reading.code, shares),
                torch.tensor(images.targets[batch]),
            )
            if is_exclusive:
                chances, errors = logits.softmax(1), -targets.nan_to_num() * logits.log_softmax(1)
            else:
                chances = logits.sigmoid()
                errors = F.softplus(logits) - targets.nan_to_num() * logits
                errors = errors * targets.isfinite() / logits.shape[1] ** 0.5
            labels = torch.where(targets.isfinite(), targets, chances.detach())
            gaps = reading.gaps - start.home.expected(labels)
            return (
                _LABELS * errors.sum() / _BATCH
                + self._description_loss(reading.code, torch.tensor(images.descriptions[batch]))
                + _MEAN_GAP * gaps.mean(0).square().sum()
                + _OWN_GAP * gaps.square().sum(1).mean() * (start.home.by_label is not None)
            )

        return self._descend(start, rows, _WITH_LABELS, loss)
