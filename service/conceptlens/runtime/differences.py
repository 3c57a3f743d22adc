"""Says in plain words how an unfamiliar image differs from a model's own images.

It reads the first two blocks of the encoder's features: the mean colour, contrast and sharpness,
and the image's grey levels on a grid of 8 x 8.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from ..bundle.graphs import Familiarity
from ..util.arrays import Floats

_GRID = 8
_MOST_WORDS = 3  # beside the one for the scale
_FAR = 2.5  # standard deviations of the model's own images
_LEAST_CHANGE = np.array([0.04, 0.025, 0.025, 0.15, 0.15])  # in the order of `_WORDS`
_WORDS = (
    ("darker", "brighter"),
    ("bluer", "yellower"),
    ("greener", "pinker"),
    ("lower in contrast", "higher in contrast"),
    ("less sharp", "sharper"),
)
_ZOOMS = {1: "", 0.6: "smaller in scale", 1.5: "larger in scale", 2: "larger in scale"}
_LEAST_LIKENESS, _LEAST_GAIN = 0.5, 0.08  # correlations with the usual layout at another scale


def _at_scale(layout: Floats, zoom: float) -> Floats:
    places = np.arange(_GRID)
    wanted = (places - places.mean()) / zoom + places.mean()
    along_one_side = np.array([np.interp(wanted, places, each) for each in np.eye(_GRID)])
    scaled = (along_one_side.T @ layout.reshape(_GRID, _GRID) @ along_one_side).ravel()
    return (scaled - scaled.mean()) / (np.linalg.norm(scaled - scaled.mean()) + 1e-9)


class UsualLook:
    def __init__(self, familiarity: Familiarity, channels: int) -> None:
        self._tone = slice(0, channels + 3)
        self._layout = slice(channels + 3, channels + 3 + _GRID**2)
        self._mean = familiarity.mean[self._tone]
        colours: list[list[float]] = [[1], [0], [0]]
        if channels == 3:
            colours = [[1 / 3] * 3, [0.5, 0.5, -1], [0.5, -1, 0.5]]
        self._qualities = np.zeros((len(_WORDS), channels + 3))
        self._qualities[:3, :channels] = colours
        self._qualities[3:, channels:] = np.array([[1, 0, 0], [-1, 0.5, 0.5]])
        roots = self._qualities @ np.linalg.inv(familiarity.whitening[self._tone, self._tone]).T
        self._limits = np.maximum(_FAR * np.linalg.norm(roots, axis=1), _LEAST_CHANGE)
        self._layouts = np.array([_at_scale(familiarity.mean[self._layout], e) for e in _ZOOMS])

    def differences(self, features: Floats) -> list[str]:
        """`features` are one image's."""
        changes = self._qualities @ (features[self._tone] - self._mean) / self._limits
        largest = np.argsort(-np.abs(changes))[:_MOST_WORDS]
        words = [_WORDS[n][int(changes[n] > 0)] for n in largest if abs(changes[n]) > 1]
        layout = features[self._layout]
        likeness = self._layouts @ layout / (np.linalg.norm(layout) + 1e-9)
        if likeness.max() > max(_LEAST_LIKENESS, likeness[0] + _LEAST_GAIN):
            words.append(list(_ZOOMS.values())[likeness.argmax()])
        return words


def common_differences(of_each_image: Iterable[Sequence[str]]) -> str:
    """Return such as "bluer and less sharp", from what holds for at least half of the images."""
    images = list(of_each_image)
    counts = Counter(word for words in images for word in words)
    *others, last = [e for e, count in counts.most_common() if 2 * count >= len(images)] or [""]
    return f"{', '.join(others)} and {last}" if others else last


def advice_for_another_lab(unfamiliar: int, images: int, differences: str) -> str | None:
    """Return what to tell someone whose images are mostly unfamiliar."""
    if 2 * unfamiliar <= images:
        return None
    how = f" They are {differences} than the model's own images." * bool(differences)
    return (
        f"{unfamiliar / images:.0%} of the images are unfamiliar.{how} If they show the right kind"
        " of thing, label five of each class and run `conceptlens adapt`."
    )
