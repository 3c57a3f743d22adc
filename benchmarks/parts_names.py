"""Can a reader who has only the names match them to held-out patches? See docs/results.md.

    python benchmarks/parts_names.py MODEL DATA QUIZ             # writes sheets and names.txt
    python benchmarks/parts_names.py MODEL DATA QUIZ --marks     # reads QUIZ/answers.json

With `--traversals`, a row has two sweeps in place of the patches. See docs/results.md.

The sheets have a numbered row for each concept, in random order and without labels. The reader
writes `answers.json`: for each row's number, one of the names.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from conceptlens.drawing.layout import Line, Sheet, Strip, Tile, save_png
from conceptlens.explain.examples import examples
from conceptlens.explain.traversal import draw_sweeps
from conceptlens.labels import Columns
from conceptlens.runtime.model import Model, load_model

ROWS_A_SHEET = 5


def shuffled_concepts(model: Model) -> list[int]:
    """The order depends on the model's version, so no key has to be kept beside the quiz."""
    random = np.random.default_rng(int(model.id.version, 16))
    return random.permutation(len(model.concepts.ids)).tolist()


def sweeps(model: Model, concept: str, files: list[str]) -> list[Tile]:
    """Each image from none of the concept to much, without values or labels."""
    tiles = []
    for file in files:
        _, (sweep,) = draw_sweeps(model, file, concept, 3, "population", "image", 224)
        captions = zip(sweep.steps, ("none", "some", "much"), strict=True)
        tiles += [Tile(step.image, [Line(caption)]) for step, caption in captions]
    return tiles


def write_quiz(model: Model, data: Path, split: str, quiz: Path, traversals: bool) -> None:
    found = examples(model, data, split=split, columns=Columns(labels=("label",)))
    strips = []
    for number, index in enumerate(shuffled_concepts(model), 1):
        tiles = [Tile(tile.image, []) for tile in found._sheet.strips[index].tiles]
        if traversals:  # on two images that have it, drawn by lot from its examples
            files = [patch.file for patch in found.concepts[index].patches]
            chosen = np.random.default_rng(index).choice(files, 2, replace=False).tolist()
            tiles = sweeps(model, model.concepts.ids[index], chosen)
        strips.append(Strip(f"Row {number}", tiles))
    quiz.mkdir(parents=True, exist_ok=True)
    for start in range(0, len(strips), ROWS_A_SHEET):
        sheet = Sheet(strips[start : start + ROWS_A_SHEET], [], caption=False)
        save_png(sheet.picture(), quiz / f"rows-from-{start + 1:02}.png")
    (quiz / "names.txt").write_text("\n".join(sorted(each.name for each in found.concepts)))


def mark(model: Model, quiz: Path) -> None:
    answers = json.loads((quiz / "answers.json").read_text())
    names = [concept.name for concept in model.info().concepts]
    right = 0
    for number, index in enumerate(shuffled_concepts(model), 1):
        if answers[str(number)] == names[index]:
            right += 1
        else:
            print(f"{names[index]!r} was taken for {answers[str(number)]!r}")
    print(f"{right} of {len(names)} matched")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("quiz", type=Path)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--marks", action="store_true")
    parser.add_argument("--traversals", action="store_true")
    options = parser.parse_args()
    if options.marks:
        mark(load_model(options.model), options.quiz)
    else:
        write_quiz(
            load_model(options.model), options.data, options.split, options.quiz, options.traversals
        )
