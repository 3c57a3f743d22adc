"""Runs the factor search once in a training, and starts the concepts over from what it finds."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from .. import processes
from ..cache import Cache, Rows, to_tensor
from ..heads import fit_head
from ..loop import only_looking
from ..run import Run
from .factors import find_factors
from .model import Clap, new_model

_SEARCH_AT = 0.4  # a share of the training
_LEAST_IMAGES, _MOST_IMAGES, _FITTED_IMAGES = 1000, 8192, 4096


class Guide:
    def __init__(self, model: Clap, run: Run, cache: Cache) -> None:
        self._model, self._run, self._cache = model, run, cache
        self._device, self._rows = model.active.device, cache.labelled("train", most=_MOST_IMAGES)
        record, config = run.record, run.record.config.clap
        wanted = config.factors and config.sparsity and not (config.measured or record.parent)
        possible = record.task == "multilabel" and len(self._rows) >= _LEAST_IMAGES
        self.pending = bool(wanted and possible)
        self.factors: Tensor | None = None
        """For each image, its factors or NaN."""

    def _steps_since(self, share: float, progress: float) -> int:
        steps = self._run.record.config.steps
        return round(progress * steps) - round(share * steps)

    def _pooled(self, backbone: nn.Module, rows: Rows) -> tuple[Tensor, Tensor]:
        """Each early feature's mean, which tells how much there is, and its peak: what there is."""
        means, peaks = [], []
        for chunk in self._cache.chunks(rows):
            features = backbone(to_tensor(chunk, self._device))
            means.append(features.texture())
            peaks.append(torch.cat([stage.amax((2, 3)) for stage in features.stages], 1))
        return torch.cat(means).cpu(), torch.cat(peaks).cpu()

    def _search(self) -> Tensor:
        """As `factors`, but with no column at all if none were found."""
        cache, rows, record = self._cache, self._rows, self._run.record
        # Training wears away what no label asks for, so an untrained encoder looks too.
        untrained = new_model(record).backbone.to(self._device).eval()
        update_bn([to_tensor(next(cache.chunks(rows)), self._device)], untrained)
        with only_looking(self._model, record.config):
            means, peaks = self._pooled(self._model.backbone, rows)
            looks = torch.cat([peaks, self._pooled(untrained, rows)[1]], 1)
        labels, most = torch.tensor(cache.targets[rows]), record.config.clap.concepts
        found = find_factors(torch.cat([means, looks], 1), looks, labels, most)
        factors = torch.full((len(cache.splits), 0 if found is None else found.shape[1]), torch.nan)
        if found is not None:
            factors[rows] = found
        return factors

    def before_step(self, progress: float) -> None:
        """The leader searches, and keeps the result for the others and for resuming."""
        steps_since = self._steps_since(_SEARCH_AT, progress)
        if not self.pending or steps_since < 0:
            return
        self.pending = False
        if not steps_since:
            if not processes.rank():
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
        model, rows = self._model, self._rows[:: math.ceil(len(self._rows) / _FITTED_IMAGES)]
        with only_looking(model, self._run.record.config):
            chunks = (to_tensor(chunk, self._device) for chunk in self._cache.chunks(rows))
            pooled = torch.cat([model.backbone(each).core.mean((2, 3)) for each in chunks])
            design, count = F.pad(pooled, (0, 1), value=1).double(), self.factors.shape[1]
            gram = design.T @ design + 1e-3 * torch.eye(design.shape[1], device=self._device)
            fitted = torch.linalg.solve(gram, design.T @ self.factors[rows].double())
            model.core.mean.weight[:count], model.core.mean.bias[:count] = fitted[:-1].T, fitted[-1]
            codes = (design @ fitted).float().cpu().numpy()
            weights, biases = fit_head(codes, self._cache.targets[rows], "multilabel")
            model.head.weight[:, :count], model.head.bias[:] = map(torch.tensor, (weights, biases))
