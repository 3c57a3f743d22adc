"""Computes ultrasound phantoms of breast lesions, from which `breast` takes its samples.

    python benchmarks/phantoms.py FOLDER
    conceptlens export RUN --out exported/breast --samples FOLDER

No real image goes into them: each is layers of tissue and a lesion, times a simulated speckle.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

HEIGHT, WIDTH = 420, 540


def phantom(seed: int) -> Image.Image:
    random = np.random.default_rng(seed)
    y, x = np.mgrid[:HEIGHT, :WIDTH].astype(float)

    def noise(*blur: float) -> np.ndarray:
        field = gaussian_filter(random.normal(size=x.shape), blur)
        return field / field.std()

    depth = (y + 7 * noise(50, 70) * (y / HEIGHT) ** 0.5) / HEIGHT
    levels = [0.55, 0.7, 0.3, 0.33, 0.52, 0.45, 0.27, 0.2, 0.1]
    tissue = np.interp(depth, [0, 0.04, 0.07, 0.2, 0.3, 0.6, 0.7, 0.85, 1], levels)
    bent = (y + 10 * noise(40, 50)).astype(int).clip(0, HEIGHT - 1)
    fibres = 0.55 * noise(2, 16) + 0.6 * noise(5, 30) + 0.35 * noise(1.2, 5)
    tissue *= np.exp(random.uniform(0.2, 0.32) * np.take_along_axis(fibres, bent, 0))

    is_irregular = seed % 2
    across, down = random.uniform(55, 85), random.uniform(*((50, 70) if is_irregular else (30, 42)))
    dx, dy = (x - random.uniform(220, 320)) / across, (y - random.uniform(140, 190)) / down
    radius = np.hypot(dx, dy) + is_irregular * (0.16 * noise(13, 13) + 0.07 * noise(4, 5))
    inside = 1 / (1 + np.exp(((radius - 1) * (9 if is_irregular else 40)).clip(-30, 30)))
    tissue *= 1 + 0.5 * np.exp(
        -(((radius - 1.05 - 0.15 * is_irregular) / (0.06 + 0.2 * is_irregular)) ** 2)
    )
    behind = gaussian_filter(inside.cumsum(0) / (2 * down), (1, 6))
    tissue = tissue * (1 - inside) + inside * random.uniform(0.1, 0.2) * np.exp(0.2 * noise(3, 7))
    tissue *= np.exp(behind * (-random.uniform(0.3, 0.9) if is_irregular else 0.3))

    blur = random.uniform(0.7, 1.2), random.uniform(1.5, 3)
    speckle = gaussian_filter(np.hypot(noise(*blur), noise(*blur)), 0.6) / 1.25
    picture = tissue * speckle ** random.uniform(0.2, 0.4) * random.uniform(0.7, 1.05)
    return Image.fromarray((255 * picture).clip(0, 255).astype(np.uint8))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for seed in range(60):
        phantom(seed).save(folder / f"{seed}.jpg", quality=90)
