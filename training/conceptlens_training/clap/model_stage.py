"""CLAP's first stage: the autoencoder with its head."""

import math

import numpy as np
import torch
from torch import Tensor

from conceptlens.evaluation.scores import mean_auroc

from .. import processes
from ..augment import augment, with_a_patch_hidden
from ..cache import Cache, Rows, to_tensor
from ..loop import Stage, only_looking
from ..optimizer import Optimizer
from ..run import Run
from . import loss
from .guide import Guide
from .model import new_model
from .standard import sweeps

# Shares of the training. Sparsity waits until the concepts have had a chance to become useful.
_KL_RAMP, _SPARSITY_RAMP, _SWITCH_OFF = (0.0, 0.1), (0.15, 0.3), (0.25, 0.6)
_CONSISTENCY_RAMP = (0.1, 0.4)
_MOST_COMPONENTS, _VALIDATION_IMAGES = 2048, 5000


def _ramp(progress: float, start: float, end: float) -> float:
    return min(max((progress - start) / (end - start), 0), 1)


class ModelStage(Stage):
    name = "model"

    def __init__(self, run: Run, cache: Cache, device: torch.device) -> None:
        record = run.record
        self._config = config = record.config
        self._cache, self._device, self._rows = cache, device, cache.labelled("train")
        self._unlabelled = np.setdiff1d(cache.rows("train"), self._rows)
        self._unlabelled_share = min(1, len(self._unlabelled) / len(self._rows))
        self._exclusive = record.task == "exclusive"
        self.steps, self.batch_size = config.steps, config.batch_size
        self.examples = len(self._rows)
        self.networks = self.model = model = new_model(record).to(device)
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if config.compile:
            model.backbone.compile(dynamic=False)
            model.decoder.compile(dynamic=False)
        muon = config.optimizer == "muon"
        self.optimizers = {"model": Optimizer(model.parameters(), muon, config.weight_decay, 0.9)}

        self._labels = torch.tensor(cache.targets[self._rows], device=device)
        prevalence = self._labels.nanmean(0).nan_to_num()
        # The prior and the labelled encoder take an unknown label at its prevalence.
        self._filled = torch.where(self._labels.isnan(), prevalence, self._labels)
        combinations, counts = self._filled.unique(dim=0, return_counts=True)
        commonest = counts.argsort(descending=True, stable=True)[:_MOST_COMPONENTS]
        self._combinations = combinations[commonest]
        self._shares = counts[commonest] / counts[commonest].sum()
        self._prunes = bool(config.clap.sparsity) and not record.parent
        if record.parent:
            model.load_state_dict(run.inherited("clap.model."))
        else:
            model.set_units(cache.measured[cache.rows("train")])
            if not self._exclusive:
                model.head.bias.data = prevalence.logit(eps=1e-4)
        self._measured = model.in_latent_units(cache.measured)
        if record.parent and model.measured:  # without a measurement, it keeps the parent's sense
            with only_looking(model, self._config):
                estimates = self._means(np.arange(len(cache.splits)))[:, : model.measured]
            self._measured = torch.where(self._measured.isnan(), estimates, self._measured)
        self._guide = Guide(model, run, cache)

    def _weights(self, progress: float) -> dict[str, float]:
        config, kl = self._config.clap, _ramp(progress, *_KL_RAMP)
        return {
            "reconstruction": 1,
            **dict.fromkeys(("style_kl", "mixture_kl", "label_kl"), kl),
            "dependence": kl * config.independence,
            "prediction": config.label_weight,
            "measurement": config.label_weight * config.measurement,
            "factors": config.label_weight * config.factors,
            "consistency": config.label_weight
            * config.consistency
            * _ramp(progress, *_CONSISTENCY_RAMP),
            "sparsity": config.sparsity * _ramp(progress, *_SPARSITY_RAMP),
        }

    def _terms(self, examples: Rows) -> tuple[dict[str, Tensor], Tensor]:
        """The terms of the loss, and each concept's group norm.

        Unlabelled images, if there are any, follow the labelled ones in the batch.
        """
        model, config, count = self.model, self._config.clap, len(examples)
        rows = self._rows[examples]
        if len(self._unlabelled):
            drawn = torch.randint(
                len(self._unlabelled), (math.ceil(count * self._unlabelled_share),)
            )
            rows = np.append(rows, self._unlabelled[drawn.numpy()])
        plain = to_tensor(self._cache.pixels[rows], self._device)
        images = augment(plain, self._config.augment)
        if len(rows) > count and config.consistency:
            images[count:] = with_a_patch_hidden(images[count:])
        labels, filled, measured = (
            self._labels[examples],
            self._filled[examples],
            self._measured[rows],
        )

        core, features = model.encode(images)
        labelled_core = model.encode_labelled(images, features, filled)
        style = model.style(features.style)
        z, labelled_z = core.sample(), labelled_core.sample()
        # Each branch decodes half of the labelled images: the same expected loss at half the cost.
        half = count // 2
        decoded = torch.cat([z[:half], labelled_z[half:], z[count:]])
        pictures = model.decode(model.with_measurements(decoded, measured), style.sample())
        # Only its measurements may shape a measured concept, or it would stop meaning its name.
        z = model.with_measurements(z, core.mean[:, : model.measured].detach())
        means = model.with_measurements(core.mean, z[:, : model.measured])
        logits, free = model.classify(z), model.free()

        norms = model.group_norms() * z.std(0)  # or latents would just grow as their weights shrink
        terms = {
            "reconstruction": 2 * loss.reconstruction(pictures, images, config),
            "style_kl": 2 * loss.style_kl(style),
            "mixture_kl": loss.mixture_kl(
                core, z, model.prior(self._combinations), self._shares, free
            ),
            "label_kl": loss.gaussian_kl(labelled_core, model.prior(filled)) @ free,
            "prediction": loss.prediction(
                logits[:count], labels, self._exclusive, config.label_smoothing
            ),
            "sparsity": loss.group_sparsity(norms, config.sparsity_power, free),
            "dependence": loss.dependence(means[:count] * model.active, filled),
        }
        if model.measured:
            terms["measurement"] = loss.measurement(core, measured) + loss.measurement(
                labelled_core, measured[:count]
            )
        if (factors := self._guide.factors) is not None:
            terms["factors"] = loss.measurement(core, factors[rows]) + loss.measurement(
                labelled_core, factors[rows[:count]]
            )
        if len(rows) > count and config.consistency:
            with only_looking(model, self._config):
                guessed = model.classify(model.encode(plain[count:])[0].mean)
            terms["consistency"] = self._unlabelled_share * loss.consistency(
                logits[count:], guessed, self._exclusive, config.label_smoothing
            )
        return terms, norms

    def step(self, examples: Rows, progress: float) -> dict[str, Tensor]:
        self._guide.before_step(progress)
        model, (terms, norms), weights = self.model, self._terms(examples), self._weights(progress)
        total = torch.stack([weights[name] * term for name, term in terms.items()]).sum()
        self.optimizers["model"].step(
            total, self._config.learning_rate * self._config.rate(progress)
        )
        self._guide.after_step(progress)
        prunes = self._prunes and self._guide.factors is None
        if prunes and _SWITCH_OFF[0] <= progress < _SWITCH_OFF[1]:
            norms = processes.averaged(norms) * model.active
            kept = norms >= self._config.clap.switch_off_below * norms.max()
            model.active[model.measured :] *= kept[model.measured :]
        return terms

    def _means(self, rows: Rows) -> Tensor:
        chunks = (to_tensor(chunk, self._device) for chunk in self._cache.chunks(rows))
        return torch.cat([self.model.encode(each)[0].mean for each in chunks])

    def validate(self, progress: float) -> dict[str, float]:
        model, rows = self.model, self._cache.labelled("val", most=_VALIDATION_IMAGES)
        means, targets = self._means(rows), torch.tensor(self._cache.targets[rows])
        logits = model.classify(means).cpu()
        ranked = logits.log_softmax(1) if self._exclusive else logits
        figures = {
            "concepts": model.active.sum().item(),
            "loss": loss.prediction(logits, targets, self._exclusive).item(),
            "auroc": mean_auroc(targets.numpy(), ranked.numpy()) or 0,
        }
        if self._exclusive:
            figures["top-1"] = (logits.argmax(1) == targets.argmax(1)).float().mean().item()
        errors = (means[:, : model.measured] - self._measured[rows]).square()
        if errors.isfinite().any():
            figures["measurement error"] = errors.nanmean().item()
        # Earlier models still have concepts that should go, or lack the guide's last fit.
        if progress >= (_SWITCH_OFF[1] if self._guide.factors is None else 1):
            cost = figures["loss"] + figures.get("measurement error", 0)
            figures["score"] = figures.get("top-1", figures["auroc"]) - 0.01 * cost
        return figures

    def traversals(self) -> dict[str, Tensor]:
        model, rows = self.model, self._cache.rows("val", most=256)
        means = self._means(rows)
        image = to_tensor(self._cache.pixels[rows[:1]], self._device)
        style = model.style(model.encode(image)[1].style).mean
        codes = sweeps(means[0], means.quantile(0.01, dim=0), means.quantile(0.99, dim=0))
        return {
            f"c{latent}": model.decode(each, style.expand(len(each), -1)).sigmoid()
            for latent, each in enumerate(codes)
            if model.active[latent]
        }
