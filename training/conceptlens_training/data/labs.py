"""The ways in which one laboratory's images differ from another's.

Training applies them at random, and the model card reports the accuracy under each. A change takes
a batch in 0..1, and for each image an `amount`: 0 changes nothing, and 1 is the most that training
uses with `labs = 1`. Its direction is random.
"""

import io
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from .cache import to_pixels, to_tensor

Change = Callable[[Tensor, Tensor], Tensor]

MOST_SCALE = 0.3
"""The logarithm of the largest change of scale."""
_SHARE_CHANGED = 0.4  # of a batch, by each change
_DISTANT_ZOOMS = (0.85, 2.5)
_MOST_DISTANT_BLUR = 5.5  # times fewer pixels along a side


def _signed(amount: Tensor, *shape: int) -> Tensor:
    """Return each image's amount that many times, each with a random sign."""
    signs = torch.randint(2, (len(amount), *shape), device=amount.device) * 2 - 1
    return signs * amount.view(-1, *[1] * len(shape))


def stain(images: Tensor, amount: Tensor) -> Tensor:
    """Mix the colours' optical densities, and make them all denser or paler. White stays white."""
    mixing = torch.eye(3, device=images.device) + 0.05 * _signed(amount, 3, 3)
    mixing = mixing * (0.2 * _signed(amount, 1, 1)).exp()
    density = (images.permute(0, 2, 3, 1).flatten(1, 2) + 0.02).log()
    return ((density @ mixing).exp() - 0.02).unflatten(1, images.shape[2:]).permute(0, 3, 1, 2)


def white_balance(images: Tensor, amount: Tensor) -> Tensor:
    return images * (0.1 * _signed(amount, 3, 1, 1)).exp()


def gain(images: Tensor, amount: Tensor) -> Tensor:
    """Change the brightness, and the curve from dark to light."""
    factor, gamma = (0.25 * _signed(amount, 2, 1, 1)).exp().split(1, 1)
    return factor * images.clamp(min=1e-4) ** gamma


def depth(images: Tensor, amount: Tensor) -> Tensor:
    """Let the brightness rise or fall from top to bottom, as an ultrasound's does with depth."""
    rows = torch.linspace(-1, 1, images.shape[2], device=images.device)[:, None]
    return images * (0.3 * _signed(amount, 1, 1, 1) * rows).exp()


def resampled(
    maps: Tensor,
    matrices: Tensor,
    shifts: Tensor,
    side: int,
    mode: str = "bilinear",
    beyond: str = "border",
) -> Tensor:
    """Return squares whose every place shows the place `matrix @ place + shift`, from -1 to 1."""
    places = (torch.arange(side, device=maps.device) * 2 + 1) / side - 1
    # This is F.affine_grid, which takes four times as long on a CPU.
    across = places[:, None] * matrices[:, None, :, 0] + shifts[:, None]
    down = places[:, None] * matrices[:, None, :, 1]
    grid = across.flatten(1)[:, None] + down.repeat(1, 1, side)
    return F.grid_sample(maps, grid.unflatten(2, (side, 2)), mode, beyond, align_corners=False)


def zoomed(maps: Tensor, factors: Tensor, mode: str = "bilinear", beyond: str = "border") -> Tensor:
    """Enlarge each image or map about its centre by its factor."""
    matrices = torch.eye(2, device=maps.device) / factors.view(-1, 1, 1)
    return resampled(maps, matrices, torch.zeros_like(matrices[:, 0]), maps.shape[2], mode, beyond)


def scale(images: Tensor, amount: Tensor) -> Tensor:
    return zoomed(images, (MOST_SCALE * _signed(amount)).exp())


def sharpness(images: Tensor, amount: Tensor) -> Tensor:
    """Reduce each image to as little as half of its side, and enlarge it again."""

    def blurred(image: Tensor, times: float) -> Tensor:
        small = F.interpolate(image[None], round(image.shape[1] / times), mode="bilinear")
        return F.interpolate(small, image.shape[1:], mode="bilinear")

    return torch.cat(list(map(blurred, images, (2**amount).tolist())))


def compression(images: Tensor, amount: Tensor) -> Tensor:
    """Save each image as a JPEG file, of a quality from 90 down to 30."""

    def saved(pixels: np.ndarray, quality: int) -> np.ndarray:
        file = io.BytesIO()
        Image.fromarray(pixels.squeeze()).save(file, "JPEG", quality=quality)
        return np.atleast_3d(Image.open(file))  # type: ignore[call-overload]

    qualities = (90 * 3**-amount).int().tolist()
    return to_tensor(np.stack(list(map(saved, to_pixels(images), qualities))), images.device)


def lab_changes(channels: int) -> dict[str, Change]:
    """Return the changes for colour or for grey images, by name, in the order of their causes."""
    of_light = {"stain": stain, "white balance": white_balance}
    if channels == 1:
        of_light = {"gain": gain, "depth": depth}
    return {"scale": scale, **of_light, "sharpness": sharpness, "compression": compression}


def random_amounts(images: Tensor, strength: float) -> Tensor:
    """Return an amount for each image: 0 for most, and up to `strength` for the others."""
    chance, amount = torch.rand(2, len(images), device=images.device)
    return strength * amount.sqrt() * (chance < _SHARE_CHANGED)


def as_at_other_labs(images: Tensor, strength: float) -> Tensor:
    """Apply each change but that of scale to some of the images. Every pixel keeps its place."""
    if not strength:
        return images
    images = images.clone()
    for change in lab_changes(images.shape[1]).values():
        amounts = random_amounts(images, strength)
        if change is not scale and (chosen := amounts > 0).any():
            images[chosen] = change(images[chosen], amounts[chosen]).clamp(0, 1)
    return images


def random_scales(images: Tensor, strength: float) -> Tensor:
    """Return a factor of scale for each image, which is 1 for most."""
    if not strength:
        return images.new_ones(len(images))
    return (MOST_SCALE * _signed(random_amounts(images, strength))).exp()


def haze(images: Tensor, amount: Tensor) -> Tensor:
    """Take up to half of the contrast away, as stray light in a microscope does."""
    return torch.lerp(images, images.mean((2, 3), keepdim=True), 0.5 * amount.view(-1, 1, 1, 1))


def _at_a_distant_lab(image: Tensor, may_zoom: bool) -> Tensor:
    """`image` is a batch of one. It is cut tighter, taken with fewer pixels, and stained anew."""
    side = image.shape[2]
    if may_zoom:
        zoom = torch.empty(1).uniform_(*np.log(_DISTANT_ZOOMS)) + torch.empty(2).uniform_(-0.1, 0.1)
        rows, columns = ((side - side / zoom.exp()) / 2).round().int().tolist()
        image = F.pad(image, (-columns, -columns, -rows, -rows), mode="replicate")
    pixels = max(8, round(side / _MOST_DISTANT_BLUR ** float(torch.rand(1))))
    image = F.interpolate(image, pixels, mode="bilinear", antialias=True)
    most = {stain: 2.5, white_balance: 2.0} if image.shape[1] == 3 else {depth: 1.5}
    for change, amount in (most | {gain: 1.3, haze: 1, compression: 0.7}).items():
        image = change(image, amount * torch.rand(1, device=image.device)).clamp(min=0)
        image = image / image.max().clamp(min=1)  # a camera would be set not to overexpose
    return F.interpolate(image, side, mode="bilinear")


def as_at_distant_labs(images: Tensor, share: float, may_zoom: bool = True) -> Tensor:
    """Give a share of the images every change at once, and far more of each than `labs` does."""
    if not share:
        return images
    images = images.clone()
    for row in (torch.rand(len(images)) < share).nonzero():
        images[row] = _at_a_distant_lab(images[row], may_zoom)
    return images
