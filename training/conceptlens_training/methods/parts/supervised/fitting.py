"""Fits a whole model with supervised concepts to some rows: those of a run, or of one fold."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlens.bundle.graphs import Head
from conceptlens.concepts import Concepts
from conceptlens.evaluation.agreement import right_after_corrections
from conceptlens.util.arrays import Flags, Floats
from conceptlens.util.progress import Reporter

from ....backbones.backbone import Backbone
from ....core import processes
from ....core.loop import train_stage
from ....core.run import Run
from ....data.augment import augment, augment_with_maps
from ....data.cache import Cache, Rows
from ..config import PartsTraining
from ..features import Views, features_of, pretrained_features
from ..folds import fold_numbers
from ..initial import k_means
from ..reader import Reader, objectness
from ..training import untuned_backbone
from .data import MASK_SIDE, concepts_in, described, descriptions_in
from .linear import (
    coupling_from,
    fit_regularised,
    fit_ridge,
    head_from_people,
    to_logits,
    with_statistics,
)
from .stages import JITTER, DescribingStage, FinderStage, masks_of

_BATCH = 16
_INNER_FOLDS = 5
_MOST_ROWS = 3000  # for anything that is fitted in closed form
_ROWS_WITH_VIEWS = 1500  # few images get more views each, up to about this many in all
_MOST_VIEWS = 8
_COUPLINGS = (0, 0.125, 0.25, 0.5, 1)


@dataclass(frozen=True)
class Fitted:
    backbone: Backbone
    reader: Reader
    concepts: Concepts
    head: Head
    coupling: Floats
    """All zeros if propagating corrections didn't help on held-out images."""
    codes: Floats
    """For every image of the cache, as served. Where it could be, each is from a fit without it."""
    is_held_out: Flags
    """Whether an image's code is so, and the image isn't one of those to measure on."""
    alternatives: Floats
    """(2, the cache's images, labels): the logits of the black box and of random directions."""


def _at_most(rows: Rows, count: int) -> Rows:
    return np.sort(np.random.default_rng(0).permutation(rows)[:count])


class Fitting:
    """`home` is the run or the fold whose folder takes the stages' checkpoints."""

    def __init__(
        self,
        run: Run[PartsTraining],
        home: Run[PartsTraining],
        cache: Cache,
        device: torch.device,
        reporter: Reporter,
    ) -> None:
        self._run, self._home, self._cache, self._reporter = run, home, cache, reporter
        self._config, self._device = run.config, device
        self._concepts, self._truth = concepts_in(cache), descriptions_in(cache)
        self.backbone = untuned_backbone(run, device)
        torch.manual_seed(run.config.seed)
        self.reader = new_reader(run, cache, self.backbone).to(device).eval()

    def _features(self, images: Tensor) -> Tensor:
        return features_of(self.backbone, images, self._config.mixed_precision)

    @torch.no_grad()
    def _choose_regions(self, rows: Rows) -> None:
        """Cluster the patches, and put first the kinds whose features go most with the concepts."""
        kinds, rows = self.reader.kinds, _at_most(rows, 200)
        assert kinds is not None
        batches = self._cache.batches(rows, self._device, _BATCH)
        features = torch.cat([self._features(each) for each in batches]).permute(0, 3, 1, 2)
        assert kinds.norm.running_mean is not None and kinds.norm.running_var is not None
        kinds.norm.running_mean[:] = features.mean((0, 2, 3))
        kinds.norm.running_var[:] = features.var((0, 2, 3)) + 1e-3 * features.var()
        cells = kinds.norm(features).permute(0, 2, 3, 1).flatten(0, 2).cpu()
        # Plain k-means would spend most kinds on the background, which is near the mean.
        drawn = torch.multinomial(cells.square().sum(1).square() + 1e-9, 10_000, replacement=True)
        kinds.prototypes[:] = k_means(F.normalize(cells[drawn], dim=1), len(kinds.prototypes))
        every_kind = kinds.memberships(features).flatten(2) + 0.3 / features[0, 0].numel()
        means = every_kind @ kinds.norm(features).flatten(2).mT / every_kind.sum(2, keepdim=True)
        means = (means - means.mean(0)).cpu().transpose(0, 1)
        truth = torch.tensor(self._truth[rows])
        truth = (truth - truth.nanmean(0)).nan_to_num() / self.reader.scale.cpu()
        alignment = (truth.T @ means).square().sum((1, 2)) / (
            (means.mT @ means).norm(dim=(1, 2)) + 1e-9
        )
        kinds.prototypes[:] = kinds.prototypes[alignment.argsort(descending=True)]
        processes.take_the_leaders(kinds)

    @torch.no_grad()
    def _pooled(self, rows: Rows) -> tuple[Floats, Flags]:
        """Return what the images' concepts are read from, and whether their object was found."""
        pooled, found = [], []
        for images in self._cache.batches(rows, self._device, _BATCH):
            own, maps = self.reader.pooled(self.backbone, images, self._features(images))
            pooled.append(own.cpu().numpy())
            found.append((objectness(maps) >= 0.5).cpu().numpy() | (self.reader.finder is None))
        return np.vstack(pooled), np.concatenate(found)

    @torch.no_grad()
    def _varied(self, rows: Rows) -> Floats:
        """The same for a random view of each image. One with a mask is looked at around that."""
        config, reader, pooled = (
            self._config.augment.resolved(self._cache.pixels.shape[3]),
            self.reader,
            [],
        )
        for chosen in np.array_split(rows, 1 + len(rows) // _BATCH):
            images = self._cache.images(chosen, self._device)
            if reader.finder and self._cache.arrays["has_mask"][chosen].all():
                masks = masks_of(self._cache, chosen, MASK_SIDE, self._device)
                own = reader.looked_at(
                    self.backbone, *augment_with_maps(images, masks, config), JITTER
                )
            else:
                images = augment(images, config)
                own, _ = reader.pooled(self.backbone, images, self._features(images), JITTER)
            pooled.append(own.cpu().numpy())
        return np.vstack(pooled)

    @torch.no_grad()
    def _fit_readings(self, pooled: Floats, rows: Rows) -> tuple[Tensor, Floats]:
        """Fit the reader's last layer by ridge regression.

        Return the rows' held-out outputs, and the scores that those were calibrated from.
        """
        reader = self.reader
        count = int(np.clip(_ROWS_WITH_VIEWS // len(rows), 2, _MOST_VIEWS))
        torch.manual_seed(self._config.seed)
        views = np.stack([pooled[rows], *(self._varied(rows) for _ in range(count - 1))])
        variance = views.var((0, 1))
        assert reader.norm.running_mean is not None and reader.norm.running_var is not None
        reader.norm.running_mean[:] = torch.tensor(views.mean((0, 1)))
        reader.norm.running_var[:] = torch.tensor(variance + 0.01 * np.median(variance))
        standard = np.stack([self._standard(each) for each in views])
        truth = (self._truth[rows] - reader.offset.cpu().numpy()) / reader.scale.cpu().numpy()
        folds = fold_numbers(self._cache, rows, _INNER_FOLDS)
        weights, biases, scores = fit_ridge(standard, truth, reader.columns, folds)
        matrix, offsets = to_logits(self._concepts, scores, truth)
        reader.linear.weight[:] = torch.tensor(weights @ matrix).T
        reader.linear.bias[:] = torch.tensor(biases @ matrix + offsets)
        return torch.tensor(scores @ matrix + offsets, device=self._device).float(), scores

    @torch.no_grad()
    def _standard(self, pooled: Floats) -> Floats:
        return self.reader.norm(torch.tensor(pooled, device=self._device)).cpu().numpy()

    @torch.no_grad()
    def _readings(self, pooled: Floats) -> Floats:
        outputs = self.reader.outputs(torch.tensor(pooled, device=self._device))
        return self.reader.code(outputs).cpu().numpy()

    def _learn(self, train: Rows, val: Rows) -> None:
        """Run the stages that take steps."""
        if self.reader.finder:
            features: Views = pretrained_features(
                self._run, self._cache, self.backbone, self._reporter
            )
            train_stage(
                FinderStage(self.reader, self._cache, train, features), self._home, self._reporter
            )
        else:
            self._choose_regions(described(self._cache, train))
        if self._config.backbone.tuning_steps:
            rows = described(self._cache, train), described(self._cache, val)
            stage = DescribingStage(self._config, self.backbone, self.reader, self._cache, *rows)
            train_stage(stage, self._home, self._reporter)
        self.backbone.requires_grad_(False)
        self.reader.requires_grad_(False)

    def fit(self, train: Rows, val: Rows) -> Fitted:
        """Learn from `train`. A tuned backbone has seen those, so `val` then judges it."""
        cache, truth = self._cache, self._truth
        self._learn(train, val)
        self._reporter.task("Reading the concepts")
        pooled, found = self._pooled(cache.all_rows())
        learned = described(cache, train)
        is_held_out = np.isin(cache.all_rows(), np.append(train, val))
        rows = _at_most(learned, _MOST_ROWS)
        is_held_out[learned] = False
        if self._config.backbone.tuning_steps:
            readings, judges = self._readings(pooled), np.flatnonzero(is_held_out)
            judged = readings[judges]
        else:
            outputs, scores = self._fit_readings(pooled, rows)
            readings, judges = self._readings(pooled), rows
            readings[rows], is_held_out[rows] = self.reader.code(outputs).cpu().numpy(), True
            # Calibrating would turn a reading that is worse than chance into a better one.
            is_numeric = self._concepts.membership() @ self.reader.is_numeric > 0
            judged = np.where(is_numeric, readings[rows], scores)
        concepts = Concepts(with_statistics(self._concepts, truth[learned], truth[judges], judged))
        codes = concepts.vocabulary.as_served(readings, found)
        labelled = train[np.isfinite(cache.targets[train]).any(1)]
        head = self._head(
            concepts, _at_most(described(cache, labelled), _MOST_ROWS), codes, is_held_out
        )
        coupling = self._coupling(concepts, head, learned, codes, np.flatnonzero(is_held_out))
        alternatives = self._alternatives(self._standard(pooled), _at_most(labelled, _MOST_ROWS))
        return Fitted(
            self.backbone, self.reader, concepts, head, coupling, codes, is_held_out, alternatives
        )

    def _head(self, concepts: Concepts, rows: Rows, codes: Floats, is_held_out: Flags) -> Head:
        task, targets = self._run.record.task, self._cache.targets
        judges = is_held_out & np.isfinite(targets).any(1)
        held_out = codes[judges], targets[judges]
        return head_from_people(concepts, self._truth[rows], targets[rows], task, held_out)

    def _coupling(
        self, concepts: Concepts, head: Head, learned: Rows, codes: Floats, held_out: Rows
    ) -> Floats:
        """Return the coupling at the strength that mends most errors by three corrections."""
        task, targets = self._run.record.task, self._cache.targets
        whole = coupling_from(concepts, self._truth[learned])
        given = (codes[held_out], self._truth[held_out], targets[held_out])

        def mended(strength: float) -> float:
            deciding = (concepts, head, task, partial(most_probable, task=task), strength * whole)
            return round(float(right_after_corrections(*deciding, *given)[:, 2, 1:4].sum()), 3)

        return max(_COUPLINGS, key=mended) * whole

    def _alternatives(self, standard: Floats, rows: Rows) -> Floats:
        """Decide the labels from the same features directly, and from as many random directions."""
        task, targets = self._run.record.task, self._cache.targets[rows]
        folds = fold_numbers(self._cache, rows, _INNER_FOLDS)
        count = targets.shape[1]
        columns = (
            [slice(0, count)] if task == "exclusive" else [slice(n, n + 1) for n in range(count)]
        )
        weights, biases, scores = fit_ridge(standard[None, rows], targets, columns, folds)
        slopes, offsets = fit_regularised(4 * scores, targets, task, folds)
        black_box = 4 * (standard @ weights + biases) @ slopes.T + offsets
        free = sum(max(1, each.width - 1) for each in self._concepts.domains)
        directions = standard @ np.random.default_rng(0).normal(size=(standard.shape[1], free))
        directions /= directions[rows].std(0) + 1e-9
        slopes, offsets = fit_regularised(directions[rows], targets, task, folds)
        return np.stack([black_box, directions @ slopes.T + offsets])


def most_probable(probabilities: Floats, task: str) -> Flags:
    """Decide as a model does that has no thresholds of its own yet."""
    if task == "exclusive":
        return probabilities.argmax(1)[:, None] == np.arange(probabilities.shape[1])
    return probabilities >= 0.5


def new_reader(run: Run[PartsTraining], cache: Cache, backbone: Backbone) -> Reader:
    return Reader(
        backbone, concepts_in(cache), run.config.supervised.regions, "masks" in cache.arrays
    )
