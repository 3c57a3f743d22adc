"""The sketcher makes up small pictures of a label, from noise. The painter then adds the detail.

It is trained by flow matching: at a point on the straight line from noise to a training image's
sketch, it learns which way the line goes. Only `export` uses it, so a bundle doesn't hold it.
"""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....core.loop import Stage
from ....core.optimizer import Optimizer
from ....core.precision import autocast
from ....core.run import Run
from ....data.cache import Cache, Rows
from ..config import PartsTraining
from .layers import Block, convolution, random_turn, resized, silent, turned, update_average

SKETCH_SIDE = 4
"""Of one cell of the backbone's grid, in a sketch's pixels."""

_BATCH = 32
_RATE = 4e-3
_FREQUENCIES = 8
_UNLABELLED = 0.1  # the share of the training in which the label is hidden
_GUIDANCE = 1.5  # how far a sketch is pushed from those of any label, towards those of its own
_DRAWING_STEPS = 24


def sketch_of(images: Tensor, grid: int) -> Tensor:
    return F.interpolate(images, grid * SKETCH_SIDE, mode="area")


class Sketcher(nn.Module):
    """A U-Net. Sketches are from -1 to 1 here."""

    def __init__(self, channels: int, labels: int, width: int) -> None:
        super().__init__()
        widths = [2 * width, 3 * width, 4 * width]
        condition = 4 * width
        self.condition = nn.Sequential(
            nn.Linear(labels + _FREQUENCIES, condition),
            nn.SiLU(),
            nn.Linear(condition, condition),
            nn.SiLU(),
        )
        befores = [4 * channels, *widths[:-1]]
        strides = [1, 2, 2]
        self.down = nn.ModuleList(map(convolution, befores, widths, strides))
        self.down_blocks = nn.ModuleList(Block(each, condition) for each in widths)
        self.middle = Block(widths[-1], condition)
        self.up = nn.ModuleList(nn.Conv2d(widths[n + 1], widths[n], 1) for n in (1, 0))
        self.up_blocks = nn.ModuleList(Block(widths[n], condition) for n in (1, 0))
        self.output = silent(convolution(widths[0], 4 * channels))

    def forward(self, noisy: Tensor, time: Tensor, labels: Tensor) -> Tensor:
        """The way from noise, at time 0, to a sketch, at 1. `labels` are 0/1 vectors."""
        frequencies = torch.pi * torch.arange(1, _FREQUENCIES + 1, device=time.device)
        clock = (time[:, None] * frequencies).cos()
        condition = self.condition(torch.cat([labels, clock], 1))[:, :, None, None]
        features = F.pixel_unshuffle(noisy, 2).contiguous(memory_format=torch.channels_last)
        skips = []
        for down, block in zip(self.down, self.down_blocks, strict=True):
            features = block(down(features), condition)
            skips.append(features)
        features = self.middle(skips.pop(), condition)
        for up, block in zip(self.up, self.up_blocks, strict=True):
            skip = skips.pop()
            features = block(resized(up(features), skip) + skip, condition)
        return F.pixel_shuffle(self.output(features), 2).float()

    @torch.no_grad()
    def draw(self, noise: Tensor, labels: Tensor) -> Tensor:
        """A sketch in 0..1 from each picture of standard normal noise."""
        sketches = noise
        for step in range(_DRAWING_STEPS):
            time = noise.new_full((len(noise),), step / _DRAWING_STEPS)
            for_any = self(sketches, time, torch.zeros_like(labels))
            for_these = self(sketches, time, labels)
            sketches = sketches + torch.lerp(for_any, for_these, _GUIDANCE) / _DRAWING_STEPS
        return (sketches / 2 + 0.5).clamp(0, 1)


def new_sketcher(run: Run[PartsTraining]) -> Sketcher:
    record = run.record
    return Sketcher(record.preprocessing.channels, len(record.labels), run.config.pictures.width)


class SketcherStage(Stage):
    name = "sketcher"
    batch_size = _BATCH
    validations = 4

    def __init__(
        self, run: Run[PartsTraining], cache: Cache, grid: int, device: torch.device
    ) -> None:
        self._config = run.config
        self._flips = run.config.augment.resolved(run.record.preprocessing.channels).flips
        if self._flips == "all" and run.config.pictures.upright:
            self._flips = "horizontal"
        self._device = device
        self._cache = cache
        self._grid = grid
        self._rows = cache.labelled("train")
        self.examples = len(self._rows)
        self.steps = run.config.pictures.sketcher_steps

        torch.manual_seed(run.config.seed)
        self._learner = new_sketcher(run)
        self._average = copy.deepcopy(self._learner).requires_grad_(False)
        self.networks = nn.ModuleDict({"learner": self._learner, "sketcher": self._average})
        self.networks.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        muon = run.config.optimizer == "muon"
        optimizer = Optimizer(self._learner.parameters(), muon, weight_decay=0.05, momentum=0.9)
        self.optimizers = {"sketcher": optimizer}

    def _flow_loss(self, network: Sketcher, rows: Rows) -> Tensor:
        sketches = 2 * sketch_of(self._cache.images(rows, self._device), self._grid) - 1
        sketches = torch.stack([turned(each, random_turn(self._flips)) for each in sketches])
        labels = torch.tensor(self._cache.targets[rows], device=self._device).nan_to_num()
        labels = labels * (torch.rand_like(labels[:, :1]) > _UNLABELLED)
        noise = torch.randn_like(sketches)
        time = torch.randn_like(labels[:, 0]).sub(0.5).sigmoid()  # early times decide the shapes
        noisy = torch.lerp(noise, sketches, time[:, None, None, None])
        with autocast(self._device, self._config.mixed_precision, on_cpu=True):
            way = network(noisy, time, labels)
        return F.mse_loss(way, sketches - noise)

    def step(self, examples: Rows, progress: float) -> dict[str, Tensor]:
        flow = self._flow_loss(self._learner, self._rows[examples])
        self.optimizers["sketcher"].step(flow, _RATE * self._config.rate(progress))
        update_average(self._average, self._learner, round(progress * self.steps), memory=200)
        return {"flow": flow}

    def validate(self, progress: float) -> dict[str, float]:
        torch.manual_seed(0)
        figures = {"flow": float(self._flow_loss(self._average, self._cache.rows("val", most=128)))}
        if progress == 1:
            figures["score"] = 0
        return figures
