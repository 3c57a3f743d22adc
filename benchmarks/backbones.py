"""From class folders to a bundle, for each of several backbones. See docs/results.md.

    python benchmarks/backbones.py DATA/leaves WORK --split test
    python benchmarks/backbones.py DATA/leaves WORK --release CHECKOUT

It puts 100 training images of each class into class folders, and times `train --no-pictures` and
`export` as whole commands. Accuracy is then measured on the data's own split, as it is and at
made-up laboratories whose changes no training uses. With `--release`, the commands of that checkout
are run too, with their own default.
"""

import argparse
import io
import os
import shutil
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

import conceptlens
from conceptlens.labels import Columns, Dataset, read_dataset
from conceptlens.util.terminal import show_table

EACH, MOST_CHANGED = 100, 250


def _hue_turned(image: Image.Image) -> Image.Image:
    hue, *rest = image.convert("HSV").split()
    return Image.merge("HSV", (hue.point(lambda level: (level + 6) % 256), *rest)).convert("RGB")


def _vignetted(image: Image.Image) -> Image.Image:
    shade = Image.radial_gradient("L").resize(image.size).point(lambda level: level * 0.4)
    return Image.composite(Image.new(image.mode, image.size), image, shade)


def _as_webp(image: Image.Image) -> Image.Image:
    image.save(content := io.BytesIO(), "WEBP", quality=50)
    return Image.open(content)


LABS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "another hue": _hue_turned,
    "paler colours": lambda image: ImageEnhance.Color(image).enhance(0.7),
    "a vignette": _vignetted,
    "sharpening": lambda image: image.filter(ImageFilter.UnsharpMask(1.5, 80)),
    "a median filter": lambda image: image.filter(ImageFilter.MedianFilter(3)),
    "five bits": lambda image: ImageOps.posterize(image, 5),
    "WebP": _as_webp,
}


def top1(model: conceptlens.Model, data: Dataset, change: Callable[..., Image.Image]) -> float:
    """If it always answered."""
    images = (change(Image.open(file).convert("RGB")) for file in data.files)
    said = [each.predicted[0] for each in model.predict_batch(images)]
    return float(np.mean(np.equal(said, np.array(data.labels)[data.targets.argmax(1)])))


def figures(bundle: Path, data: Dataset) -> list[str]:
    model = conceptlens.load(bundle, device="cpu", threads=1)
    some = data.select(np.arange(0, len(data.files), max(1, len(data.files) // MOST_CHANGED)))
    elsewhere = np.mean([top1(model, some, change) for change in LABS.values()])
    blank = [model._model.blank_image()]
    seconds = min(timeit.repeat(lambda: model._model.encode(blank), number=1, repeat=20))
    covered = model.info().metrics.parts
    own, others = np.mean([(e.lost_with_own, e.lost_with_others) for e in covered], axis=0)
    home = top1(model, data, lambda image: image)
    return [
        f"{home:.3f}",
        f"{elsewhere:.3f}",
        f"{own:.0%}",
        f"{others:.0%}",
        f"{1000 * seconds:.1f}",
    ]


def class_folders(data: Dataset, folder: Path) -> Path:
    rows = np.random.default_rng(0).permutation(data.rows_of("train"))
    for index, label in enumerate(data.labels):
        (folder / label).mkdir(parents=True, exist_ok=True)
        for row in rows[data.targets[rows, index] == 1][:EACH]:
            shutil.copy(data.files[row], folder / label)
    return folder


def timed(checkout: Path | None, *arguments: object) -> str:
    paths = [str(checkout / each) for each in ("service", "training")] if checkout else sys.path
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    started = time.perf_counter()
    command = [sys.executable, "-m", "conceptlens", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, env=environment)
    return f"{time.perf_counter() - started:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="a new folder")
    parser.add_argument("--backbones", nargs="*", default=["default"])
    parser.add_argument("--release", type=Path, help="a checkout of another version")
    parser.add_argument("--bundles", nargs="*", default=[], help="trained ones, only to measure")
    parser.add_argument("--split", choices=["val", "test"], default="val")
    options = parser.parse_args()
    data = read_dataset(options.data, Columns(labels=("label",)))
    held_out = data.select(data.rows_of(options.split))
    entrants = [(name, None) for name in options.backbones]
    entrants += [("default", options.release)] if options.release else []
    header = ["Train (s)", "Export (s)", "Top-1", "At other labs", "Own cells", "Others", "ms"]
    table = [["Backbone", *header]]
    for number, (name, checkout) in enumerate(entrants):
        images = class_folders(data, options.work / "images")
        run, bundle = options.work / f"{number}/run", options.work / f"{number}/bundle"
        flags = ["--no-pictures"] + ([] if name == "default" else ["--backbone", name])
        training = timed(checkout, "train", "parts", images, *flags, "--out", run)
        export = timed(checkout, "export", run, "--out", bundle)
        table.append([str(checkout or name), training, export, *figures(bundle, held_out)])
    table += [[each, "-", "-", *figures(each, held_out)] for each in options.bundles]
    show_table(table)


if __name__ == "__main__":
    main()
