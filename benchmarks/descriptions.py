"""How many descriptions supervised concepts need, and which. See docs/results.md.

    python benchmarks/descriptions.py curve DATA/blood WORK --split test
    python benchmarks/descriptions.py choice DATA/blood WORK --split test
    python benchmarks/descriptions.py scanners DATA/breast BUNDLE

`curve` trains with default settings on 400 labelled cells of which some are described. `choice`
adds 50 descriptions to 50, chosen by `conceptlens describe` or by lot. `scanners` changes the
images of a model with masks as another hospital might, and says how far its answers move.
"""

import argparse
import csv
import time
from collections.abc import Collection
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sklearn.metrics import roc_auc_score

import conceptlens
from conceptlens.util.terminal import show_table

LABELLED, VALIDATION, FIRST, FURTHER = 400, 50, 50, 50
Row = dict[str, str]


def read_table(folder: Path) -> list[Row]:
    with (folder / "labels.csv").open() as file:
        return [
            row | {"file": str((folder / row["file"]).resolve())} for row in csv.DictReader(file)
        ]


class Cells:
    def __init__(self, data: Path, work: Path, split: str, seed: int, count: int) -> None:
        rows, self.work = read_table(data), work
        self.columns = list(rows[0])[3:]
        training = [row for row in rows if row["split"] == "train"]
        self.labelled = [
            training[n] for n in np.random.default_rng(seed).permutation(len(training))[:count]
        ]
        self.measured = [row | {"split": "test"} for row in rows if row["split"] == split]

    def table(self, name: str, described: Collection[str]) -> Path:
        """The last few labelled cells are for validation."""
        blank, rows = dict.fromkeys(self.columns, ""), []
        for number, row in enumerate(self.labelled):
            split = "val" if number >= len(self.labelled) - VALIDATION else "train"
            rows.append(row | {"split": split} | ({} if row["file"] in described else blank))
        (path := self.work / name / "labels.csv").parent.mkdir(parents=True)
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows + self.measured)
        return path

    def first(self, count: int) -> list[str]:
        return [row["file"] for row in self.labelled[:count]]

    def figures(self, name: str, described: Collection[str]) -> list[float]:
        table, started = self.table(name, described), time.perf_counter()
        settings = {"supervised": {"columns": self.columns}}
        run = conceptlens.train("parts", table, table.with_name("run"), settings=settings)
        metrics = conceptlens.export(run, table.with_name("bundle")).info().metrics
        agreement = metrics.concept_agreement
        return [
            np.mean([each.macro_f1 for each in agreement]),
            np.mean([e.auroc_within_label for e in agreement if e.auroc_within_label is not None]),
            metrics.scores.accuracy_if_always_answered,
            time.perf_counter() - started,
        ]


def show(rows: dict[str, list[float]]) -> None:
    header = ["Described", "Macro F1", "AUROC within a label", "Top-1", "Seconds"]
    show_table(
        [
            header,
            *(
                [name, *(f"{e:.3f}" for e in own[:3]), f"{own[3]:.0f}"]
                for name, own in rows.items()
            ),
        ]
    )


def curve(data: Path, work: Path, split: str) -> None:
    few, every = Cells(data, work, split, 0, LABELLED), Cells(data, work, split, 0, 10**6)
    rows = {str(n): few.figures(str(n), few.first(n)) for n in (25, 50, 100, 150, 300)}
    show(rows | {f"all {len(every.labelled):,}": every.figures("all", every.first(10**6))})


def choice(data: Path, work: Path, split: str, draws: int = 2) -> None:
    rows = {}
    for seed in range(draws):
        cells, name = Cells(data, work, split, seed, LABELLED), f"draw {seed + 1}"
        cells.figures(name, cells.first(FIRST))
        folder = work / name
        chosen = conceptlens.describe(
            folder / "bundle", folder / "labels.csv", folder / "next.csv", count=2 * FURTHER
        )
        with chosen.open(encoding="utf-8-sig") as file:
            files = [str((folder / row["file"]).resolve()) for row in csv.DictReader(file)]
        for_training = [
            each for each in files[: 2 * FURTHER] if each in cells.first(LABELLED - VALIDATION)
        ]
        ways = {
            "describe": cells.first(FIRST) + for_training[:FURTHER],
            "lot": cells.first(FIRST + FURTHER),
        }
        rows |= {
            f"{name}, by {way}": cells.figures(f"{name} {way}", own) for way, own in ways.items()
        }
    show(rows)


def _with_callipers(image: Image.Image, mask: Image.Image) -> Image.Image:
    """At the ends of the lesion's two axes, as a sonographer sets them."""
    left, top, right, bottom = mask.getbbox()
    x, y, draw = (left + right) / 2, (top + bottom) / 2, ImageDraw.Draw(image)
    for point in ((left, y), (right, y), (x, top), (x, bottom)):
        draw.text(point, "+", 255, ImageFont.load_default(image.width / 22), "mm", stroke_width=0.5)
    return image


def _with_text(image: Image.Image, mask: Image.Image) -> Image.Image:
    font = ImageFont.load_default(image.width / 20)
    ImageDraw.Draw(image).text(
        (0.05 * image.width, 0.85 * image.height), "Rt breast 2:00", 255, font
    )
    return image


def _closer(image: Image.Image, mask: Image.Image) -> Image.Image:
    """The lesion is 1.4 times as large in the frame."""
    left, top, right, bottom = mask.getbbox()
    size = np.array(image.size) / 1.4
    corner = np.clip(np.array([left + right, top + bottom]) / 2 - size / 2, 0, image.size - size)
    return image.crop((*corner, *(corner + size)))


def scanners(data: Path, bundle: Path, split: str) -> None:
    """The model has seen these images, so only the differences between the rows mean anything."""
    model, rows = conceptlens.load(bundle), [row for row in read_table(data) if row["mask"]]
    changes = {
        "none": lambda image, mask: image,
        "callipers": _with_callipers,
        "text": _with_text,
        "a closer view": _closer,
    }
    truth, table, first = [row["label"] == "malignant" for row in rows], [], None
    for name, change in changes.items():
        images = (
            change(Image.open(e["file"]).convert("L"), Image.open(data / e["mask"]).convert("L"))
            for e in rows
        )
        said = model.predict_batch(images)
        chances = np.array(
            [next(x.probability for x in e.labels if x.name == "malignant") for e in said]
        )
        first = chances if first is None else first
        shares = ((chances > 0.5) != (first > 0.5), [not each.familiar for each in said])
        table.append(
            [name, f"{roc_auc_score(truth, chances):.3f}", *(f"{np.mean(e):.0%}" for e in shares)]
        )
    show_table([["Change", "AUROC", "Decisions changed", "Unfamiliar"], *table])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["curve", "choice", "scanners"])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--split", choices=["val", "test"], default="val")
    options = parser.parse_args()
    {"curve": curve, "choice": choice, "scanners": scanners}[options.what](
        options.data, options.work, options.split
    )
