"""Random changes to a batch that leave its labels true."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from conceptlens.errors import InvalidData
from conceptlens.util.schema import Strict

from .labs import as_at_distant_labs, as_at_other_labs, random_scales, resampled
from .marks import with_marks
from .shortcuts import Region, replace_region

_RADIOGRAPHS = {"CR", "DX", "MG", "RG", "RF", "XA", "PX", "IO"}


class AugmentConfig(Strict):
    flips: Literal["none", "horizontal", "all"] = "none"
    """`none`, `horizontal`, or `all` with quarter turns. For parts, `auto` means `all` for colour
    and `none` for grey. Flips are refused for radiographs."""
    shift: float = Field(default=0.06, ge=0, le=0.4)
    """Largest shift, as a share of the side."""
    zoom: float = Field(default=0.0, ge=0, le=0.5)
    """Largest change of scale, drawn for each axis apart, so that the framing varies.
    With 0, `labs` leaves the scale alone too."""
    rotate: float = Field(default=0.0, ge=0, le=45)
    """Largest rotation in degrees."""
    light: float = Field(default=0.1, ge=0, le=0.5)
    """Largest change of brightness and contrast."""
    noise: float = Field(default=0.0, ge=0, le=0.2)
    """Largest standard deviation of added pixel noise."""
    labs: float = Field(default=0.0, ge=0, le=2)
    """How strongly to vary what laboratories vary, such as stain, sharpness and compression."""
    distant_labs: float = Field(default=0.0, ge=0, le=1)
    """The share of the images that are cut tighter, blurred and stained far more. For tuning."""
    marks: float = Field(default=0.0, ge=0, le=1)
    """The share of the images that get callipers and text drawn into them, as a scanner does."""
    shortcuts: tuple[Region, ...] = ()
    """Regions that shouldn't decide the label: `background`, `border` or `corners`."""
    replace_shortcuts: float = Field(default=0.5, ge=0, le=1)
    """Share of the images in which each such region is taken from another image."""

    def refuse_flips_for(self, modalities: set[str]) -> None:
        if self.flips != "none" and (found := modalities & _RADIOGRAPHS):
            raise InvalidData(
                f"These are radiographs (modality {min(found)}), and a flipped one is another"
                ' anatomy. Set flips = "none".'
            )


def _uniform(images: Tensor, limit: float, count: int = 1) -> Tensor:
    """(images, count) random numbers between -limit and limit."""
    return (torch.rand(len(images), count, device=images.device) * 2 - 1) * limit


def _flip(images: Tensor, flips: str) -> Tensor:
    def some(changed: Tensor) -> Tensor:
        return torch.where(_uniform(images, 1).view(-1, 1, 1, 1) > 0, changed, images)

    if flips != "none":
        images = some(images.flip(3))
    if flips == "all":
        images = some(images.flip(2))
        images = some(images.transpose(2, 3))
    return images


def _warp(images: Tensor, config: AugmentConfig, side: int | None = None) -> Tensor:
    """With `side`, only a random square of that many pixels is kept."""
    size = images.shape[2]
    side = side or size
    # Whole-pixel shifts, and a quarter of the batch unscaled, keep some images as sharp as at test.
    reach = max(config.shift * size, (size - side) / 2)
    shift = _uniform(images, reach, 2).round() * 2 / size
    warped = _uniform(images, 1) > -0.5
    scale = (_uniform(images, config.zoom, 2) * warped).exp()
    if config.labs and config.zoom:
        scale = scale / random_scales(images, config.labs)[:, None]
    angle = (_uniform(images, math.radians(config.rotate)) * warped)[:, 0]
    turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    return resampled(images, turn * scale[:, None] * side / size, shift, side)


def relight(images: Tensor, limit: float) -> Tensor:
    """Changes brightness and contrast by up to that share. The result may leave 0..1."""
    gain, contrast = (1 + _uniform(images, limit, 2)).view(-1, 2, 1, 1).split(1, 1)
    mean = images.mean((1, 2, 3), keepdim=True)
    return images * (contrast * gain) + mean * (1 - contrast) * gain


def perturb(images: Tensor, config: AugmentConfig) -> Tensor:
    """Flip, move, relight and add noise. Differentiable; pixels are in 0..1."""
    return _relit_and_noisy(_warp(_flip(images, config.flips), config), config)


def _relit_and_noisy(images: Tensor, config: AugmentConfig) -> Tensor:
    images = relight(images, config.light)
    if config.noise:
        strength = _uniform(images, config.noise).clamp(min=0).view(-1, 1, 1, 1)
        images = images + torch.randn_like(images) * strength
    return images.clamp(0, 1).contiguous(memory_format=torch.channels_last)


def with_a_patch_hidden(images: Tensor) -> Tensor:
    """A square of a third of the side gets the image's mean colour."""
    places = torch.linspace(-1, 1, images.shape[2], device=images.device)
    rows, columns = ((places - _uniform(images, 0.8)).abs() < 1 / 3 for _ in range(2))
    hidden = rows[:, None, :, None] & columns[:, None, None, :]
    return torch.where(hidden, images.mean((2, 3), keepdim=True), images)


def with_shortcuts_replaced(images: Tensor, config: AugmentConfig) -> Tensor:
    """Gives some of a shuffled batch another image's shortcut regions."""
    count = round(len(images) * config.replace_shortcuts)
    if not count:
        return images
    for region in config.shortcuts:
        chosen = torch.randperm(len(images), device=images.device)[:count]
        donors = images[(chosen + 1) % len(images)]
        images = images.index_copy(0, chosen, replace_region(images[chosen], donors, region))
    return images


def augment(images: Tensor, config: AugmentConfig, side: int | None = None) -> Tensor:
    """Apply all that the config asks for. With `side`, keep only a random square of that side."""
    images = _warp(_flip(with_shortcuts_replaced(images, config), config.flips), config, side)
    images = with_marks(_relit_and_noisy(images, config), config.marks)
    return as_at_distant_labs(as_at_other_labs(images, config.labs), config.distant_labs)


def augment_with_maps(images: Tensor, maps: Tensor, config: AugmentConfig) -> tuple[Tensor, Tensor]:
    """Like `augment`. Each image's coarse maps, (images, maps, rows, columns), move with it."""
    images = with_shortcuts_replaced(images, config)
    # Two channels say where each pixel came from, which is cheaper than moving every map.
    places = torch.linspace(-1, 1, images.shape[2], device=images.device)
    origins = torch.stack(torch.meshgrid(places, places, indexing="xy"))
    both = torch.cat([images, origins.expand(len(images), -1, -1, -1)], 1)
    both = _warp(_flip(both, config.flips), config)
    origins = F.adaptive_avg_pool2d(both[:, -2:], maps.shape[2]).permute(0, 2, 3, 1)
    images = with_marks(_relit_and_noisy(both[:, :-2], config), config.marks)
    images = as_at_other_labs(images, config.labs)
    images = as_at_distant_labs(images, config.distant_labs, may_zoom=False)
    return images, F.grid_sample(maps, origins, align_corners=False)
