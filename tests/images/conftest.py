import numpy as np
import pytest

from conceptlens.images import Preprocessing, open_image


@pytest.fixture(scope="session")
def grey():
    """Smooth, with no symmetry, and short of both black and white."""
    y, x = np.mgrid[:300, :404]
    picture = 40 + x / 4 + 35 * np.sin(y / 17) * np.cos(x / 29) + 60 * ((x < 120) & (y < 90))
    return picture.round().astype(np.uint8)


@pytest.fixture(scope="session")
def colour(grey):
    return np.dstack([grey, grey[::-1], 230 - grey])


@pytest.fixture(scope="session")
def read():
    def pixels(source, channels=1):
        return open_image(source).pixels(Preprocessing(size=64, channels=channels)).astype(int)

    return pixels
