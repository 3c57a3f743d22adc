"""iCSN on ECR: what it learns alone, and what feedback repairs and adds. See docs/results.md.

    python benchmarks/icsn.py WORK --split test --seeds 0 1 2 3 4

Every model is trained, revised and exported as the commands do it, and measured through its bundle.
WORK keeps the data, the runs and each seed's figures, so a stopped benchmark goes on.
"""

import argparse
import functools
import json
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix

from conceptlens.evaluation.encoding import encode_all
from conceptlens.images import Pixels, Preprocessing
from conceptlens.labels import Dataset, read_dataset
from conceptlens.labels.loading import ImageStream
from conceptlens.runtime.model import load_model
from conceptlens.util.files import write_csv
from conceptlens.util.terminal import show_table
from conceptlens_training.core.feedback import Feedback
from conceptlens_training.core.feedback_files import FeedbackFiles
from conceptlens_training.data.ecr import write_ecr
from conceptlens_training.export.bundle import export
from conceptlens_training.parents import open_parent
from conceptlens_training.revise import revise
from conceptlens_training.train import train
from probes import code_variance, probe_scores
from trials import Silent

FACTORS = ["colour", "shape", "size"]
SHOWN = 50  # images of each of the two merged shapes that the feedback assigns
FAULTY_STEPS = 120


@functools.cache
def singles(folder: Path, split: str) -> tuple[Dataset, Pixels]:
    dataset = read_dataset(folder / "labels.csv")
    dataset = dataset.select(dataset.rows_of(split))
    return dataset, np.concatenate(list(ImageStream(dataset, Preprocessing(size=64, channels=3))))


class Reading:
    """A bundle's codes for one split's single images, beside the true factors."""

    def __init__(self, bundle: Path, data: Path, split: str) -> None:
        self.model = load_model(bundle)
        self.dataset, pixels = singles(data, split)
        batch = encode_all(self.model, [pixels])
        self.codes, self.familiar = batch.codes, batch.familiar
        self.slots = np.array([self.model.concepts.values(code) for code in self.codes])
        self.names = [concept.source for concept in self.model.concepts]
        self.truth = {name: np.array(self.dataset.column(name)) for name in self.names}

    def one_to_one(self, prefix: str) -> dict[str, float]:
        """Accuracy under the best match of one slot to each value."""
        figures = {}
        for name, slots in zip(self.names, self.slots.T, strict=True):
            counts = contingency_matrix(self.truth[name], slots)
            right = counts[linear_sum_assignment(-counts)].sum()
            figures[f"{prefix}: {name}, one-to-one %"] = 100 * right / len(slots)
        return figures

    def code_variance(self) -> float:
        codes = [self.codes[:, span] for span in self.model.concepts.columns]
        return code_variance(codes, list(self.truth.values()))

    def slot_of(self, concept: int, chosen: np.ndarray) -> int:
        return int(np.bincount(self.slots[chosen, concept]).argmax())


def probes(prefix: str, bundle: Path, data: Path, split: str) -> dict[str, float]:
    fit, held = (Reading(bundle, data, each) for each in ("train", split))
    scores = probe_scores((fit.codes, fit.dataset), (held.codes, held.dataset))
    return {f"{prefix}: {name}": score for name, score in scores.items()}


class Seed:
    def __init__(self, work: Path, seed: int, split: str) -> None:
        self.data, self.folder, self.seed, self.split = work / "data", work / str(seed), seed, split
        self.figures: dict[str, float] = {}

    def _make(self, name: str, work: Callable[[Path], object]) -> Path:
        started, run, bundle = time.monotonic(), self.folder / f"{name}-run", self.folder / name
        work(run)
        self.figures[f"{name}: seconds"] = time.monotonic() - started
        export(run, bundle, "val", True, Silent())
        return bundle

    def trained(self, name: str, data: Path, **flags: int) -> Path:
        flags["seed"] = self.seed
        return self._make(
            name, lambda run: train("icsn", data, run, None, flags, None, "cpu", Silent())
        )

    def revised(self, name: str, bundle: Path, data: Path, *rules: dict) -> Path:
        parent = open_parent(str(bundle), None)
        feedback = Feedback(format=1, model=parent.bundle.manifest.version(), rules=rules)
        files = FeedbackFiles(Path(), None, self.data)
        return self._make(
            name, lambda run: revise(parent, feedback, files, data, run, {}, "cpu", Silent())
        )

    def alone(self) -> Path:
        bundle = self.trained("alone", self.data / "plain")
        reading = Reading(bundle, self.data / "plain", self.split)
        self.figures |= probes("alone", bundle, self.data / "plain", self.split)
        self.figures |= reading.one_to_one("alone") | {
            "alone: code variance": reading.code_variance()
        }
        return bundle

    def repair(self) -> None:
        """The default training makes neither fault, so both are planted in the attributes.

        The revision gets those same wrong attributes: only the feedback can repair the model.
        """
        plain, table = self.data / "plain", self.data / "faulty.csv"
        faulty = self.trained("faulty", table, steps=FAULTY_STEPS)
        self.figures |= Reading(faulty, plain, self.split).one_to_one("faulty")
        seen = Reading(faulty, plain, "train")
        red, shape = seen.truth["colour"] == "red", seen.truth["shape"]
        reds = [seen.slot_of(0, red & (seen.truth["size"] == size)) for size in ("large", "small")]
        spare = min(set(range(6)) - set(seen.model.concepts.get("c1").domain().sweep()))
        rules = [{"rule": "merge", "concept": "c0", "slots": reds}]
        for value, slot in (("circle", seen.slot_of(1, shape == "circle")), ("pentagon", spare)):
            images = [
                str(seen.dataset.files[row]) for row in np.flatnonzero(shape == value)[:SHOWN]
            ]
            rules.append({"rule": "assign", "concept": "c1", "slot": slot, "images": images})
        repaired = self.revised("repaired", faulty, table, *rules)
        self.figures |= Reading(repaired, plain, self.split).one_to_one("repaired")

    def teach(self, name: str, old: Path, rule: dict) -> None:
        data, plain = self.data / name, self.data / "plain"
        new = self.revised(name, old, plain, rule)
        self.figures |= probes(f"{name}, before", old, data, self.split)
        self.figures |= probes(name, new, data, self.split)
        self.figures |= Reading(new, data, self.split).one_to_one(name)
        before, after = (load_model(each) for each in (old, new))
        codes = [
            encode_all(each, [singles(plain, self.split)[1]]).codes for each in (before, after)
        ]
        same = (codes[0] == codes[1][:, : codes[0].shape[1]]).all(1)
        self.figures[f"{name}: old images keep every slot %"] = 100 * same.mean()
        for when, bundle in (("before", old), ("after", new)) if name == "half-circle" else ():
            reading = Reading(bundle, data, self.split)
            unfamiliar = ~reading.familiar[reading.truth["shape"] == name]
            self.figures[f"{name}: unfamiliar {when} %"] = 100 * unfamiliar.mean()

    def measure(self) -> dict[str, float]:
        bundle = self.alone()
        examples = sorted(map(str, (self.data / "half-circle/examples").iterdir()))
        self.teach(
            "half-circle", bundle, {"rule": "new_value", "concept": "c1", "images": examples}
        )
        pairs = str(self.data / "spot/pairs.csv")
        self.teach("spot", bundle, {"rule": "new_concept", "name": "spot", "pairs": pairs})
        self.repair()
        return {name: float(value) for name, value in self.figures.items()}


def make_data(folder: Path) -> None:
    for seed, variant in enumerate(("plain", "half-circle", "spot")):
        if not (folder / variant).exists():
            write_ecr(folder / variant, variant, seed, 5000, 2000, Silent().task(""))
    dataset = read_dataset(folder / "plain/labels.csv")
    columns = zip(*map(dataset.column, ["file", *FACTORS, "split"]), strict=True)
    rows = [
        [
            f"plain/{file}",
            colour + size * (colour == "red"),
            shape.replace("pentagon", "circle"),
            size,
            split,
        ]
        for file, colour, shape, size, split in columns
    ]
    write_csv(folder / "faulty.csv", ["file", *FACTORS, "split"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("--split", choices=["val", "test"], default="val")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    options = parser.parse_args()
    work = options.work.absolute()
    make_data(work / "data")
    results = []
    for seed in options.seeds:
        path = work / f"{seed}-{options.split}.json"
        if not path.exists():
            path.write_text(json.dumps(Seed(work, seed, options.split).measure()))
        results.append(json.loads(path.read_text()))
    rows = [["Measure", "Mean", *(f"Seed {seed}" for seed in options.seeds)]]
    for name in results[0]:
        values = [each[name] for each in results]
        rows.append([name, *(f"{value:.5g}" for value in (np.mean(values), *values))])
    show_table(rows)


if __name__ == "__main__":
    main()
