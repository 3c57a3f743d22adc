"""Chest models on the same images: findings, boxes, framing and orientation. See docs/results.md.

    python benchmarks/chest.py CHEST chest chestxray14 --split test

CHEST holds labels.csv and boxes.csv.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from sklearn.metrics import roc_auc_score

import conceptlens
from conceptlens.util.terminal import show_table
from parts_quality import read_rows

Change = Callable[[Image.Image], Image.Image]

FRAMINGS: dict[str, Change] = {
    "a black margin of 3%": lambda image: ImageOps.expand(image, round(0.03 * image.width)),
    "a letterbox": lambda image: ImageOps.expand(image, (image.width // 6, 0)),
}
TURNS: dict[str, Change] = {
    "as they are": lambda image: image,
    "upside down": lambda image: image.rotate(180),
    "sideways": lambda image: image.rotate(90),
    "negative": ImageOps.invert,
    "mirrored": ImageOps.mirror,
}


def mean_auroc(truth: np.ndarray, chances: np.ndarray) -> float:
    """Over the labels that those images have."""
    present = truth.any(0)
    return float(roc_auc_score(truth[:, present], chances[:, present]))


def peaks_in_boxes(name: str, data: Path, split: str) -> str:
    options = ["--model", name, "--split", split, "--boxes", data / "boxes.csv", "--json"]
    command = [sys.executable, "-m", "conceptlens", "evaluate", data / "labels.csv", *options]
    pointing = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)[
        "pointing"
    ]
    others = [each for each in pointing if each["label"] != "Cardiomegaly"]
    hits, findings = (sum(each[key] for each in others) for key in ("hits", "findings"))
    return f"{hits / findings:.0%} ({hits} of {findings})"


def figures(name: str, data: Path, split: str) -> dict[str, str]:
    model, rows = conceptlens.load(name), read_rows(data, split)
    labels = [label.name for label in model.info().labels]
    images = [Image.open(data / row["file"]).convert("L") for row in rows]
    truth = np.array([[label in row["label"].split("|") for label in labels] for row in rows])

    def probabilities(predictions: list[conceptlens.Prediction]) -> np.ndarray:
        by_name = ({x.name: x.probability for x in each.labels} for each in predictions)
        return np.array([[each[label] for label in labels] for each in by_name])

    predictions = model.predict_batch(images)
    chances = probabilities(predictions)
    found = {f"Mean AUROC, {len(rows)} images": f"{mean_auroc(truth, chances):.3f}"}
    for column in ("source", "view"):
        for value in sorted({row[column] for row in rows}):
            own = np.array([row[column] == value for row in rows])
            found[f"{column} {value}, {own.sum()} images"] = (
                f"{mean_auroc(truth[own], chances[own]):.3f}"
            )
    found["Peak in the box, without cardiomegaly"] = peaks_in_boxes(name, data, split)
    called = np.array(
        [[label in each.assessment.findings for label in labels] for each in predictions]
    )
    found["Normal images with a finding"] = f"{called[~truth.any(1)].any(1).mean():.0%}"
    found["Findings an image"] = f"{called.sum(1).mean():.2f}"
    found["Findings that are right"] = f"{truth[called].mean():.0%}"
    found["True findings that are reported"] = f"{called[truth].mean():.0%}"
    thresholds = np.array([label.threshold for label in model.info().labels])
    is_called = np.array([label.reported and label.reliable for label in model.info().labels])
    margins = (
        chances / thresholds * is_called * [[each.assessment.assessed] for each in predictions]
    )
    lowered = np.quantile(margins[~truth.any(1)].max(1), 0.79)
    found["The same, with thresholds scaled to flag 21% of normals"] = (
        f"{(margins > lowered)[truth].mean():.0%}"
    )
    for framing, change in FRAMINGS.items():
        moved = np.abs(probabilities(model.predict_batch(map(change, images))) - chances).max(1)
        found[f"Within 0.05 with {framing}"] = f"{(moved <= 0.05).mean():.1%}"
    for turn, change in TURNS.items():
        turned = model.predict_batch(map(change, images))
        found[f"Unfamiliar, {turn}"] = f"{np.mean([not each.familiar for each in turned]):.1%}"
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--split", choices=["val", "test"], default="test")
    options = parser.parse_args()
    columns = [figures(each, options.data, options.split) for each in options.models]
    table = [[name, *(column[name] for column in columns)] for name in columns[0]]
    show_table([["", *options.models], *table])
