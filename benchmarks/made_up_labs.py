"""Makes images of white cells look as if another laboratory had taken them.

The settings of `adapt` were chosen on these. They use other arithmetic than the changes that
training applies, so that a model can't have learned them.
"""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageChops, ImageEnhance, ImageFilter
from scipy import ndimage

Lab = Callable[[Image.Image], Image.Image]


def _as_jpeg(image: Image.Image, quality: int) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def _from_levels(levels: np.ndarray) -> Image.Image:
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def _cut_around_the_cell(image: Image.Image, margin: float) -> Image.Image:
    """A white cell is what is bluer than it is green, nearest to the middle."""
    levels = ndimage.gaussian_filter(np.asarray(image, float), (3, 3, 0))
    pieces, _ = ndimage.label(levels[..., 2] - levels[..., 1] > 8)
    middle = pieces[image.height // 3 : -image.height // 3, image.width // 3 : -image.width // 3]
    if not middle.any():
        return image
    rows, columns = ndimage.find_objects(pieces)[np.bincount(middle[middle > 0]).argmax() - 1]
    box = np.array([[columns.start, rows.start], [columns.stop, rows.stop]])
    reach = (np.ptp(box, axis=0) / 2 * (1 + margin)).clip(image.width / 6)
    return image.crop(tuple(np.ravel(box.mean(0) + [-reach, reach]).clip(0, image.width)))


def _with_hue_turned(image: Image.Image, steps: int) -> Image.Image:
    hue, *others = image.convert("HSV").split()
    return Image.merge("HSV", [hue.point(lambda each: (each + steps) % 256), *others]).convert(
        "RGB"
    )


def tight_and_small(image: Image.Image) -> Image.Image:
    """Each cell fills 60 px, on a grey-green ground, with little difference between the dyes."""
    small = _cut_around_the_cell(image, 0.15).filter(ImageFilter.GaussianBlur(1.3))
    levels = np.asarray(small.resize((60, 60), Image.Resampling.BOX).convert("YCbCr"), float)
    levels = (levels - [190, 122, 142]) * [0.55, 0.8, 0.35] + [185, 131, 127]
    return _as_jpeg(Image.frombytes("YCbCr", (60, 60), _from_levels(levels).tobytes()), 70)


def pale_and_blue(image: Image.Image) -> Image.Image:
    """Closer, out of focus, and with the eosin nearly washed out."""
    closer = image.crop(tuple(image.width * np.array([0.17, 0.17, 0.83, 0.83])))
    green = np.asarray(closer.filter(ImageFilter.BoxBlur(1.5)), float) @ [0.25, 0.75, 0] / 235
    colours = [[70, 30, 130], [150, 100, 190], [205, 185, 215], [235, 238, 240]]
    ramps = [np.interp(green, [0.1, 0.55, 0.8, 1], each) for each in np.transpose(colours)]
    return _as_jpeg(_from_levels(0.7 * np.stack(ramps, 2) + 0.3 * np.asarray(closer)), 85)


def old_camera(image: Image.Image) -> Image.Image:
    """Other hues, dark corners, noise that has been sharpened, and coloured fringes."""
    red, *others = ImageEnhance.Color(_with_hue_turned(image, -28)).enhance(1.4).split()
    levels = np.asarray(Image.merge("RGB", [ImageChops.offset(red, 1, 1), *others]), float)
    places = np.linspace(-1, 1, image.width) ** 2
    levels = levels * (0.9 - 0.15 * (places[:, None] + places))[..., None]
    levels += np.random.default_rng(int(levels.sum())).normal(0, 4, levels.shape)
    return _from_levels(levels).filter(ImageFilter.UnsharpMask(2, 120, 0))


def other_dyes(image: Image.Image) -> Image.Image:
    """The hues are turned far, and the grey levels follow an S-shaped curve."""
    curve = (255 / (1 + np.exp(-(np.arange(256) - 165) / 32))).astype(int).tolist()
    return _with_hue_turned(image, 45).point(3 * curve)


def crude(image: Image.Image) -> Image.Image:
    """Few pixels, one dye, and a stain, a focus and a framing that differ from slide to slide."""
    random = np.random.default_rng(int(np.sum(image)))
    cell = _cut_around_the_cell(image, random.uniform(0, 0.35)).resize(
        (44, 44), Image.Resampling.BOX
    )
    levels = ndimage.gaussian_filter(np.asarray(cell, float), (*[random.uniform(0.6, 1.2)] * 2, 0))
    dye = (1 - levels @ [0.1, 0.5, 0.4] / 235).clip(0, 1)[..., None] ** random.uniform(0.6, 0.9)
    tinted = [200, 195, 190] - dye * random.normal([95, 135, 10], 10) + 0.12 * (levels - 190)
    return _as_jpeg(_from_levels(tinted + random.normal(0, 3, tinted.shape)), 60)


LABS: dict[str, Lab] = {
    each.__name__.replace("_", " "): each
    for each in (tight_and_small, pale_and_blue, old_camera, other_dyes, crude)
}
