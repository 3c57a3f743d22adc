"""Trains the painter against its critic. The backbone and the codebook stay as they are."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....backbones.backbone import Backbone
from ....core.journal import Frames, concept_title
from ....core.loop import Stage
from ....core.optimizer import Optimizer
from ....core.precision import autocast
from ....core.run import Run
from ....data.cache import Rows
from ..config import PartsTraining
from ..stage import activations_of
from .critic import Critic
from .exercises import ExerciseBook, Exercises, layout_of
from .layers import update_average
from .painter import Painter, brush, changed_cells, looks
from .planner import blurred
from .repainting import Repainting
from .sketcher import sketch_of

_SQUARE = 8  # cells a side; most steps train on such squares, at a third of the cost
_WHOLE_FROM = 0.93  # of the training
_SKETCHED = 1 / 4  # of each batch
_READING_SHARPNESS = 10.0  # softer than the codebook's, so that a far miss still has a gradient
_CRITIC_RATE = 2  # times the painter's
_MOST_SHOWN = 24  # concepts, on a training sheet
_FRAMES = 4

# The weights of the painter's terms, beside the critic's verdict.
_READING = 0.25
_KEEPING = 0.5
_KEEPING_BESIDE = 10.0
_LIKENESS = 3.0


def new_painter(run: Run[PartsTraining]) -> Painter:
    config = run.config
    return Painter(
        run.record.preprocessing.channels, config.parts.embedding, config.pictures.painter_width
    )


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    """Weighted. The weights may lack the values' first axes."""
    weights = weights.expand_as(values)
    return (values * weights).sum() / (weights.sum() + 1e-6)


def _cross_entropy(log_probabilities: Tensor, layout: Tensor) -> Tensor:
    """For each cell. Axis -3 is the prototypes', and stays with a length of 1."""
    return -(log_probabilities * layout).sum(-3, keepdim=True)


class PainterStage(Stage):
    name = "painter"
    validations = 10

    def __init__(
        self, run: Run[PartsTraining], painter: Painter, backbone: Backbone, book: ExerciseBook
    ) -> None:
        config = run.config
        self._config = config
        self._backbone = backbone
        self._book = book
        self._device = backbone.mean.device
        self._rows = book.cache.rows("train")
        self.examples = len(self._rows)
        self.steps = config.pictures.painter_steps
        self.batch_size = config.pictures.batch_size

        self._learner = painter
        self.painter = copy.deepcopy(self._learner).requires_grad_(False)
        """The running mean of the learner."""
        some = book.exercises(book.cache.rows("train", most=64), backbone.grid, sketched=0)
        examples = [some.images, *backbone.maps(some.images)]
        self._critic = Critic(examples, backbone.grid, some.old.shape[1], config.pictures.width)
        self._rarity = (some.old.mean((0, 2, 3)) + 0.005).pow(-0.75)[:, None, None]
        """Or the ground, which most cells show, would take all of the critic's attention."""

        parts = {"learner": self._learner, "painter": self.painter, "critic": self._critic}
        self.networks = nn.ModuleDict(parts)
        self.networks.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        muon = config.optimizer == "muon"
        self.optimizers = {
            "painter": Optimizer(self._learner.parameters(), muon, 0.02, momentum=0.7),
            "critic": Optimizer(self._critic.parameters(), muon, 0.02, momentum=0.5),
        }

    def _autocast(self) -> torch.autocast:
        return autocast(self._device, self._config.mixed_precision, on_cpu=True)

    def _painted(
        self, painter: Painter, batch: Exercises, changed: Tensor, sketched: int
    ) -> Tensor:
        """The first `sketched` images are painted anew from their sketches; the rest are edited."""
        images = batch.images.clone()
        codebook = self._book.model.codebook
        old, new = looks(codebook, batch.old), looks(codebook, batch.new)
        if sketched:
            sketches = sketch_of(images[:sketched], old.shape[2])
            sketches = sketches + 0.01 * torch.randn_like(sketches)
            images[:sketched] = F.interpolate(sketches, images.shape[2:], mode="bicubic")
            old[:sketched] = new[:sketched] = 0
        mask = brush(changed, images)
        with self._autocast():
            return images + painter(images, old, new, mask, torch.randn_like(mask))

    def _seen(self, images: Tensor) -> list[Tensor]:
        """What the critic sees: the images, and the backbone's maps.

        The noise hides what is too faint to outlast a JPEG file.
        """
        images = (images + 0.01 * torch.randn_like(images)).contiguous(
            memory_format=torch.channels_last
        )
        with self._backbone.autocast(self._config.mixed_precision):
            return [images, *self._backbone.maps(images)]

    def _verdicts(self, seen: list[Tensor], grid: int) -> Tensor:
        with self._autocast():
            return self._critic(seen, grid)

    def _patches(self, maps: list[Tensor]) -> Tensor:
        return self._book.model.projection(self._backbone.on_the_grid(maps))

    def _reading(self, maps: list[Tensor], wanted: Tensor, weights: Tensor) -> Tensor:
        """The encoder should find the wanted layout in the picture."""
        codebook = self._book.model.codebook
        cosines = codebook.cosines(codebook.adapt(self._patches(maps))).permute(0, 3, 1, 2)
        if wanted.shape[2] < self._backbone.grid:  # a square's rim lacks its surroundings
            weights = F.pad(weights[:, :, 1:-1, 1:-1], (1, 1, 1, 1))
        return _mean(_cross_entropy((_READING_SHARPNESS * cosines).log_softmax(1), wanted), weights)

    def step(self, examples: Rows, progress: float) -> dict[str, Tensor]:
        grid = self._backbone.grid
        if progress < _WHOLE_FROM and self._backbone.takes_any_size:
            grid = min(grid, _SQUARE)
        sketched = int(_SKETCHED * len(examples)) if self._config.pictures.sketcher_steps else 0
        batch = self._book.exercises(self._rows[examples], grid, sketched)
        changed = changed_cells(batch.old, batch.new)
        changed[:sketched] = 1
        pictures = self._painted(self._learner, batch, changed, sketched)
        painted = self._seen(pictures)
        with torch.no_grad():
            real = self._seen(batch.images)

        # The cells beside the changed ones hold the seam.
        judged = torch.maximum(changed, (1.5 * blurred(changed)).clamp(max=0.5))
        judged = judged * (batch.new * self._rarity).sum(1, keepdim=True)
        verdicts = self._verdicts(painted, grid)
        difference = (pictures - batch.images).abs().mean(1, keepdim=True)
        moved = F.adaptive_avg_pool2d(difference, grid)[sketched:]
        beside = (blurred(changed) > 0) * (1 - changed)
        terms = {
            "realism": _mean(_cross_entropy(verdicts[:, :, :-1], batch.new), judged),
            "reading": self._reading(painted[1:], batch.new, judged),
            "keeping": _mean(moved, changed[sketched:]),
            "keeping_beside": _mean(moved, beside[sketched:]),
            "likeness": self._likeness(painted, real, sketched),
        }
        total = (
            terms["realism"]
            + _READING * terms["reading"]
            + _KEEPING * terms["keeping"]
            + _KEEPING_BESIDE * terms["keeping_beside"]
            + _LIKENESS * terms["likeness"]
        )
        rate = self._config.pictures.learning_rate * self._config.rate(progress)
        self.optimizers["painter"].step(total, rate)
        update_average(self.painter, self._learner, round(progress * self.steps), memory=200)

        both = [torch.cat([one, other.detach()]) for one, other in zip(real, painted, strict=True)]
        on_real, on_painted = self._verdicts(both, grid).chunk(2, dim=1)
        rarity = (batch.old * self._rarity).sum(1, keepdim=True)
        terms["critic"] = _mean(_cross_entropy(on_real[:, :, :-1], batch.old), rarity)
        terms["critic"] = terms["critic"] + _mean(-on_painted[:, :, -1:], judged)
        self.optimizers["critic"].step(terms["critic"], _CRITIC_RATE * rate)
        return terms

    def _likeness(self, painted: list[Tensor], real: list[Tensor], sketched: int) -> Tensor:
        """A picture from a sketch should have its image's colours and features."""
        if not sketched:
            return painted[0].new_zeros(())
        colours = F.avg_pool2d(painted[0][:sketched] - real[0][:sketched], 4).abs().mean()
        features = [
            (one[:sketched] - other[:sketched]).float().abs().mean() / other.float().abs().mean()
            for one, other in zip(painted[1:], real[1:], strict=True)
        ]
        return 3 * colours + torch.stack(features).mean()

    def validate(self, progress: float) -> dict[str, float]:
        """`followed` is the share of the changed cells where the encoder finds the new layout."""
        torch.manual_seed(0)
        rows = self._book.cache.rows("val", most=32)
        batch = self._book.exercises(rows, self._backbone.grid, sketched=0)
        changed = changed_cells(batch.old, batch.new)
        maps = self._seen(self._painted(self.painter, batch, changed, sketched=0))[1:]
        found = layout_of(self._book.model.codebook(self._patches(maps)))
        agreement = torch.minimum(found, batch.new).sum(1, keepdim=True)
        figures = {"followed": float(_mean(agreement, changed))}
        if progress == 1:  # no figure says how real a picture looks, so the last painter is kept
            figures["score"] = 0
        return figures

    def traversals(self) -> dict[str, Frames]:
        """Each of the first concepts, on the validation image that has most of it."""
        book = self._book
        numbers = book.model.concepts()
        rows = book.cache.rows("val", most=200)
        codes = activations_of(book.model, book.patches, rows)[:, numbers]
        size = book.cache.pixels.shape[1]
        repainting = Repainting(book.model, book.planner, self.painter, size).to(self._device)
        sweeps: dict[str, Frames] = {}
        for index, number in enumerate(numbers[:_MOST_SHOWN]):
            best = int(codes[:, index].argmax())
            copies = rows[[best] * _FRAMES]
            swept = codes[best].repeat(_FRAMES, 1)
            swept[:, index] = torch.linspace(0, float(book.highs[index]), _FRAMES)
            pixels = torch.tensor(book.cache.pixels[copies], device=self._device)
            change = repainting(pixels, book.patches.of(copies).to(self._device), swept)
            sweeps[concept_title(number, ())] = (pixels / 255 + change).permute(0, 3, 1, 2)
        return sweeps
