"""Are the concepts of `leaves` and `blood` what they claim to be? See docs/results.md.

    python benchmarks/parts_quality.py DATA --split test
    python benchmarks/parts_quality.py DATA --only blood --model BUNDLE --split val

Everything goes through the bundles. The covering test and the background swap are the cards'.
"""

import argparse
import csv
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.metrics import roc_auc_score

import conceptlens
from conceptlens.evaluation.encoding import in_batches
from conceptlens.runtime.model import Model, load_model
from conceptlens.util.arrays import Floats
from conceptlens.util.terminal import show_table
from conceptlens_training.data.cache import to_tensor
from conceptlens_training.data.shortcuts import region_mask
from parts_training import black_box_top1

Rows = list[dict[str, str]]
LEAST_OF_EACH_ANSWER = 10  # cells of a class with an attribute's value, and without it
NOT_ATTRIBUTES = {"file", "label", "split"}


def read_rows(folder: Path, split: str | None = None) -> Rows:
    rows = csv.DictReader((folder / "labels.csv").read_text().splitlines())
    return [row for row in rows if split in (None, row.get("split"))]


def off_the_subject(name: str, images: torch.Tensor) -> torch.Tensor:
    """1 on the background, and on red cells: a white cell's stain has more blue than green."""
    if name == "leaves":
        return region_mask(images, "background")
    smooth = F.avg_pool2d(images, 5, stride=1, padding=2, count_include_pad=False)
    return (smooth[:, 2:] - smooth[:, 1:2] < 8 / 255).float()


@dataclass(frozen=True)
class Seen:
    codes: Floats
    predicted: np.ndarray
    astray: Floats
    """For each concept, the share of its activation in cells that lie wholly off the subject."""


def look(model: Model, name: str, folder: Path, rows: Rows) -> Seen:
    codes, astray = [], 0.0
    chunks = ([model.read(folder / row["file"]).pixels] for row in rows)
    for pixels in in_batches(model, chunks):
        encoding = model.encoder.encode(pixels)
        mask = off_the_subject(name, to_tensor(pixels))
        off = (F.adaptive_avg_pool2d(mask, encoding.cells.shape[2:]) > 0.9).numpy()
        astray = astray + (encoding.cells * off).sum((0, 2, 3))
        codes.append(encoding.code)
    stacked = np.concatenate(codes)
    predicted = np.array(model.classifier.labels)[model.classifier.head.logits(stacked).argmax(1)]
    return Seen(stacked, predicted, astray / stacked.sum(0).clip(min=1e-9))


def top1(predicted: np.ndarray | list[str], rows: Rows) -> str:
    right = [said == row["label"] for said, row in zip(predicted, rows, strict=True)]
    return f"{np.mean(right):.3f}"


def verdicts(model: str, images: list[Path] | list[bytes]) -> list[str]:
    return [each.labels[0].name for each in conceptlens.load(model).predict_batch(images)]


def leaf_figures(data: Path, bundle: str, rows: Rows) -> dict[str, str]:
    """`tomato` is scored on the same files, and on its own 64 px files of the same leaves."""
    same = [data / "leaves" / row["file"] for row in rows]
    small = [data / "tomato" / row["file"] for row in rows]
    folder = data / "full_size/tomato"
    originals = read_rows(folder)
    files = [folder / row["file"] for row in originals]
    compressed = []
    for file in files:
        content = io.BytesIO()
        Image.open(file).resize((224, 224), Image.Resampling.LANCZOS).save(
            content, "JPEG", quality=80
        )
        compressed.append(content.getvalue())
    return {
        "top-1 of tomato": top1(verdicts("tomato", same), rows),
        "top-1 of tomato on its own files": top1(verdicts("tomato", small), rows),
        f"top-1 on {len(files)} originals": top1(verdicts(bundle, files), originals),
        "on those, compressed like the data": top1(verdicts(bundle, compressed), originals),
    }


def _aurocs(codes: Floats, truth: np.ndarray) -> Floats:
    return np.array([roc_auc_score(truth, column) for column in codes.T])


def attribute_aurocs(
    codes: Floats, rows: Rows, train_codes: Floats, train_rows: Rows
) -> tuple[float, float, int]:
    """The best single concept for each value of each attribute within each class, averaged.

    First with the concept and its direction chosen on these images, which flatters, and then on the
    training images. Also gives the number of such questions.
    """

    def column(rows: Rows, name: str) -> np.ndarray:
        return np.array([row[name] for row in rows])

    flattered, held_out = [], []
    for label in sorted(set(column(rows, "label"))):
        here, there = column(rows, "label") == label, column(train_rows, "label") == label
        for attribute in sorted(set(rows[0]) - NOT_ATTRIBUTES):
            answers = column(rows, attribute)[here]
            train_answers = column(train_rows, attribute)[there]
            values = sorted(set(answers))
            for value in values[:1] if len(values) == 2 else values:  # yes and no are one question
                truth, train_truth = answers == value, train_answers == value
                counts = [each.sum() for each in (truth, ~truth, train_truth, ~train_truth)]
                if min(counts) < LEAST_OF_EACH_ANSWER:
                    continue
                gains = _aurocs(codes[here], truth) - 0.5
                train_gains = _aurocs(train_codes[there], train_truth) - 0.5
                best = np.abs(train_gains).argmax()
                flattered.append(0.5 + np.abs(gains).max())
                held_out.append(0.5 + gains[best] * np.sign(train_gains[best]))
    return float(np.mean(flattered)), float(np.mean(held_out)), len(held_out)


def blood_figures(model: Model, folder: Path, rows: Rows, seen: Seen) -> dict[str, str]:
    train_rows = read_rows(folder, "train")
    train_codes = look(model, "blood", folder, train_rows).codes
    best, held_out, questions = attribute_aurocs(seen.codes, rows, train_codes, train_rows)
    shuffled = np.random.default_rng(0).permutation(seen.codes, axis=0)
    chance, _, _ = attribute_aurocs(shuffled, rows, train_codes, train_rows)
    return {
        f"attributes ({questions}), the best concept here": f"{best:.3f}",
        "the same with shuffled images": f"{chance:.3f}",
        "attributes, the concept chosen on training images": f"{held_out:.3f}",
    }


def card_figures(model: Model) -> dict[str, str]:
    metrics = model.manifest.metrics
    own = np.array([each.lost_with_own for each in metrics.parts])
    others = np.array([each.lost_with_others for each in metrics.parts])
    return {
        f"covered ({metrics.split}): own cells, others": f"{own.mean():.1%}, {others.mean():.1%}",
        "concepts where that is five times or more": str((own >= 5 * others).sum()),
        **{
            f"changed by another {each.region}": f"{each.changed:.1%}" for each in metrics.shortcuts
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="has leaves, blood, tomato and full_size in it")
    parser.add_argument("--only", choices=["leaves", "blood"])
    parser.add_argument("--model", help="a bundle in place of the shipped one")
    parser.add_argument("--run", type=Path, help="a tuned model's run, for its black box")
    parser.add_argument("--split", choices=["val", "test"], default="val")
    options = parser.parse_args()
    for name in [options.only] if options.only else ["leaves", "blood"]:
        bundle, folder = options.model or name, options.data / name
        model, rows = load_model(bundle), read_rows(folder, options.split)
        seen = look(model, name, folder, rows)
        figures = {
            "top-1": top1(seen.predicted, rows),
            "concepts": str(len(model.concepts.ids)),
            "most for one label": str((model.classifier.head.weights > 0).sum(1).max()),
            "off the subject: mean, worst": f"{seen.astray.mean():.1%}, {seen.astray.max():.1%}",
            **card_figures(model),
        }
        if options.run:
            figures["top-1 of the black box"] = f"{black_box_top1(options.run, options.split):.3f}"
        if name == "leaves":
            figures |= leaf_figures(options.data, bundle, rows)
        else:
            figures |= blood_figures(model, folder, rows, seen)
        show_table([[name, options.split], *map(list, figures.items())])


if __name__ == "__main__":
    main()
