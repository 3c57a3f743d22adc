"""Do a parts model's pictures remove and add the thing itself? See docs/results.md.

    python benchmarks/parts_pictures.py MODEL DATA WORK --split test

Every picture is the one that the routes deliver, saved as a JPEG file and read again. The judge is
DINOv2, a transformer that no loss has seen, under a linear head that is fitted to the training
split. A second one gets a grey background, which no picture repaints. WORK keeps the judges'
features, and gets a sheet of the counterfactuals to look at.
"""

import argparse
import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import conceptlens
from conceptlens.util.terminal import show_table
from conceptlens_training.backbones.backbone import Backbone
from conceptlens_training.backbones.libraries import fetch
from conceptlens_training.data.cache import to_tensor
from conceptlens_training.data.shortcuts import region_mask
from conceptlens_training.methods.parts.features import features_of
from parts_quality import read_rows

JUDGE = "facebook/dinov2-small"
JUDGE_LAYERS = (6, 9)
JUDGE_IMAGES = 1500
ADDED = (0.3, 0.9)  # of a concept's range
WIDE_MARGIN = 7  # logits; about the lead of a real image's label


def through_jpeg(image: Image.Image) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85)
    return Image.open(file)


class Judge:
    def __init__(self, data: Path, work: Path, sees_background: bool) -> None:
        self._sees_background = sees_background
        self._backbone = Backbone(*fetch(JUDGE), JUDGE_LAYERS, 224)
        rows = read_rows(data, "train")
        rows = [rows[n] for n in np.random.default_rng(0).permutation(len(rows))[:JUDGE_IMAGES]]
        kept = work / f"{'judge' if sees_background else 'second-judge'}-{data.name}.npy"
        if not kept.exists():
            np.save(kept, [self._features(Image.open(data / row["file"])) for row in rows])
        self._head = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=2000))
        self._head.fit(np.load(kept), [row["label"] for row in rows])

    def _features(self, image: Image.Image) -> np.ndarray:
        pixels = np.asarray(image.convert("RGB").resize((224, 224), Image.Resampling.LANCZOS))
        images = to_tensor(pixels[None])
        if not self._sees_background:
            images = images + region_mask(images, "background") * (0.5 - images)
        patches = features_of(self._backbone, images, True).flatten(0, 2)
        return torch.cat([patches.mean(0), patches.std(0)]).numpy()

    def label(self, image: Image.Image) -> str:
        return self._head.predict(self._features(image)[None])[0]


def found_after(model: conceptlens.Model, path: Path, concept: str, value: float) -> float:
    picture = model.intervene(path, {concept: value}, caption=False).picture()
    concepts = model.predict(through_jpeg(picture)).concepts
    return next(each.activation for each in concepts if each.id == concept)


def save_pairs(pairs: list[tuple[Image.Image, Image.Image]], path: Path) -> None:
    sheet = Image.new("RGB", (6 * 224, 224 * len(pairs) // 3))
    for place, image in enumerate(image for pair in pairs for image in pair):
        sheet.paste(image.resize((224, 224)), (224 * (place % 6), 224 * (place // 6)))
    sheet.save(path)


def main(model: conceptlens.Model, data: Path, work: Path, split: str, images: int) -> None:
    work.mkdir(parents=True, exist_ok=True)
    judges = {
        "The judge": Judge(data, work, sees_background=True),
        "The second judge": Judge(data, work, sees_background=False),
    }
    info = model.info()
    highs = {concept.id: concept.range[1] for concept in info.concepts}
    random = np.random.default_rng(0)
    rows = read_rows(data, split)
    left, added, pairs = [], [], []
    verdicts: dict[str, list[bool]] = {}

    def count(name: str, holds: bool) -> None:
        verdicts.setdefault(name, []).append(holds)

    for row in (rows[n] for n in random.permutation(len(rows))[:images]):
        path = data / row["file"]
        prediction = model.predict(path)
        own = {each.id: each.activation for each in prediction.concepts}
        contributions = prediction.labels[0].contributions
        leading = max(contributions, key=contributions.__getitem__)
        if own[leading]:
            left.append(found_after(model, path, leading, 0) / own[leading])
        if absent := [id for id, activation in own.items() if not activation]:
            concept = random.choice(absent)
            asked = highs[concept] * random.uniform(*ADDED)
            added.append(found_after(model, path, concept, asked) / asked)

        for name, judge in judges.items():
            count(f"{name} is right on real images", judge.label(Image.open(path)) == row["label"])
        others = [label.name for label in prediction.labels[1:]]
        other = random.choice(others)
        for which, goal, margin in (
            ("the runner-up", others[0], 1),
            ("any other", other, 1),
            ("any other, by a wide margin", other, WIDE_MARGIN),
        ):
            result = model.counterfactual(path, goal, margin=margin, caption=False)
            picture = through_jpeg(result.picture())
            count(f"A counterfactual is found, for {which}", result.found)
            count(f"The model sees {which}", model.predict(picture).predicted == [goal])
            for name, judge in judges.items():
                count(f"{name} sees {which}", judge.label(picture) == goal)
            if margin == WIDE_MARGIN and len(pairs) < 15:
                print(len(pairs) + 1, prediction.predicted[0], "to", goal)
                pairs.append((Image.open(path), picture))
    save_pairs(pairs, work / f"counterfactuals-{model.name}.png")
    table = [["Measure", model.name]]
    table.append(["Left of the leading concept", f"{np.mean(left):.1%}"])
    # More than was asked doesn't make up for less elsewhere.
    table.append(["Found of an added concept", f"{np.minimum(added, 1).mean():.1%}"])
    table += [[name, f"{np.mean(each):.1%}"] for name, each in verdicts.items()]
    show_table(table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--images", type=int, default=200)
    options = parser.parse_args()
    main(conceptlens.load(options.model), options.data, options.work, options.split, options.images)
