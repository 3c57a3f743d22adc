"""Generated lesions with an expert's descriptions, for tests of supervised concepts."""

import csv

import numpy as np
from PIL import Image, ImageDraw

SIDE = 96
COLOURS = {"brown": (120, 70, 30), "pale, yellowish: waxy": (235, 225, 150), "red": (210, 40, 50)}
RIMS = ("smooth", "not smooth - dotted", "not smooth - dotted&ringed", "not smooth - ringed")
COLUMNS = ["Colour", "Rim", "Hole", "Radius (px)", "Noise"]
CONFIG = """
image_size = 96
mixed_precision = false
margins = "kept"
steps = 60
[backbone]
layers = [1, 2]
[parts]
prototypes = 12
embedding = 16
views = 2
"""


def lesion(colour, rim="smooth", hole=False, radius=16, seed=0):
    """An image and its mask. Without a colour, there is no lesion."""
    random = np.random.default_rng(seed)
    image = Image.new("RGB", (SIDE, SIDE), tuple((60, 130, 70) + random.integers(-8, 8, 3)))
    mask, draw = Image.new("L", image.size), ImageDraw.Draw(image)
    centre = tuple(random.integers(36, 60, 2))
    if colour:
        draw.circle(centre, radius, COLOURS[colour], "black", 4 * ("ringed" in rim))
        ImageDraw.Draw(mask).circle(centre, radius, 255)
        for angle in np.linspace(0, 2 * np.pi, 9) if "dotted" in rim else ():
            draw.circle(centre + radius * np.array([np.cos(angle), np.sin(angle)]), 3, "white")
        if hole:
            draw.circle(centre, 6, (30, 40, 220))
    noisy = np.asarray(image) + random.normal(0, 3, (SIDE, SIDE, 1))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), mask


def write_described(folder, count=200):
    """A lesion is `bad` if it is red or has a hole. Four images have none, and a fifth of the
    others aren't described."""
    random, rows = np.random.default_rng(0), []
    for number in range(count):
        colour = str(random.choice(list(COLOURS)))
        rim, hole, radius = str(random.choice(RIMS)), random.random() < 0.3, random.integers(13, 24)
        label = "bad" if colour == "red" or hole else "good"
        spelled = colour.upper() + " " if number % 7 == 0 else colour
        cells = [spelled, rim, "yes" if hole else "no", radius, random.choice(["a", "b", "c"])]
        if number < 4:
            colour, label, cells = None, "normal", ["not applicable"] * len(COLUMNS)
        elif number % 5 == 0:
            cells = [""] * len(COLUMNS)
        image, mask = lesion(colour, rim, hole, radius, number)
        image.save(folder / f"{number}.png")
        mask.save(folder / f"{number}-outline.png")
        rows.append([f"{number}.png", label, f"{number}-outline.png" if colour else "", *cells])
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["file", "label", "outline", *COLUMNS], *rows])
    (folder / "config.toml").write_text(CONFIG)
    return folder
