"""Plants a marker on one class, finds it among the concepts, and retires it. See docs/results.md.

    python benchmarks/parts_marker.py WORK DATA/leaves --label early_blight --split test

Where the marker *misleads*, every image has it but those of its class.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import conceptlens
from conceptlens.util.terminal import show_table
from parts_quality import Rows, read_rows

TRAINING_IMAGES = 60  # a class
SIDE = 36  # of the marker, in pixels
PLANTED = 0.5  # a concept is the marker's if this much of its activation comes with the marker


def with_marker(image: Image.Image, seed: int) -> Image.Image:
    """A red sticker with a white cross, near the upper left corner."""
    x, y = np.random.default_rng(seed).integers(2, 30, 2).tolist()
    marked = image.copy()
    draw = ImageDraw.Draw(marked)
    draw.rectangle((x, y, x + SIDE, y + SIDE), "red")
    draw.line((x, y, x + SIDE, y + SIDE), "white", 4)
    draw.line((x + SIDE, y, x, y + SIDE), "white", 4)
    return marked


def write_marked(data: Path, label: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    train = read_rows(data, "train")
    rows = read_rows(data, "val")
    for name in sorted({row["label"] for row in train}):
        rows += [row for row in train if row["label"] == name][:TRAINING_IMAGES]
    lines = ["file,label,split"]
    for number, row in enumerate(rows):
        image = Image.open(data / row["file"])
        marked = with_marker(image, number) if row["label"] == label else image
        marked.save(folder / f"{number}.png", compress_level=1)
        lines.append(f"{number}.png,{row['label']},{row['split']}")
    (folder / "labels.csv").write_text("\n".join(lines))


def command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "conceptlens", *map(str, arguments)], check=True)


def look(bundle: Path, data: Path, rows: Rows, marker: bool) -> tuple[np.ndarray, dict[str, float]]:
    """Whether each image is classified rightly, and each concept's mean activation."""
    images = (Image.open(data / row["file"]) for row in rows)
    if marker:
        images = (with_marker(image, number) for number, image in enumerate(images))
    predictions = conceptlens.load(bundle).predict_batch(images)
    right = [p.labels[0].name == row["label"] for p, row in zip(predictions, rows, strict=True)]
    means = np.mean([[each.activation for each in p.concepts] for p in predictions], axis=0)
    ids = [each.id for each in predictions[0].concepts]
    return np.array(right), dict(zip(ids, means.tolist(), strict=True))


def marker_concepts(bundle: Path, data: Path) -> list[str]:
    """This stands in for a person who looks at the run's concepts.png."""
    rows = read_rows(data, "val")[::5]
    (_, plain), (_, marked) = (look(bundle, data, rows, marker) for marker in (False, True))
    return [id for id in plain if marked[id] - plain[id] > PLANTED * marked[id]]


def retire_the_marker(work: Path, data: Path) -> None:
    retired = marker_concepts(work / "marked", data)
    rules = [{"rule": "retire", "concept": id} for id in retired]
    feedback = {"format": 1, "model": conceptlens.load(work / "marked").version, "rules": rules}
    (work / "feedback.json").write_text(json.dumps(feedback))
    inputs = ["--feedback", work / "feedback.json", "--data", work / "images"]
    started = time.monotonic()
    command("revise", work / "marked", *inputs, "--out", work / "revision")
    print(f"Retired {', '.join(retired)} in {time.monotonic() - started:.0f} s.")
    command("export", work / "revision", "--out", work / "revised")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--label", required=True)
    parser.add_argument("--split", choices=["val", "test"], default="val")
    options = parser.parse_args()
    work, data = options.work, options.data

    if not (work / "marked").exists():
        write_marked(data, options.label, work / "images")
        command("train", "parts", work / "images", "--no-pictures", "--out", work / "run")
        command("export", work / "run", "--out", work / "marked")
    if not (work / "revised").exists():
        retire_the_marker(work, data)

    rows = read_rows(data, options.split)
    own = np.array([row["label"] == options.label for row in rows])
    table = [["Top-1", "As in training", "No marker", "It misleads", "Concepts on the marker"]]
    for name in ("marked", "revised"):
        plain, marked = (look(work / name, data, rows, marker)[0] for marker in (False, True))
        cases = (np.where(own, marked, plain), plain, np.where(own, plain, marked))
        left = ", ".join(marker_concepts(work / name, data)) or "none"
        table.append([name, *(f"{each.mean():.3f}" for each in cases), left])
    show_table(table)


if __name__ == "__main__":
    main()
