"""How often each model flags each kind of input as unfamiliar. See docs/results.md.

    python benchmarks/familiarity.py DATA --split test

DATA holds the folders tomato, pneumonia and chestxray14. Familiarity is fitted to a model's own
images alone, so none of the other kinds here is part of any fitting.
"""

import argparse
from pathlib import Path

import numpy as np

from conceptlens.evaluation.encoding import encode_all
from conceptlens.evaluation.orientation import altered
from conceptlens.images import Pixels, Preprocessing
from conceptlens.labels import read_dataset
from conceptlens.labels.loading import ImageStream
from conceptlens.runtime.model import load_model
from conceptlens.util.terminal import show_table

SETS = {"tomato": "leaves", "pneumonia": "children's X-rays", "chestxray14": "adult X-rays"}
GENERATED = 300


def images(folder: Path, split: str, preprocessing: Preprocessing) -> Pixels:
    dataset = read_dataset(folder)
    return np.concatenate(list(ImageStream(dataset.select(dataset.rows_of(split)), preprocessing)))


def generated(preprocessing: Preprocessing) -> dict[str, Pixels]:
    random, shape = (
        np.random.default_rng(0),
        (GENERATED, preprocessing.size, preprocessing.size, preprocessing.channels),
    )
    level = random.uniform(0, 255, (GENERATED, 1, 1, preprocessing.channels))
    strength = random.uniform(2, 80, (GENERATED, 1, 1, 1))
    kinds = {
        "blank": np.broadcast_to(level, shape),
        "uniform noise": random.uniform(0, 256, shape),
        "Gaussian noise": level + strength * random.normal(size=shape),
    }
    return {name: pixels.clip(0, 255).astype(np.uint8) for name, pixels in kinds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["val", "test"], default="val")
    parser.add_argument("--bundles", type=Path, default=Path(__file__).parents[1] / "exported")
    options = parser.parse_args()

    rates: dict[str, dict[str, str]] = {}
    for name in SETS:
        model = load_model(options.bundles / name)
        preprocessing = model.manifest.preprocessing
        kinds = {
            kind: images(options.data / n, options.split, preprocessing) for n, kind in SETS.items()
        }
        kinds |= generated(preprocessing)
        if name != "tomato":
            own = kinds[SETS[name]]
            kinds["own X-rays, negative"] = altered(own, "negative")
            kinds["own X-rays, on their side"] = np.vstack(
                [altered(own, "turned left"), altered(own, "turned right")]
            )
            kinds["own X-rays, upside down"] = altered(own, "upside down")
            kinds["own X-rays, mirrored"] = altered(own, "mirrored")
        for kind, pixels in kinds.items():
            familiar = encode_all(model, [pixels]).familiar
            rates.setdefault(kind, {})[name] = f"{1 - familiar.mean():.1%}"
    show_table([["Input", *SETS]] + [[k, *(r.get(n, "-") for n in SETS)] for k, r in rates.items()])


if __name__ == "__main__":
    main()
