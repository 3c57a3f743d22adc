"""Does reviewing a random share recover a model's sensitivity? See docs/results.md.

    python benchmarks/review.py chest CHEST/labels.csv

The validation and test images become cases, and their labels play the reviewer. Each trial has a
new store, and so a new draw. The reviewer judges all that is flagged, and all that is drawn.
"""

import argparse
import csv
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

import conceptlens
from conceptlens.cases.filing import Arrival, add_cases
from conceptlens.cases.opening import plan_store
from conceptlens.cases.records import CaseMetadata, GivenVerdict, NewCase
from conceptlens.cases.sample import reviewed_sample
from conceptlens.pipeline.cases import answer_of
from conceptlens.util.terminal import show_table

LABELS = ("Effusion", "Atelectasis", "Infiltration")


def as_case(number: int, prediction: conceptlens.Prediction) -> NewCase:
    image = f"{number:032x}"
    metadata = CaseMetadata(image=image, instance=image, name=str(number))
    return NewCase(metadata=metadata, answer=answer_of(prediction))


def trial(
    model: conceptlens.Model, cases: list[NewCase], truth: np.ndarray, share: float
) -> np.ndarray:
    """The sampling weight that the store gives each case."""
    with tempfile.TemporaryDirectory() as folder:
        made = plan_store(
            model._model.manifest, Path(folder, "store"), None, {"review_share": share}
        )
        with closing(made.carry_out()) as store:
            add_cases(store, [Arrival(case) for case in cases])
            for id, (case, labels) in enumerate(zip(cases, truth.tolist(), strict=True), 1):
                is_flagged = case.answer.findings or case.answer.uncertain
                if is_flagged or store.folder.is_drawn(case.metadata.image):
                    given = GivenVerdict(labels=dict(zip(LABELS, labels, strict=True)))
                    store.give_verdict(id, given, "simulation", None)
            weights = {image.file: image.weight for image in reviewed_sample(store).images}
            return np.array(
                [weights.get(store.folder.image_file(each.metadata.image), 0) for each in cases]
            )


def main(model: conceptlens.Model, table: Path, share: float, trials: int) -> None:
    with table.open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] != "train"]
    predictions = model.predict_batch([table.parent / row["file"] for row in rows])
    cases = [as_case(number, each) for number, each in enumerate(predictions)]
    truth = np.array([[name in row["label"].split("|") for name in LABELS] for row in rows])
    called = np.array([[name in case.answer.findings for name in LABELS] for case in cases])
    flagged = np.array([bool(case.answer.findings or case.answer.uncertain) for case in cases])

    def sensitivity(weights: np.ndarray) -> np.ndarray:
        return (weights @ (truth & called)) / (weights @ truth)

    estimates = np.array([sensitivity(trial(model, cases, truth, share)) for _ in range(trials)])
    low, high = np.quantile(estimates, [0.05, 0.95], axis=0)
    weighted = zip(estimates.mean(0), low, high, strict=True)
    show_table(
        [
            [f"Sensitivity, {len(cases)} cases", *LABELS],
            ["True", *(f"{each:.2f}" for each in sensitivity(np.ones(len(cases))))],
            ["Flagged cases alone", *(f"{each:.2f}" for each in sensitivity(1.0 * flagged))],
            [
                "With the draw and its weights",
                *("{:.2f} ({:.2f} to {:.2f})".format(*each) for each in weighted),
            ],
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=conceptlens.load)
    parser.add_argument("table", type=Path)
    parser.add_argument("--share", type=float, default=0.1)
    parser.add_argument("--trials", type=int, default=20)
    main(**vars(parser.parse_args()))
