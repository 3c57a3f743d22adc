"""Trains the editor against the frozen encoder. No label is used, and no prediction changes."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..augment import AugmentConfig, augment, perturb
from ..cache import Cache, Rows, to_tensor
from ..config import TrainConfig
from ..loop import Stage
from ..optimizer import Optimizer
from ..run import Run, RunRecord
from . import loss
from .editor import Critic, Editor
from .standard import StandardClap, sweeps

_SWAPPED = 0.6  # of a batch gets all of another image's concepts; the rest gets one concept moved
_AVERAGING = 0.02
_CRITIC_VIEW = AugmentConfig(shift=0.1, light=0.1)


def editor_steps(config: TrainConfig) -> int:
    return round(config.steps * config.editor.steps_ratio)


def new_editor(record: RunRecord, concepts: int) -> Editor:
    recipe = record.preprocessing
    return Editor(concepts, recipe.channels, recipe.size, record.config.editor.width)


def inherited_editor(run: Run, clap: StandardClap) -> dict[str, Tensor]:
    """The parent's editor, if it has one, made to take this model's activations."""
    weights = run.inherited("editor.")
    if weights:
        parent, first = run.inherited("clap."), weights["code.0.weight"]
        by_latent = first @ parent["select"] / parent["spread"]
        weights["code.0.weight"] = by_latent * clap.spread.cpu() @ clap.select.cpu().T
        weights["code.0.bias"] += by_latent @ (
            (clap.mean.cpu() - parent["mean"]) * clap.model.active.cpu()
        )
    return weights


def _grain(images: Tensor) -> Tensor:
    """The strength of pixel-to-pixel alternation along each axis, in patches of 4 x 4."""
    bends = (F.pad(images.diff(2, 2), (0, 0, 1, 1)), F.pad(images.diff(2, 3), (1, 1)))
    return F.avg_pool2d(torch.cat(bends, 1).abs(), 4) / 4


def _fit_texture(clap: StandardClap, cache: Cache, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each texture feature's spread over real images, and how it moves with each activation."""
    chunks = cache.chunks(cache.rows("train", most=2048))
    encoded = (clap.encode(to_tensor(chunk, device)) for chunk in chunks)
    parts = zip(*((code, features.texture()) for code, features in encoded), strict=True)
    codes, textures = (whole - whole.mean(0) for whole in map(torch.cat, parts))
    ridge = 0.02 * len(codes) * torch.eye(codes.shape[1], device=device)
    spread = textures.std(0, correction=0)
    slopes = torch.linalg.solve(codes.T @ codes + ridge, codes.T @ textures)
    return spread + 0.1 * spread.mean() + 1e-6, slopes


class EditorStage(Stage):
    name = "editor"

    def __init__(
        self, record: RunRecord, clap: StandardClap, cache: Cache, device: torch.device
    ) -> None:
        self._config, recipe = record.config, record.preprocessing
        config, varied = record.config.editor, record.config.augment
        self._clap, self._cache, self._device, self._rows = clap, cache, device, cache.rows("train")
        self._exclusive = record.task == "exclusive"
        self.steps, self.batch_size = editor_steps(record.config), config.batch_size
        self.examples = len(self._rows)

        self._editor = new_editor(record, len(clap.live))
        self._critic = Critic(len(clap.live), recipe.channels, recipe.size, config.width)
        self._reader: nn.Module | None = None
        if config.second_opinion:  # reads activations from the critic's features
            self._reader = self._critic.reader = nn.Linear(7 * config.width, len(clap.live))
        self._average = copy.deepcopy(self._editor)
        parts = {"editor": self._average, "learner": self._editor, "critic": self._critic}
        self.networks = nn.ModuleDict(parts).to(device)
        self.networks.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        muon = record.config.optimizer == "muon"
        self.optimizers = {
            name: Optimizer(parts[name].parameters(), muon, weight_decay=0.01, momentum=0.6)
            for name in ("learner", "critic")
        }

        # With shortcuts replaced, the critic doesn't ask for what the encoder ignores.
        still = {"shift": 0.03, "zoom": 0, "rotate": 0, "light": 0, "noise": 0}
        self._real_view = varied.model_copy(update=still)
        # The encoder sees each picture moved, rescaled and noisy, so that no fine pattern can
        # carry the concepts.
        self._encoder_view = AugmentConfig(
            flips=varied.flips, zoom=max(0.05, varied.zoom / 2), rotate=5, light=0.05, noise=0.03
        )
        self._texture_spread, self._texture_slopes = _fit_texture(clap, cache, device)
        if record.config.compile:
            self._editor.compile(dynamic=False)
            clap.model.backbone.compile(dynamic=False)

    def _targets(self, old: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The activations to ask for, their weights, and which rows took the row before's."""
        count, concepts = old.shape
        swapped = (torch.arange(count, device=old.device) < count * _SWAPPED).float()
        one = F.one_hot(torch.randint(concepts, (count,), device=old.device), concepts).float()
        place = (1 - torch.cos(torch.pi * torch.rand_like(old))) / 2  # mostly near the range's ends
        moved = torch.lerp(old, torch.lerp(self._clap.low, self._clap.high, place), one)
        weights = 1 + one * (1 - swapped[:, None]) * (concepts - 1) / 2
        return torch.lerp(moved, old.roll(1, 0), swapped[:, None]), weights, swapped

    def _agreement(self, found: Tensor, wanted: Tensor) -> Tensor:
        logits, target = self._clap.classify(found), self._clap.classify(wanted)
        probabilities = target.softmax(1) if self._exclusive else target.sigmoid()
        return loss.prediction(logits, probabilities, self._exclusive)

    def step(self, examples: Rows, progress: float) -> dict[str, Tensor]:
        config = self._config.editor
        rate = config.learning_rate * self._config.rate(progress)
        images = to_tensor(self._cache.pixels[self._rows[examples]], self._device)
        images = augment(images, self._real_view)
        old, real_features = self._clap.encode(images)
        new, weights, swapped = self._targets(old)

        change = self._editor(images, old, new)
        pictures = (images + change).clamp(0, 1)
        found, features = self._clap.encode(perturb(pictures, self._encoder_view))
        own = real_features.texture()
        texture = own + (new - old) @ self._texture_slopes
        texture = torch.lerp(texture, own.roll(1, 0), swapped[:, None] / 2)
        shown = perturb(pictures, _CRITIC_VIEW)
        scores, seen = self._critic(shown, new, swapped)
        terms = {
            "cycle": (F.smooth_l1_loss(found, new, reduction="none", beta=0.5) * weights).mean(),
            "agreement": self._agreement(found, new),
            "texture": ((features.texture() - texture) / self._texture_spread).square().mean(),
            "realism": _critic_loss(scores, real=True),
            "grain": F.relu(_grain(pictures) - _grain(images)).mean(),
            "restraint": change.abs().mean() + 4 * (images + change - pictures).abs().mean(),
        }
        if self._reader:
            terms["second_opinion"] = self._agreement(self._reader(seen), new)
        total = torch.stack([getattr(config, name) * term for name, term in terms.items()]).sum()
        self.optimizers["learner"].step(total, rate)

        terms["critic"] = _critic_loss(self._critic(shown.detach(), new, swapped)[0], real=False)
        scores, seen = self._critic(perturb(images, _CRITIC_VIEW), old, swapped)
        terms["critic"] = terms["critic"] + _critic_loss(scores, real=True)
        if self._reader:
            terms["critic"] = terms["critic"] + 2 * self._agreement(self._reader(seen), old)
        self.optimizers["critic"].step(terms["critic"], rate)

        weight = max(_AVERAGING, 1 / (1 + progress * self.steps))
        states = (each.state_dict().values() for each in (self._average, self._editor))
        for average, current in zip(*states, strict=True):
            if average.is_floating_point():
                average.lerp_(current, weight)
        return terms

    def validate(self, progress: float) -> dict[str, float]:
        images = to_tensor(self._cache.pixels[self._cache.rows("val", most=256)], self._device)
        images = images[torch.randperm(len(images))]
        old = self._clap.encode(images)[0]
        new = old.roll(1, 0)
        found = self._clap.encode((images + self._average(images, old, new)).clamp(0, 1))[0]
        seen, wanted = (self._clap.classify(code).argmax(1) for code in (found, new))
        figures = {
            "activation error": (found - new).abs().mean().item(),
            "same label": (seen == wanted).float().mean().item(),
        }
        # Artefacts can win these figures, so they don't choose the checkpoint: the last is kept.
        return figures | ({"score": 0} if progress == 1 else {})

    def traversals(self) -> dict[str, Tensor]:
        clap = self._clap
        image = to_tensor(self._cache.pixels[self._cache.rows("val", most=1)], self._device)
        old = clap.encode(image)[0]
        return {
            f"c{latent}": image
            + self._average(image.expand(len(new), -1, -1, -1), old.expand_as(new), new)
            for latent, new in zip(clap.live, sweeps(old[0], clap.low, clap.high), strict=True)
        }


def _critic_loss(scores: list[Tensor], real: bool) -> Tensor:
    return torch.stack([F.softplus(-each if real else each).mean() for each in scores]).sum()
