"""The parts model beside CLAP and a black box: accuracy and time by images a class.

    python benchmarks/parts_training.py WORK DATA/leaves --each 10 30 100 --split test

See docs/results.md. Each training is the command's own, from the image files, with one thread and
an empty feature cache. Its time is the processor's. WORK keeps the figures of a stopped table.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from conceptlens.labels import Columns, read_dataset
from conceptlens.util.arrays import Floats
from conceptlens.util.terminal import show_table
from conceptlens_training.core.run import load_weights
from conceptlens_training.data.cache import Rows
from conceptlens_training.methods import open_run
from conceptlens_training.methods.clap import standard
from conceptlens_training.methods.parts import training
from conceptlens_training.methods.parts.tuning import TuningStage
from conceptlens_training.train import train
from trials import Figures, Silent

CPU = torch.device("cpu")
PARTS = ("parts", "parts, seed 1", "parts, 1500 steps", "parts, tuned", "parts, DINOv2")
SETUPS = (*PARTS, "black box", "clap")
FULL_CLAP_FROM = 1000  # training images. With fewer, a quarter of its steps is hundreds of epochs.
SAME_CONCEPT = 0.7  # the correlation of two concepts' maps


def write_subset(data: Path, each: int, path: Path) -> int:
    """A label table with that many training images a class. Gives their number."""
    dataset = read_dataset(data, Columns(labels=("label",)))
    classes, splits = dataset.targets.argmax(1), np.array(dataset.splits)
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(splits == "train"))
    chosen = [row for label in set(classes) for row in shuffled[classes[shuffled] == label][:each]]
    lines = ["file,label,group,split"]
    for row in [*chosen, *np.flatnonzero(splits != "train")]:
        label = dataset.labels[classes[row]]
        lines.append(f"{dataset.files[row].resolve()},{label},{dataset.groups[row]},{splits[row]}")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines))
    return len(chosen)


def _own_settings(setup: str, images: int) -> dict[str, Any]:
    if setup == "clap":
        without_pictures = {"editor": {"steps_ratio": 0}}
        return without_pictures if images >= FULL_CLAP_FROM else without_pictures | {"steps": 1000}
    if setup == "parts, tuned":
        return {"backbone": {"tuning_steps": int(np.clip(images // 2, 150, 600))}}
    if setup == "parts, 1500 steps":
        return {"steps": 1500}
    if setup == "parts, DINOv2":
        return {"backbone": {"name": "facebook/dinov2-small"}}
    return {"seed": int(setup == "parts, seed 1")}


def settings_of(setup: str, images: int) -> dict[str, Any]:
    settings = _own_settings(setup, images)
    return settings if setup == "clap" else settings | {"pictures": {"painter_steps": 0}}


@torch.no_grad()
def presence_and_logits(folder: Path, rows: Rows) -> tuple[torch.Tensor, torch.Tensor]:
    """Of a parts run: (all cells, concepts), and (images, labels)."""
    run = open_run(folder)
    backbone, model = training.trained_backbone(run, CPU), training.trained_model(run)
    presence, logits = [], []
    for images in run.open_cache().batches(rows, size=16):
        match = model.codebook(model.projection(backbone(images)))
        presence.append(match.presence[..., model.concepts()].flatten(0, 2))
        logits.append(model.head(match.activations()))
    return torch.cat(presence), torch.cat(logits)


def top1(logits: torch.Tensor, targets: Floats) -> float:
    return float(np.mean(logits.argmax(1).numpy() == targets.argmax(1)))


@torch.no_grad()
def black_box_top1(folder: Path, split: str) -> float:
    """The tuned backbone under the linear head with which it was tuned."""
    run = open_run(folder)
    cache = run.open_cache()
    rows = cache.labelled(split)
    stage = TuningStage(run, training.untuned_backbone(run, CPU), cache, rows, CPU)
    load_weights(stage.networks, run.load("backbone", "best"))
    stage.networks.eval()
    return top1(stage.logits(rows), cache.targets[rows])


@torch.no_grad()
def clap_logits(folder: Path, rows: Rows) -> torch.Tensor:
    run = open_run(folder)
    cache = run.open_cache()
    model = standard.trained_model(run, cache, CPU)
    return torch.cat([model.classify(model.encode(each)[0]) for each in cache.batches(rows)])


def recurring(own: torch.Tensor, others: torch.Tensor) -> int:
    """How many of the concepts have one among the others with nearly the same maps."""
    correlations = torch.cat([own, others], 1).T.corrcoef()[: own.shape[1], own.shape[1] :]
    return int((correlations.nan_to_num().amax(1) >= SAME_CONCEPT).sum())


def run_folder(work: Path, setup: str) -> Path:
    """Each in a folder of its own, so that none finds another's features."""
    return work / setup.replace("black box", "parts, tuned") / "run"


def training_seconds(work: Path, setup: str, images: int) -> float:
    folder = run_folder(work, setup)
    timing = folder.with_name("seconds")
    if not timing.exists():
        kind = "clap" if setup == "clap" else "parts"
        settings = settings_of(folder.parent.name, images)
        if folder.exists():
            raise SystemExit(f"Delete {folder.parent}: a resumed training can't be timed.")
        started = time.process_time()
        train(kind, work / "labels.csv", folder, None, settings, None, "cpu", Silent())
        timing.write_text(str(time.process_time() - started))
    return float(timing.read_text())


def measure(work: Path, setup: str, images: int, split: str) -> Figures:
    figures = {"seconds": training_seconds(work, setup, images)}
    folder = run_folder(work, setup)
    if setup == "black box":  # it is the first stage of the tuned parts model, and isn't timed
        return {"top-1": black_box_top1(folder, split)}
    cache = open_run(folder).open_cache()
    rows = cache.labelled(split)
    if setup == "clap":
        logits = clap_logits(folder, rows)
    else:
        presence, logits = presence_and_logits(folder, rows)
        figures["concepts"] = presence.shape[1]
        if setup == "parts, seed 1":
            first, _ = presence_and_logits(run_folder(work, "parts"), rows)
            figures["also in seed 0"] = recurring(presence, first)
    return {"top-1": top1(logits, cache.targets[rows])} | figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("data", type=Path, help="a label table with a split column")
    parser.add_argument("--each", type=int, nargs="+", default=[10, 30, 100], help="images a class")
    parser.add_argument("--only", nargs="+", choices=SETUPS, default=SETUPS)
    parser.add_argument("--split", choices=["val", "test"], default="val")
    options = parser.parse_args()
    torch.set_num_threads(1)

    columns = ["top-1", "seconds", "concepts", "also in seed 0"]
    table = [["Images a class", "Setup", *columns]]
    for each in options.each:
        work = options.work / f"{options.data.stem}, {each}"
        images = write_subset(options.data, each, work / "labels.csv")
        for setup in options.only:
            kept = work / f"{setup}, {options.split}.json"
            if not kept.exists():
                kept.write_text(json.dumps(measure(work, setup, images, options.split)))
            figures = json.loads(kept.read_text())
            cells = [f"{figures[name]:.4g}" if name in figures else "-" for name in columns]
            table.append([str(each), setup, *cells])
    show_table(table)


if __name__ == "__main__":
    main()
