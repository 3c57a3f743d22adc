"""CLAP's first stage: the autoencoder with its head."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...core import processes
from ...core.heads import validation_figures
from ...core.journal import concept_title
from ...core.loop import Stage, inference_mode, ramp
from ...core.optimizer import Optimizer
from ...core.precision import autocast
from ...core.run import Run, load_weights
from ...data.augment import augment, with_a_patch_hidden
from ...data.cache import Cache, Rows
from . import loss
from .config import ClapTraining
from .data import measurements
from .guide import FactorGuide
from .model import Gaussian, new_model
from .standard import sweeps

# Shares of the training. Sparsity waits until the concepts have had a chance to become useful.
_KL_RAMP = (0.0, 0.1)
_CONSISTENCY_RAMP = (0.1, 0.4)
_SPARSITY_RAMP = (0.15, 0.3)
_SWITCH_OFF_FROM = 0.25
_SWITCH_OFF_UNTIL = 0.6

_TIED_TO_LABELS = ("head", "prior", "labelled_core", "active")  # by their stored names
_MOST_COMPONENTS = 2048  # of the mixture prior
_VALIDATION_IMAGES = 5000


@dataclass(frozen=True)
class Batch:
    """Labelled images, followed by unlabelled ones if the data has any."""

    rows: Rows
    labelled: int
    """How many of the images are."""
    plain: Tensor
    images: Tensor
    """The plain ones, augmented."""
    labels: Tensor
    """(labelled, labels), with NaN for unknown."""
    filled_labels: Tensor
    """With an unknown label at its prevalence, for the prior and the labelled encoder."""
    measured: Tensor
    """(images, measured concepts), in the latents' units."""


@dataclass(frozen=True)
class Outputs:
    """What the paper's two branches make of a batch."""

    core: Gaussian
    """q(z_c | x)"""
    labelled_core: Gaussian
    """q(z_c | x, y), for the labelled images."""
    style: Gaussian
    """q(z_s | x)"""
    z: Tensor
    """A sample of `core`. Its measured latents are their means, without a gradient."""
    means: Tensor
    """The means of `core`, likewise."""
    pictures: Tensor
    """Pixel logits."""
    logits: Tensor


class ModelStage(Stage):
    name = "model"

    def __init__(self, run: Run[ClapTraining], cache: Cache, device: torch.device) -> None:
        config = run.config
        self._config = config
        self._cache = cache
        self._device = device
        self._exclusive = run.record.task == "exclusive"
        self._rows = cache.labelled("train")
        self._unlabelled = np.setdiff1d(cache.rows("train"), self._rows)
        self._unlabelled_share = min(1, len(self._unlabelled) / len(self._rows))
        self._prunes = bool(config.clap.sparsity) and (
            run.record.new_labels or not run.record.lineage.parent
        )
        self.steps = config.steps
        self.batch_size = config.batch_size
        self.examples = len(self._rows)

        self.model = new_model(run).to(device)
        self.model.to(memory_format=torch.channels_last)
        self.networks = self.model
        if config.compile:
            self.model.backbone.compile(dynamic=False)
            self.model.decoder.compile(dynamic=False)
        muon = config.optimizer == "muon"
        pretrained = self.model.backbone.pretrained
        old = list(pretrained.parameters()) if pretrained else []
        new = [each for each in self.model.parameters() if all(each is not e for e in old)]
        self.optimizers = {"model": Optimizer(new, muon, config.weight_decay, momentum=0.9)}
        if old and config.clap.backbone_rate:
            self.optimizers["backbone"] = Optimizer(old, False, 0, momentum=0.9)

        self._labels = torch.tensor(cache.targets[self._rows], device=device)
        prevalence = self._labels.nanmean(0).nan_to_num()
        self._filled_labels = torch.where(self._labels.isnan(), prevalence, self._labels)
        self._combinations, self._shares = _commonest_combinations(self._filled_labels)
        self._initialise(run, prevalence)
        self._measured = self._measured_latents(has_parent=run.record.lineage.parent is not None)
        self._guide = FactorGuide(self.model, run, cache)

    def _initialise(self, run: Run[ClapTraining], prevalence: Tensor) -> None:
        model = self.model
        if not self._exclusive:
            model.head.bias.data = prevalence.logit(eps=1e-4)
        if not run.record.lineage.parent:
            model.set_units(measurements(self._cache)[self._cache.rows("train")])
            return
        inherited = run.inherited()
        if run.record.new_labels:  # every concept is switched on again, for sparsity to choose
            for name, untrained in model.state_dict(prefix="clap.model.").items():
                if name.split(".")[2] in _TIED_TO_LABELS:
                    inherited[name] = untrained
        load_weights(model, inherited, prefix="clap.model.")

    def _measured_latents(self, has_parent: bool) -> Tensor:
        """Each image's measurements. Where one lacks, a parent's estimate keeps its sense."""
        measured = self.model.in_latent_units(measurements(self._cache))
        if not (has_parent and self.model.measured):
            return measured
        with inference_mode(self.model, self._config):
            estimates = self._means(self._cache.all_rows())[:, : self.model.measured]
        return torch.where(measured.isnan(), estimates, measured)

    def _batch(self, examples: Rows) -> Batch:
        count = len(examples)
        rows = self._rows[examples]
        if len(self._unlabelled):
            wanted = math.ceil(count * self._unlabelled_share)
            drawn = torch.randint(len(self._unlabelled), (wanted,))
            rows = np.append(rows, self._unlabelled[drawn.numpy()])
        plain = self._cache.images(rows, self._device)
        images = augment(plain, self._config.augment)
        if len(rows) > count and self._config.clap.consistency:
            images[count:] = with_a_patch_hidden(images[count:])
        return Batch(
            rows=rows,
            labelled=count,
            plain=plain,
            images=images,
            labels=self._labels[examples],
            filled_labels=self._filled_labels[examples],
            measured=self._measured[rows],
        )

    def _forward(self, batch: Batch) -> Outputs:
        model = self.model
        core, features = model.encode(batch.images)
        labelled_core = model.encode_labelled(batch.images, features, batch.filled_labels)
        style = model.style(features.style)
        z = core.sample()
        labelled_z = labelled_core.sample()
        # Each branch decodes half of the labelled images: the same expected loss at half the cost.
        half = batch.labelled // 2
        decoded = torch.cat([z[:half], labelled_z[half:], z[batch.labelled :]])
        pictures = model.decode(model.with_measurements(decoded, batch.measured), style.sample())
        # Only its measurements may shape a measured concept, or it would stop meaning its name.
        z = model.with_measurements(z, core.mean[:, : model.measured].detach())
        means = model.with_measurements(core.mean, z[:, : model.measured])
        return Outputs(core, labelled_core, style, z, means, pictures, model.classify(z))

    def _elbo_terms(self, batch: Batch, out: Outputs) -> dict[str, Tensor]:
        """Eq. 3 of the paper. Both branches have the first two terms, so those count twice."""
        model, config = self.model, self._config.clap
        free = model.free()
        logits = out.logits[: batch.labelled]
        return {
            "reconstruction": 2 * loss.reconstruction(out.pictures, batch.images, config),
            "style_kl": 2 * loss.style_kl(out.style),
            "mixture_kl": loss.mixture_kl(
                out.core, out.z, model.prior(self._combinations), self._shares, free
            ),
            "label_kl": loss.gaussian_kl(out.labelled_core, model.prior(batch.filled_labels))
            @ free,
            "prediction": loss.prediction(
                logits, batch.labels, self._exclusive, config.label_smoothing
            ),
        }

    def _penalties(self, batch: Batch, out: Outputs, norms: Tensor) -> dict[str, Tensor]:
        """For few concepts, and independent ones."""
        means = out.means[: batch.labelled]
        power = self._config.clap.sparsity_power
        return {
            "sparsity": loss.group_sparsity(norms, power, self.model.free()),
            "dependence": loss.dependence(means * self.model.active, batch.filled_labels),
        }

    def _consistency(self, batch: Batch, out: Outputs) -> Tensor:
        with inference_mode(self.model, self._config):
            posterior, _ = self.model.encode(batch.plain[batch.labelled :])
            guessed = self.model.classify(posterior.mean)
        logits = out.logits[batch.labelled :]
        smoothing = self._config.clap.label_smoothing
        return self._unlabelled_share * loss.consistency(
            logits, guessed, self._exclusive, smoothing
        )

    def _terms(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        """The unweighted terms of the loss, and each concept's group norm."""
        with autocast(self._device, self._config.mixed_precision):
            out = self._forward(batch)
        # Times the spread, or latents would just grow as their weights shrink.
        norms = self.model.group_norms() * out.z.std(0)
        terms = self._elbo_terms(batch, out) | self._penalties(batch, out, norms)
        if self.model.measured:
            terms["measurement"] = _distance(out, batch.measured)
        if self._guide.factors is not None:
            terms["factors"] = _distance(out, self._guide.factors[batch.rows])
        if len(batch.rows) > batch.labelled and self._config.clap.consistency:
            terms["consistency"] = self._consistency(batch, out)
        return terms, norms

    def _weights(self, progress: float) -> dict[str, float]:
        config = self._config.clap
        kl = ramp(progress, *_KL_RAMP)
        consistency = ramp(progress, *_CONSISTENCY_RAMP)
        return {
            "reconstruction": 1,
            "style_kl": kl,
            "mixture_kl": kl,
            "label_kl": kl,
            "dependence": kl * config.independence,
            "prediction": config.label_weight,
            "measurement": config.label_weight * config.measurement,
            "factors": config.label_weight * config.factors,
            "consistency": config.label_weight * config.consistency * consistency,
            "sparsity": config.sparsity * ramp(progress, *_SPARSITY_RAMP),
        }

    def step(self, examples: Rows, progress: float) -> dict[str, Tensor]:
        self._guide.before_step(progress)
        terms, norms = self._terms(self._batch(examples))
        weights = self._weights(progress)
        total = torch.stack([weights[name] * term for name, term in terms.items()]).sum()
        rate = self._config.learning_rate * self._config.rate(progress)
        if tuning := self.optimizers.get("backbone"):
            lower_rate = rate * self._config.clap.backbone_rate
            self.optimizers["model"].step_with(tuning, total, rate, lower_rate)
        else:
            self.optimizers["model"].step(total, rate)
        self._guide.after_step(progress)
        is_time = _SWITCH_OFF_FROM <= progress < _SWITCH_OFF_UNTIL
        if self._prunes and self._guide.factors is None and is_time:
            self._switch_off_weak_concepts(norms)
        return terms

    def _switch_off_weak_concepts(self, norms: Tensor) -> None:
        model = self.model
        norms = processes.averaged(norms) * model.active
        kept = norms >= self._config.clap.switch_off_below * norms.max()
        model.active[model.measured :] *= kept[model.measured :]

    def _means(self, rows: Rows) -> Tensor:
        """(images, latents): the means of q(z_c | x)."""
        batches = self._cache.batches(rows, self._device)
        return torch.cat([self.model.encode(images)[0].mean for images in batches])

    def validate(self, progress: float) -> dict[str, float]:
        model = self.model
        rows = self._cache.labelled("val", most=_VALIDATION_IMAGES)
        means = self._means(rows)
        targets = torch.tensor(self._cache.targets[rows])
        logits = model.classify(means).cpu()
        figures = {
            "concepts": model.active.sum().item(),
            "loss": loss.prediction(logits, targets, self._exclusive).item(),
            **validation_figures(logits, targets.numpy(), self._exclusive),
        }
        errors = (means[:, : model.measured] - self._measured[rows]).square()
        if errors.isfinite().any():
            figures["measurement error"] = errors.nanmean().item()
        # Earlier models still have concepts that should go, or lack the guide's last fit.
        settled = _SWITCH_OFF_UNTIL if self._guide.factors is None else 1
        if progress >= settled:
            cost = figures["loss"] + figures.get("measurement error", 0)
            figures["score"] = figures.get("top-1", figures["auroc"]) - 0.01 * cost
        return figures

    def traversals(self) -> dict[str, Tensor]:
        model = self.model
        rows = self._cache.rows("val", most=256)
        means = self._means(rows)
        _, features = model.encode(self._cache.images(rows[:1], self._device))
        style = model.style(features.style).mean
        swept = sweeps(means[0], means.quantile(0.01, dim=0), means.quantile(0.99, dim=0))
        pictures = {}
        for latent, codes in enumerate(swept):
            if model.active[latent]:
                title = concept_title(latent, self._config.clap.measured)
                pictures[title] = model.decode(codes, style.expand(len(codes), -1)).sigmoid()
        return pictures


def _commonest_combinations(labels: Tensor) -> tuple[Tensor, Tensor]:
    """The mixture prior's components: rows of labels, and each one's share among them."""
    combinations, counts = labels.unique(dim=0, return_counts=True)
    commonest = counts.argsort(descending=True, stable=True)[:_MOST_COMPONENTS]
    return combinations[commonest], counts[commonest] / counts[commonest].sum()


def _distance(out: Outputs, values: Tensor) -> Tensor:
    """How far both branches' first latents are from the values, which have a row an image."""
    labelled = len(out.labelled_core.mean)
    unlabelled_branch = loss.measurement(out.core, values)
    return unlabelled_branch + loss.measurement(out.labelled_core, values[:labelled])
