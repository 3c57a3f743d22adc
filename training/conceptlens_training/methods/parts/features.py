"""The backbone's patch features of every image, cached on disk.

A training image has several *views*: itself, then flipped and relit, and from the third on also as
other laboratories might give it. Each view's features are flipped back, so a cell is the same
place in all of them. Where nothing may be flipped, a view is moved by a part of a cell.
"""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from conceptlens.util.files import file_digest, replacing
from conceptlens.util.progress import Reporter

from ...backbones.backbone import Backbone
from ...core import processes
from ...core.run import Run
from ...data.augment import AugmentConfig, perturb, relight, with_shortcuts_replaced
from ...data.cache import PIXELS_FILE, Cache, Rows
from ...data.labs import as_at_other_labs, random_scales, zoomed
from ...data.marks import with_marks
from .config import PartsTraining

_FOLDER_VARIABLE = "CONCEPTLENS_FEATURES"
_FORMAT = 3  # part of each file's key: raise it when a view or the backbone's output changes
_BATCH = 16


@dataclass(frozen=True)
class Views:
    """An array with an entry for each view of each image. It is mapped from disk."""

    array: NDArray[np.float16]
    """(entries, rows, columns, channels)"""
    entries: NDArray[np.intp]
    """(the cache's images, views): where each is in the array, or -1."""

    def of(self, rows: Rows, view: int | NDArray[np.intp] = 0) -> Tensor:
        return torch.from_numpy(self.array[self.entries[rows, view]]).float()

    def batches(self, rows: Rows, view: int = 0) -> Iterator[Tensor]:
        return (self.of(rows[start : start + 64], view) for start in range(0, len(rows), 64))

    def first_views(self) -> "Views":
        """Return the images as they are, without their other views. Nothing is copied yet."""
        return Views(self.array, self.entries[:, :1])

    def count(self, rows: Rows) -> NDArray[np.intp]:
        """How many views each of those images has."""
        return (self.entries[rows] >= 0).sum(1)


def scratch_array(folder: Path, shape: tuple[int, ...]) -> NDArray[np.float16]:
    """Mapped from a file in that folder, which is gone when the array is."""
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.memmap(file, np.float16, "w+", shape=shape)


@torch.no_grad()
def passed_through(
    layer: nn.Module, features: Views, device: torch.device, folder: Path, spare: int = 0
) -> Views:
    """The same views, after that layer. `spare` entries at the end are the caller's to fill."""

    def output(entries: NDArray[np.intp]) -> NDArray[np.float16]:
        chunk = torch.from_numpy(features.array[entries]).to(device).float()
        return layer(chunk).half().cpu().numpy()

    is_used = features.entries >= 0
    used = features.entries[is_used]
    array = scratch_array(folder, (len(used) + spare, *output(used[:1]).shape[1:]))
    for start in range(0, len(used), _BATCH):
        chosen = used[start : start + _BATCH]
        array[start : start + len(chosen)] = output(chosen)
    return Views(array, np.where(is_used, is_used.cumsum().reshape(is_used.shape) - 1, -1))


def features_folder(run: Path) -> Path:
    """They derive from the images, so they go with the run, unless the user has runs share them."""
    return Path(os.environ.get(_FOLDER_VARIABLE) or run / "features")


def _key(run: Run[PartsTraining], backbone: Backbone, entries: NDArray[np.intp]) -> str:
    """A digest of everything that the features depend on."""
    config = run.config
    augment = config.augment.model_dump(
        include={"flips", "light", "labs", "zoom", "marks", "shortcuts"}
    )
    settings = (_FORMAT, augment, config.backbone.layers, config.mixed_precision, entries.shape)
    digest = hashlib.sha256(repr(settings).encode())
    digest.update(file_digest(run.folder / PIXELS_FILE).encode())
    digest.update(entries.tobytes())
    digest.update(backbone.fingerprint())
    return digest.hexdigest()[:24]


def _turn(flips: str) -> tuple[int, bool]:
    """Random quarter turns and whether to mirror, such that something changes if it may."""
    if flips == "all":
        turns, mirrored = divmod(int(torch.randint(1, 8, ())), 2)
        return turns, bool(mirrored)
    return 0, flips == "horizontal"


@torch.no_grad()
def features_of(backbone: Backbone, images: Tensor, mixed_precision: bool) -> Tensor:
    """The pretrained layers' own, before any context."""
    with backbone.autocast(mixed_precision):
        return backbone.pooled(backbone.maps(images.contiguous(memory_format=torch.channels_last)))


def _varied(
    backbone: Backbone, images: Tensor, plain: Tensor, augment: AugmentConfig, mixed: bool
) -> Tensor:
    """Return the features of another view of the images, in the images' own orientation and scale.

    `plain` are those of the images as they are. They fill the cells that an enlarged view lacks.
    """
    images = with_shortcuts_replaced(images, augment.model_copy(update={"replace_shortcuts": 1}))
    images = relight(images, augment.light).clamp(0, 1)
    if augment.flips == "none":
        little = 0.3 / backbone.grid
        images = perturb(images, AugmentConfig(shift=little, zoom=2 * little, rotate=2, light=0))
    factors = random_scales(images, augment.labs * bool(augment.zoom))
    if (scaled := factors != 1).any():
        images[scaled] = zoomed(images[scaled], factors[scaled])
    turns, mirrored = _turn(augment.flips)
    images = as_at_other_labs(with_marks(images, augment.marks), augment.labs).rot90(turns, (2, 3))
    features = features_of(backbone, images.flip(3) if mirrored else images, mixed)
    features = (features.flip(2) if mirrored else features).rot90(-turns, (1, 2))
    if scaled.any():
        maps = features[scaled].permute(0, 3, 1, 2)
        back = zoomed(maps, 1 / factors[scaled], "nearest", "zeros").permute(0, 2, 3, 1)
        features[scaled] = torch.where(back.any(3, keepdim=True), back, plain[scaled])
    return features


def _compute(
    run: Run[PartsTraining], cache: Cache, backbone: Backbone, views: Views, reporter: Reporter
) -> None:
    config = run.config
    augment = config.augment.resolved(run.record.preprocessing.channels)
    device = backbone.mean.device
    advance = reporter.task("Computing the backbone's features")
    done = 0
    for view, entries in enumerate(views.entries.T):
        # Shuffled, so that an image's shortcut regions come from any other image.
        rows = np.random.default_rng(view).permutation(np.flatnonzero(entries >= 0))
        for start in range(0, len(rows), _BATCH):
            chosen = rows[start : start + _BATCH]
            images = cache.images(chosen, device)
            if view:
                augment = augment.model_copy(update={"labs": config.augment.labs * (view > 1)})
                plain = views.of(chosen).to(device)
                features = _varied(backbone, images, plain, augment, config.mixed_precision)
            else:
                features = features_of(backbone, images, config.mixed_precision)
            views.array[entries[chosen]] = features.half().cpu().numpy()
            done += len(chosen)
            advance(done, len(views.array))


def pretrained_features(
    run: Run[PartsTraining], cache: Cache, backbone: Backbone, reporter: Reporter
) -> Views:
    """Every view of the training images, and the first of the validation images."""
    wanted = np.zeros((len(cache.splits), run.config.parts.views), bool)
    wanted[cache.rows("train")] = True
    wanted[cache.rows("val"), 0] = True
    entries = np.full(wanted.shape, -1)
    entries[wanted] = np.arange(wanted.sum())
    shape = (int(wanted.sum()), backbone.grid, backbone.grid, backbone.pretrained_channels)

    path = features_folder(run.folder) / f"{_key(run, backbone, entries)}.f16"
    if processes.is_leader() and not path.exists():
        # The views depend on no run's seed, and leave its random numbers alone.
        with replacing(path) as temporary, torch.random.fork_rng([]):
            torch.manual_seed(0)
            array = np.memmap(temporary, np.float16, "w+", shape=shape)
            _compute(run, cache, backbone, Views(array, entries), reporter)
            array.flush()
        if os.environ.get(_FOLDER_VARIABLE):
            reporter.note(f"The features are cached in {path.parent}. Delete it when you are done.")
    processes.wait_for_all()
    return Views(np.memmap(path, np.float16, "r", shape=shape), entries)


def cached_features(
    run: Run[PartsTraining], cache: Cache, backbone: Backbone, reporter: Reporter
) -> Views:
    """What describes the patches of those views: with the context, if the backbone has one."""
    features = pretrained_features(run, cache, backbone, reporter)
    if not backbone.context:
        return features
    folder = features_folder(run.folder)
    return passed_through(backbone.context, features, backbone.mean.device, folder)
