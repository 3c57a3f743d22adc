"""Training CLAP: first the model, then the editor that draws its concepts on real images."""

import torch
from torch import Tensor

from conceptlens.evaluation.scores import mean_auroc
from conceptlens.progress import Reporter

from ..augment import augment
from ..cache import Cache, Rows, to_tensor
from ..loop import Stage, train_stage
from ..optimizer import Optimizer
from ..run import Run, RunRecord
from . import loss
from .editor_stage import EditorStage, editor_steps, inherited_editor
from .model import Clap
from .standard import StandardClap

# Shares of the training. Sparsity waits until the concepts have had a chance to become useful.
_KL_RAMP, _SPARSITY_RAMP, _SWITCH_OFF = (0.0, 0.1), (0.15, 0.3), (0.25, 0.6)
_MOST_COMPONENTS = 2048


def _ramp(progress: float, start: float, end: float) -> float:
    return min(max((progress - start) / (end - start), 0), 1)


def new_model(record: RunRecord) -> Clap:
    recipe = record.preprocessing
    return Clap(record.config.clap, recipe.channels, recipe.size, len(record.labels))


class ModelStage(Stage):
    name = "model"

    def __init__(self, run: Run, cache: Cache, device: torch.device) -> None:
        record = run.record
        self._config = config = record.config
        self._cache, self._device, self._rows = cache, device, cache.rows("train")
        self._exclusive = record.task == "exclusive"
        self.steps, self.batch_size, self.examples = (
            config.steps,
            config.batch_size,
            len(self._rows),
        )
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
        elif not self._exclusive:
            model.head.bias.data = prevalence.logit(eps=1e-4)

    def step(self, examples: Rows, progress: float) -> dict[str, Tensor]:
        model, config = self.model, self._config.clap
        images = to_tensor(self._cache.pixels[self._rows[examples]], self._device)
        images = augment(images, self._config.augment)
        labels, filled = self._labels[examples], self._filled[examples]

        core, features = model.encode(images)
        labelled_core = model.encode_labelled(images, features, filled)
        style = model.style(features.style)
        z, labelled_z = core.sample(), labelled_core.sample()
        # Each branch decodes half of the batch: the same expected loss at half the cost.
        half = len(images) // 2
        drawn = model.decode(torch.cat([z[:half], labelled_z[half:]]), style.sample())

        live = model.active.bool()
        norms = model.group_norms() * z.std(0)  # or latents would just grow as their weights shrink
        terms = {
            "reconstruction": 2 * loss.reconstruction(drawn, images, config),
            "style_kl": 2 * loss.style_kl(style),
            "mixture_kl": loss.mixture_kl(
                core, z, model.prior(self._combinations), self._shares, model.active
            ),
            "label_kl": loss.gaussian_kl(labelled_core, model.prior(filled)) @ model.active,
            "prediction": loss.prediction(
                model.classify(z), labels, self._exclusive, config.label_smoothing
            ),
            "sparsity": loss.group_sparsity(norms[live], config.sparsity_power),
            "dependence": loss.dependence(core.mean[:, live], filled),
        }
        kl = terms["style_kl"] + terms["mixture_kl"] + terms["label_kl"]
        total = (
            terms["reconstruction"]
            + _ramp(progress, *_KL_RAMP) * (kl + config.independence * terms["dependence"])
            + config.label_weight * terms["prediction"]
            + _ramp(progress, *_SPARSITY_RAMP) * config.sparsity * terms["sparsity"]
        )
        self.optimizers["model"].step(
            total, self._config.learning_rate * self._config.rate(progress)
        )
        if self._prunes and _SWITCH_OFF[0] <= progress < _SWITCH_OFF[1]:
            model.active *= norms >= config.switch_off_below * norms[live].max()
        return terms

    def validate(self, progress: float) -> dict[str, float]:
        model, rows = self.model, self._cache.rows("val", most=5000)
        with torch.compiler.set_stance("force_eager"):
            chunks = (to_tensor(chunk, self._device) for chunk in self._cache.chunks(rows))
            logits = torch.cat(
                [model.classify(model.encode(each)[0].mean) for each in chunks]
            ).cpu()
        targets = torch.tensor(self._cache.targets[rows])
        ranked = logits.log_softmax(1) if self._exclusive else logits
        figures = {
            "concepts": model.active.sum().item(),
            "loss": loss.prediction(logits, targets, self._exclusive).item(),
            "auroc": mean_auroc(targets.numpy(), ranked.numpy()) or 0,
        }
        if self._exclusive:
            figures["top-1"] = (logits.argmax(1) == targets.argmax(1)).float().mean().item()
        if progress >= _SWITCH_OFF[1]:  # earlier models still have concepts that should go
            figures["score"] = figures.get("top-1", figures["auroc"]) - 0.01 * figures["loss"]
        return figures


def train_clap(run: Run, cache: Cache, device: torch.device, reporter: Reporter) -> None:
    train_stage(ModelStage(run, cache, device), run, reporter)
    if editor_steps(run.record.config):
        clap = trained_model(run, cache, device)
        torch.manual_seed(run.record.config.seed)
        stage = EditorStage(run.record, clap, cache, device)
        if run.record.parent and (weights := inherited_editor(run, clap)):
            for part in ("editor", "learner"):
                stage.networks.get_submodule(part).load_state_dict(weights)
        train_stage(stage, run, reporter)


def trained_model(run: Run, cache: Cache, device: torch.device) -> StandardClap:
    model = new_model(run.record).to(device)
    model.load_state_dict(run.load("model", "best"))
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return StandardClap(model, cache)
