"""Trains the editor against the frozen encoder. No label is used, and no prediction changes."""

import copy
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...core.journal import concept_title
from ...core.loop import Stage
from ...core.optimizer import Optimizer
from ...core.precision import autocast
from ...core.run import Run, load_weights
from ...data.augment import AugmentConfig, augment, perturb
from ...data.cache import Cache, Rows
from . import loss
from .config import ClapTraining
from .editor import Critic, Editor
from .standard import StandardClap, sweeps

_SWAPPED = 0.6  # of a batch gets all of another image's concepts; the rest gets one concept moved
_AVERAGING = 0.02
_CRITIC_VIEW = AugmentConfig(shift=0.1, light=0.1)


def new_editor(run: Run[ClapTraining], concepts: int) -> Editor:
    preprocessing = run.record.preprocessing
    return Editor(concepts, preprocessing.channels, preprocessing.size, run.config.editor.width)


def inherited_editor(run: Run[ClapTraining], clap: StandardClap) -> dict[str, Tensor]:
    """The stored weights of the parent's editor, if any, made to take this model's activations."""
    parent = run.inherited()
    weights = {name: each for name, each in parent.items() if name.startswith("editor.")}
    if weights:
        by_latent = weights["editor.gates.0.weight"] @ parent["clap.select"] / parent["clap.spread"]
        moved = (clap.mean.cpu() - parent["clap.mean"]) * clap.model.active.cpu()
        weights["editor.gates.0.weight"] = by_latent * clap.spread.cpu() @ clap.select.cpu().T
        weights["editor.gates.0.bias"] += by_latent @ moved
    return weights


def _grain(images: Tensor) -> Tensor:
    """The strength of pixel-to-pixel alternation along each axis, in patches of 4 x 4."""
    bends = (F.pad(images.diff(2, 2), (0, 0, 1, 1)), F.pad(images.diff(2, 3), (1, 1)))
    return F.avg_pool2d(torch.cat(bends, 1).abs(), 4) / 4


def _fit_texture(clap: StandardClap, cache: Cache, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each texture feature's spread over real images, and how it moves with each activation."""
    all_codes, all_textures = [], []
    for images in cache.batches(cache.rows("train", most=2048), device):
        code, features = clap.encode(images)
        all_codes.append(code)
        all_textures.append(features.texture())
    codes = torch.cat(all_codes)
    codes = codes - codes.mean(0)
    textures = torch.cat(all_textures)
    textures = textures - textures.mean(0)
    ridge = 0.02 * len(codes) * torch.eye(codes.shape[1], device=device)
    spread = textures.std(0, correction=0)
    slopes = torch.linalg.solve(codes.T @ codes + ridge, codes.T @ textures)
    return spread + 0.1 * spread.mean() + 1e-6, slopes


@dataclass(frozen=True)
class _Edit:
    """What the editor is asked to do to a batch."""

    images: Tensor
    texture: Tensor
    """Of the images."""
    old: Tensor
    new: Tensor
    """The activations that the pictures should have."""
    weights: Tensor
    """How much each of those counts."""
    swapped: Tensor
    """1 for each image that gets all the activations of the one before it."""


class EditorStage(Stage):
    name = "editor"

    def __init__(
        self, run: Run[ClapTraining], clap: StandardClap, cache: Cache, device: torch.device
    ) -> None:
        self._config = run.config
        self._clap = clap
        self._cache = cache
        self._device = device
        self._rows = cache.rows("train")
        self._exclusive = run.record.task == "exclusive"
        self.steps = run.config.editor_steps
        self.batch_size = run.config.editor.batch_size
        self.examples = len(self._rows)
        self._build_networks(run)

        varied = run.config.augment
        # With shortcuts replaced, the critic doesn't ask for what the encoder ignores.
        still = {"shift": 0.03, "zoom": 0, "rotate": 0, "light": 0, "noise": 0}
        self._real_view = varied.model_copy(update=still)
        # The encoder sees each picture moved, rescaled and noisy, so that no fine pattern can
        # carry the concepts.
        self._encoder_view = AugmentConfig(
            flips=varied.flips, zoom=max(0.05, varied.zoom / 2), rotate=5, light=0.05, noise=0.03
        )
        self._texture_spread, self._texture_slopes = _fit_texture(clap, cache, device)
        if run.config.compile:
            self._editor.compile(dynamic=False)
            clap.model.backbone.compile(dynamic=False)

    def _build_networks(self, run: Run[ClapTraining]) -> None:
        """The editor that learns, its running average, which is the one exported, and a critic."""
        config, preprocessing = run.config.editor, run.record.preprocessing
        concepts = len(self._clap.live)
        self._editor = new_editor(run, concepts)
        self._critic = Critic(concepts, preprocessing.channels, preprocessing.size, config.width)
        self._reader: nn.Module | None = None
        if config.second_opinion:  # reads activations from the critic's features
            self._reader = nn.Linear(7 * config.width, concepts)
            self._critic.activation_reader = self._reader
        if run.record.lineage.parent and (inherited := inherited_editor(run, self._clap)):
            load_weights(self._editor, inherited, prefix="editor.")
        self._average = copy.deepcopy(self._editor)
        parts = {"editor": self._average, "learner": self._editor, "critic": self._critic}
        self.networks = nn.ModuleDict(parts).to(self._device)
        self.networks.to(memory_format=torch.channels_last)
        muon = run.config.optimizer == "muon"
        self.optimizers = {
            name: Optimizer(parts[name].parameters(), muon, weight_decay=0.01, momentum=0.6)
            for name in ("learner", "critic")
        }

    def _autocast(self) -> torch.autocast:
        return autocast(self._device, self._config.mixed_precision)

    def _random_edit(self, examples: Rows) -> _Edit:
        images = augment(self._cache.images(self._rows[examples], self._device), self._real_view)
        old, features = self._clap.encode(images)
        count, concepts = old.shape
        swapped = (torch.arange(count, device=old.device) < count * _SWAPPED).float()
        chosen = F.one_hot(torch.randint(concepts, (count,), device=old.device), concepts).float()
        place = (1 - torch.cos(torch.pi * torch.rand_like(old))) / 2  # mostly near the range's ends
        moved = torch.lerp(old, torch.lerp(self._clap.low, self._clap.high, place), chosen)
        return _Edit(
            images=images,
            texture=features.texture(),
            old=old,
            new=torch.lerp(moved, old.roll(1, 0), swapped[:, None]),
            weights=1 + chosen * (1 - swapped[:, None]) * (concepts - 1) / 2,
            swapped=swapped,
        )

    def _agreement(self, found: Tensor, wanted: Tensor) -> Tensor:
        """The cross-entropy between the labels' probabilities for two sets of activations."""
        logits = self._clap.classify(found)
        target = self._clap.classify(wanted)
        probabilities = target.softmax(1) if self._exclusive else target.sigmoid()
        return loss.prediction(logits, probabilities, self._exclusive)

    def _wanted_texture(self, edit: _Edit) -> Tensor:
        """The image's own, moved with the activations; for a swap, halfway to the donor's."""
        moved = edit.texture + (edit.new - edit.old) @ self._texture_slopes
        return torch.lerp(moved, edit.texture.roll(1, 0), edit.swapped[:, None] / 2)

    def _editor_terms(self, edit: _Edit) -> tuple[dict[str, Tensor], Tensor]:
        """The terms, named as their weights in the config; and the pictures that the critic saw."""
        with self._autocast():
            change = self._editor(edit.images, edit.old, edit.new)
        pictures = (edit.images + change).clamp(0, 1)
        for_encoder = perturb(pictures, self._encoder_view)
        with self._autocast():
            found, features = self._clap.encode(for_encoder)
        for_critic = perturb(pictures, _CRITIC_VIEW)
        with self._autocast():
            scores, critic_features = self._critic(for_critic, edit.new, edit.swapped)
        cycle = F.smooth_l1_loss(found, edit.new, reduction="none", beta=0.5)
        terms = {
            "cycle": (cycle * edit.weights).mean(),
            "agreement": self._agreement(found, edit.new),
        }
        texture_error = (features.texture() - self._wanted_texture(edit)) / self._texture_spread
        terms["texture"] = texture_error.square().mean()
        terms["realism"] = _critic_loss(scores, real=True)
        terms["grain"] = F.relu(_grain(pictures) - _grain(edit.images)).mean()
        size = change.abs().mean()
        clipped = (edit.images + change - pictures).abs().mean()
        terms["restraint"] = size + 4 * clipped
        if self._reader:
            terms["second_opinion"] = self._agreement(self._reader(critic_features), edit.new)
        return terms, for_critic.detach()

    def _critic_term(self, edit: _Edit, fakes: Tensor) -> Tensor:
        with self._autocast():
            scores, _ = self._critic(fakes, edit.new, edit.swapped)
        term = _critic_loss(scores, real=False)
        reals = perturb(edit.images, _CRITIC_VIEW)
        with self._autocast():
            scores, features = self._critic(reals, edit.old, edit.swapped)
        term = term + _critic_loss(scores, real=True)
        if self._reader:
            term = term + 2 * self._agreement(self._reader(features), edit.old)
        return term

    def _update_average(self, progress: float) -> None:
        weight = max(_AVERAGING, 1 / (1 + progress * self.steps))
        current = self._editor.state_dict()
        for name, average in self._average.state_dict().items():
            if average.is_floating_point():
                average.lerp_(current[name], weight)

    def step(self, examples: Rows, progress: float) -> dict[str, Tensor]:
        config = self._config.editor
        rate = config.learning_rate * self._config.rate(progress)
        edit = self._random_edit(examples)
        terms, fakes = self._editor_terms(edit)
        total = torch.stack([getattr(config, name) * term for name, term in terms.items()]).sum()
        self.optimizers["learner"].step(total, rate)
        terms["critic"] = self._critic_term(edit, fakes)
        self.optimizers["critic"].step(terms["critic"], rate)
        self._update_average(progress)
        return terms

    def validate(self, progress: float) -> dict[str, float]:
        images = self._cache.images(self._cache.rows("val", most=256), self._device)
        images = images[torch.randperm(len(images))]
        old, _ = self._clap.encode(images)
        new = old.roll(1, 0)
        found, _ = self._clap.encode((images + self._average(images, old, new)).clamp(0, 1))
        same_label = self._clap.classify(found).argmax(1) == self._clap.classify(new).argmax(1)
        figures = {
            "activation error": (found - new).abs().mean().item(),
            "same label": same_label.float().mean().item(),
        }
        # Artefacts can win these figures, so they don't choose the checkpoint: the last is kept.
        if progress == 1:
            figures["score"] = 0
        return figures

    def traversals(self) -> dict[str, Tensor]:
        clap = self._clap
        image = self._cache.images(self._cache.rows("val", most=1), self._device)
        old, _ = clap.encode(image)
        pictures = {}
        for latent, new in zip(clap.live, sweeps(old[0], clap.low, clap.high), strict=True):
            change = self._average(image.expand(len(new), -1, -1, -1), old.expand_as(new), new)
            pictures[concept_title(latent, self._config.clap.measured)] = image + change
        return pictures


def _critic_loss(scores: list[Tensor], real: bool) -> Tensor:
    return torch.stack([F.softplus(-each if real else each).mean() for each in scores]).sum()
