"""How well `adapt` works at another laboratory. See docs/results.md.

    python benchmarks/adapting.py lab DATA/bccd WORK --each 5 --draws 10 --foreign DATA/leaves
    python benchmarks/adapting.py lab DATA/bccd WORK --each 5 --unlabelled
    python benchmarks/adapting.py meaning DATA/blood WORK --split test

`lab` draws a few images of each class from class folders, and judges on the others. Its peers start
from the model's own backbone: a linear probe, and a black box that is fine-tuned whole. `meaning`
adapts with labels alone to made-up laboratories, and asks whether the concepts are true there.
"""

import argparse
import csv
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score

import conceptlens
from conceptlens.evaluation.scores import wilson
from conceptlens.util.terminal import show_table
from conceptlens_training.adapt.network import Network
from conceptlens_training.data.augment import AugmentConfig, perturb
from conceptlens_training.data.cache import to_tensor
from made_up_labs import LABS

LEAST_TO_SCORE = 5  # images of a class that are left, for it to count in the balanced accuracy
VIEWS = AugmentConfig(flips="all", zoom=0.1, light=0.1)


def write_table(path: Path, rows: list[dict]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def drawn(labels: np.ndarray, each: int, seed: int) -> np.ndarray:
    """Return whether each image is among the few that are labelled."""
    order = np.random.default_rng(seed).permutation(len(labels))
    return np.isin(
        np.arange(len(labels)), [n for e in set(labels) for n in order[labels[order] == e][:each]]
    )


def accuracies(truth: np.ndarray, said: list[str]) -> dict[str, float]:
    common = [each for each in set(truth) if (truth == each).sum() >= LEAST_TO_SCORE]
    balanced = recall_score(truth, said, labels=common, average="macro")
    return {"Top-1": np.mean(truth == said), "Balanced": balanced}


def judged(model: conceptlens.Model, files: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    predictions = model.predict_batch(files)
    familiar = np.mean([each.familiar for each in predictions])
    return accuracies(truth, [each.predicted[0] for each in predictions]) | {"Familiar": familiar}


def peers(model, files, labels, is_local) -> dict[str, dict[str, float]]:
    backbone = Network(model._model).encoder.backbone
    images = to_tensor(np.stack([model._model.read(each).pixels for each in files]))
    local, others = images[is_local], images[~is_local]

    def features(some):
        return torch.cat([backbone(each).mean((1, 2)) for each in some.split(16)])

    torch.manual_seed(0)
    views = torch.cat([features(perturb(local, VIEWS)) for _ in range(8)])
    mean, spread = views.mean(0), views.std(0) + 0.1 * views.std(0).mean()
    probe = LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000)
    probe.fit((views - mean) / spread, np.tile(labels[is_local], 8))
    said = {"linear probe": probe.predict((features(others) - mean) / spread)}
    weights, biases = (
        torch.tensor(e).float().requires_grad_() for e in (probe.coef_, probe.intercept_)
    )
    optimizer = torch.optim.AdamW([*backbone.requires_grad_().parameters(), weights, biases], 3e-4)
    targets = torch.tensor(np.searchsorted(probe.classes_, labels[is_local]))
    for _ in range(40):
        rows = torch.randperm(len(local))[:10]
        logits = F.linear((features(perturb(local[rows], VIEWS)) - mean) / spread, weights, biases)
        optimizer.zero_grad()
        F.cross_entropy(logits, targets[rows], label_smoothing=0.1).backward()
        optimizer.step()
    with torch.no_grad():
        logits = F.linear((features(others) - mean) / spread, weights, biases)
    said["fine-tuned"] = probe.classes_[logits.argmax(1)]
    return {way: accuracies(labels[~is_local], own) for way, own in said.items()}


def one_draw(options, files, labels, each: int, seed: int) -> dict[str, dict[str, float]]:
    """With `--unlabelled`, it also gets half of the others, and is judged on the other half."""
    model, is_local = conceptlens.load(options.model), drawn(labels, each, seed)
    is_given = is_local | (np.random.default_rng(seed).random(len(files)) < options.unlabelled / 2)
    rows = [
        {"file": f, "label": e}
        for f, e in zip(files[is_given], np.where(is_local, labels, "")[is_given], strict=True)
    ]
    table, started = write_table(options.work / f"{each}-{seed}.csv", rows), time.perf_counter()
    try:
        adapted = conceptlens.adapt(model, table, table.with_suffix(""))
    except conceptlens.ConceptLensError as error:  # the user goes on with the model as it is
        print(error)
        figures = judged(model, files[~is_given], labels[~is_given]) | {"Refused": 1}
    else:
        figures = {"Seconds": time.perf_counter() - started, "Refused": 0}
        figures |= judged(adapted, files[~is_given], labels[~is_given])
        scores = adapted.info().metrics.scores
        low, high = scores.accuracy_if_always_answered_interval
        figures["Interval holds"] = low <= figures["Top-1"] <= high
        usual = wilson(scores.accuracy_if_always_answered, scores.images)
        figures["Width / Wilson's"] = (high - low) / np.ptp(usual)
        for folder in options.foreign:
            found = adapted.predict_batch(sorted(folder.rglob("*.jpg"))[::40])
            figures[f"Flagged: {folder.name}"] = np.mean([not e.familiar for e in found])
    return {"adapt": figures} | (
        {} if options.unlabelled else peers(model, files, labels, is_local)
    )


def show(rows: dict[str, list[dict[str, float]]]) -> None:
    names = list(dict.fromkeys(name for draws in rows.values() for e in draws for name in e))
    table = [["", *names]]
    for way, draws in rows.items():
        known = ([each[name] for each in draws if name in each] for name in names)
        table.append([way, *(f"{np.mean(each):.3f}" if each else "" for each in known)])
    show_table(table)


def lab(options) -> None:
    files = np.array(sorted(each.resolve() for each in options.data.glob("*/*")))
    labels = np.array([each.parent.name for each in files])
    rows = {"as it is": [judged(conceptlens.load(options.model), files, labels)]}
    for each in options.each:
        for seed in range(options.draws):
            for way, figures in one_draw(options, files, labels, each, seed).items():
                rows.setdefault(f"{each} a label, {way}", []).append(figures)
                print(each, seed, way, figures, flush=True)
    show(rows)


def concepts_and_labels(model: conceptlens.Model, table: Path) -> dict[str, float]:
    evaluation = conceptlens.evaluate(model, table, split="all")
    within = [e.auroc_within_label for e in evaluation.concept_agreement if e.auroc_within_label]
    return {
        "AUROC within a label": np.mean(within),
        "Top-1": evaluation.scores.accuracy_if_always_answered,
    }


def changed_images(data: Path, split: str, name: str, folder: Path) -> list[dict]:
    """Write that split as a made-up laboratory would have taken it, and return its rows."""
    with (data / "labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split]
    folder.mkdir(parents=True, exist_ok=True)
    for row in rows:
        image = Image.open(data / row["file"])
        row["file"] = (folder / Path(row["file"]).name).with_suffix(".png").resolve()
        LABS.get(name, Image.Image.copy)(image).save(row["file"], compress_level=1)
    return rows


def meaning(options) -> None:
    model, results = conceptlens.load(options.model), {}
    for name in ("home", *LABS):
        folder = options.work / name
        rows = np.array(changed_images(options.data, options.split, name, folder))
        results[name] = [concepts_and_labels(model, write_table(folder / "all.csv", list(rows)))]
        for seed in range(options.draws if name in LABS else 0):
            is_local = drawn(np.array([row["label"] for row in rows]), options.each[0], seed)
            local = [{"file": row["file"], "label": row["label"]} for row in rows[is_local]]
            table = write_table(folder / f"local-{seed}.csv", local)
            try:
                adapted = conceptlens.adapt(model, table, table.with_suffix(""))
            except conceptlens.ConceptLensError as error:
                print(error)
                adapted = model
            others = write_table(folder / f"others-{seed}.csv", list(rows[~is_local]))
            results.setdefault(f"{name}, adapted", []).append(concepts_and_labels(adapted, others))
    show(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["lab", "meaning"])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--model", default="white-cells")
    parser.add_argument("--each", type=int, nargs="+", default=[5])
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--unlabelled", action="store_true")
    parser.add_argument("--foreign", type=Path, nargs="*", default=[])
    parser.add_argument("--split", choices=["val", "test"], default="val")
    arguments = parser.parse_args()
    {"lab": lab, "meaning": meaning}[arguments.what](arguments)
