"""Runs the factor search once in a training, and starts the concepts over from what it finds."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from ...core import processes
from ...core.heads import fit_head
from ...core.loop import inference_mode
from ...core.run import Run
from ...data.cache import Cache, Rows
from .config import ClapTraining
from .factors import find_factors
from .model import Clap, new_model

_SEARCH_AT = 0.4  # a share of the training
_LEAST_IMAGES = 1000
_MOST_IMAGES = 8192
_FITTED_IMAGES = 4096


class FactorGuide:
    def __init__(self, model: Clap, run: Run[ClapTraining], cache: Cache) -> None:
        self._model = model
        self._run = run
        self._cache = cache
        self._device = model.active.device
        self._rows = cache.labelled("train", most=_MOST_IMAGES)
        record, config = run.record, run.config.clap
        wanted = (
            config.factors and config.sparsity and not (config.measured or record.lineage.parent)
        )
        possible = record.task == "multilabel" and len(self._rows) >= _LEAST_IMAGES
        self._pending = bool(wanted and possible)
        self.factors: Tensor | None = None
        """For each image, its factors or NaN."""

    def _steps_since(self, share: float, progress: float) -> int:
        """How many steps ago that share of the training was reached."""
        steps = self._run.config.steps
        return round(progress * steps) - round(share * steps)

    def _pooled(self, backbone: nn.Module, rows: Rows) -> tuple[Tensor, Tensor]:
        """Each early feature's mean, which tells how much there is, and its peak: what there is."""
        means, peaks = [], []
        for images in self._cache.batches(rows, self._device):
            features = backbone(images)
            means.append(features.texture())
            peaks.append(torch.cat([stage.amax((2, 3)) for stage in features.stages], 1))
        return torch.cat(means).cpu(), torch.cat(peaks).cpu()

    def _search(self) -> Tensor:
        """As `factors`, but with no column at all if none were found."""
        cache, rows, config = self._cache, self._rows, self._run.config
        # Training wears away what no label asks for, so an untrained encoder looks too.
        untrained = new_model(self._run).backbone.to(self._device).eval()
        update_bn([next(cache.batches(rows, self._device))], untrained)
        with inference_mode(self._model, config):
            means, peaks = self._pooled(self._model.backbone, rows)
            looks = torch.cat([peaks, self._pooled(untrained, rows)[1]], 1)
        labels = torch.tensor(cache.targets[rows])
        found = find_factors(torch.cat([means, looks], 1), looks, labels, config.clap.concepts)
        factors = torch.full((len(cache.splits), 0 if found is None else found.shape[1]), torch.nan)
        if found is not None:
            factors[rows] = found
        return factors

    def before_step(self, progress: float) -> None:
        """The leader searches, and keeps the result for the others and for resuming."""
        steps_since = self._steps_since(_SEARCH_AT, progress)
        if not self._pending or steps_since < 0:
            return
        self._pending = False
        if not steps_since:
            if processes.is_leader():
                with torch.random.fork_rng([]):  # so that a vain search changes nothing
                    self._run.save("model", "factors", {"values": self._search()})
            processes.wait_for_all()
        factors = self._run.load("model", "factors")["values"]
        if not factors.shape[1]:
            return
        self.factors = factors.to(self._device)
        if not steps_since:
            active = self._model.active
            active[:] = torch.arange(len(active)) < factors.shape[1]
            self._fit()

    def after_step(self, progress: float) -> None:
        """At the end, an exact fit takes out the noise and bias that gradient steps leave."""
        if self.factors is not None and self._steps_since(1, progress) == -1:
            self._fit()

    def _fit(self) -> None:
        """Fits the concepts' last layer to the factors, and the head to the concepts."""
        assert self.factors is not None
        model = self._model
        count = self.factors.shape[1]
        rows = self._rows[:: math.ceil(len(self._rows) / _FITTED_IMAGES)]
        with inference_mode(model, self._run.config):
            batches = self._cache.batches(rows, self._device)
            pooled = torch.cat([model.backbone(images).core.mean((2, 3)) for images in batches])
            design = F.pad(pooled, (0, 1), value=1).double()
            gram = design.T @ design + 1e-3 * torch.eye(design.shape[1], device=self._device)
            fitted = torch.linalg.solve(gram, design.T @ self.factors[rows].double())
            model.core.mean.weight[:count] = fitted[:-1].T
            model.core.mean.bias[:count] = fitted[-1]
            codes = (design @ fitted).float().cpu().numpy()
            weights, biases = fit_head(codes, self._cache.targets[rows], "multilabel")
            model.head.weight[:, :count] = torch.tensor(weights)
            model.head.bias[:] = torch.tensor(biases)
            processes.take_the_leaders(model)  # each has its own batch norms, and so its own fit
