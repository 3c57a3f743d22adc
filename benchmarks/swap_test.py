"""Do the pictures show what the model uses? See docs/results.md.

Image A is redrawn with all the concepts of an image B that has another predicted class, exactly as
`/intervene?caption=false` delivers it. The test passes if a classifier then sees B's class. The
judge is a plain CNN of another architecture, trained here on the labels. No loss ever sees it.

    python benchmarks/swap_test.py BUNDLE CONFIG DATA WORK --split val
    python benchmarks/swap_test.py BUNDLE CONFIG DATA WORK --split test --judge-seed 202 --record
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn

from conceptlens.bundle.measures import SwapTest
from conceptlens.bundle.store import Bundle
from conceptlens.concepts.names import Annotations
from conceptlens.evaluation.encoding import encode_all
from conceptlens.images import Pixels
from conceptlens.reports.publish import publish
from conceptlens.runtime.model import Model
from conceptlens_training.core.run import Run
from conceptlens_training.data.augment import AugmentConfig, perturb
from conceptlens_training.data.cache import Cache, to_pixels, to_tensor
from conceptlens_training.data.shortcuts import partners, replace_region
from conceptlens_training.methods import open_run
from conceptlens_training.methods.clap.measure import swaps
from trials import cached

JUDGE_EPOCHS, JUDGE_BATCH = 14, 64
SHEET_COLUMNS = 10


def new_judge(channels: int, classes: int) -> nn.Module:
    """VGG-like, with max pooling and no residual block or concept layer."""

    def block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
        conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        return [conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]

    return nn.Sequential(
        *block(channels, 16, 5, 2),
        *(*block(16, 24), nn.MaxPool2d(2)),
        *(*block(24, 48), nn.MaxPool2d(2)),
        *(*block(48, 80), nn.MaxPool2d(2)),
        *(*block(80, 128), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        nn.Linear(128, classes),
    ).to(memory_format=torch.channels_last)


def trained_judge(run: Run, cache: Cache, seed: int) -> nn.Module:
    """Kept in the work folder, for the next measurement with that seed."""
    torch.manual_seed(seed)
    judge = new_judge(run.record.preprocessing.channels, len(run.record.labels))
    path = run.folder / f"judge-{seed}.safetensors"
    if path.exists():
        judge.load_state_dict(load_file(path))
        return judge.eval()
    rows = cache.labelled("train")
    steps = JUDGE_EPOCHS * len(rows) // JUDGE_BATCH
    optimizer = torch.optim.AdamW(judge.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=steps)
    varied = AugmentConfig(flips=run.config.augment.flips)
    for _ in range(steps):
        batch = rows[torch.randint(len(rows), (JUDGE_BATCH,)).numpy()]
        logits = judge(perturb(to_tensor(cache.pixels[batch]), varied))
        optimizer.zero_grad()
        F.cross_entropy(logits, torch.tensor(cache.targets[batch])).backward()
        optimizer.step()
        schedule.step()
    save_file({name: each.contiguous() for name, each in judge.state_dict().items()}, path)
    return judge.eval()


@torch.no_grad()
def verdicts(judge: nn.Module, pixels: Pixels) -> np.ndarray:
    return torch.cat([judge(each).argmax(1) for each in to_tensor(pixels).split(256)]).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle", type=Path)
    parser.add_argument("config", type=Path, help="the one that trained the model")
    parser.add_argument("data", type=Path, help="with the splits that trained the model")
    parser.add_argument("work", type=Path, help="keeps the images and the judges")
    parser.add_argument("--split", choices=["val", "test"], default="val")
    parser.add_argument("--judge-seed", type=int, default=101)
    parser.add_argument("--most", type=int, help="use only this many images")
    parser.add_argument("--sheet", type=Path, help="write some of the pictures to this PNG")
    parser.add_argument("--record", action="store_true", help="put the result on the model card")
    options = parser.parse_args()

    bundle = Bundle.read(options.bundle)
    margins = bundle.manifest.preprocessing.margins
    run = open_run(cached("clap", options.data, options.work, options.config, margins=margins))
    labels = tuple(label.name for label in bundle.manifest.labels)
    if run.record.task != "exclusive" or tuple(run.record.labels) != labels:
        parser.error("this needs a model of exclusive classes, and the data that it learned from")
    cache, model = run.open_cache(), Model(bundle, "swap")
    judge, rows = (
        trained_judge(run, cache, options.judge_seed),
        cache.labelled(options.split, options.most),
    )
    pixels = cache.pixels[rows]

    wanted, own, delivered = [], [], []
    for label, result in swaps(model, pixels):
        wanted.append(model.classifier.index(label))
        own.append(model.classifier.index(result.picture_score.predicted[0]))
        delivered.append(result.picture())
    redrawn = np.stack([model.read(picture).pixels for picture in delivered])
    predicted = model.classifier.classify(encode_all(model, [pixels]).codes).logits.argmax(1)
    unchanged = verdicts(judge, pixels)
    test = SwapTest(
        pairs=len(wanted),
        own_encoder=np.mean(np.equal(own, wanted)),
        judge=np.mean(verdicts(judge, redrawn) == wanted),
        judge_accuracy=np.mean(unchanged == cache.targets[rows].argmax(1)),
    )
    bounds = {
        "judge_on_unchanged_image": np.mean(unchanged == wanted),
        "judge_agrees_with_model_on_real_images": np.mean(unchanged == predicted),
        "pictures_familiar": encode_all(model, [redrawn]).familiar.mean(),
    }
    for region in run.config.augment.shortcuts:  # the judge never saw these replaced
        images = to_tensor(pixels)
        donors = images[[donor for _, donor in partners(cache.targets[rows])]]
        moved = verdicts(judge, to_pixels(replace_region(images, donors, region)))
        bounds[f"judge_decisions_changed_by_{region}"] = np.mean(moved != unchanged)
    print(json.dumps({**test.model_dump(), **bounds}, indent=1))

    if options.sheet:
        shown = np.linspace(0, len(rows) - 1, 3 * SHEET_COLUMNS).astype(int).reshape(3, -1)
        strips = [np.hstack(list(each[row])) for row in shown for each in (pixels, redrawn)]
        sheet = Image.fromarray(np.vstack(strips).squeeze())
        sheet.resize((sheet.width * 3, sheet.height * 3), Image.Resampling.LANCZOS).save(
            options.sheet
        )
    if options.record:
        metrics = bundle.manifest.metrics
        if metrics.split != options.split:
            parser.error(f"the card's figures are from the {metrics.split} split")
        recorded = bundle.changed(metrics=metrics.model_copy(update={"swap_test": test}))
        publish(recorded, options.bundle, Annotations(concept_space=bundle.manifest.concept_space))


if __name__ == "__main__":
    main()
