"""What laboratories vary, and the ground that shouldn't decide."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import conceptlens
from conceptlens_training.data.cache import to_tensor
from conceptlens_training.data.labs import as_at_other_labs, lab_changes
from conceptlens_training.data.shortcuts import has_plain_ground
from conceptlens_training.methods import open_run
from conceptlens_training.methods.parts.shortcuts import _plainness
from helpers import exported, trained
from signs import leaf

GROUNDS = {"spotted": (170, 160, 185), "clean": (120, 120, 135)}


def on_a_table(ground, has_a_spot, seed):
    random = np.random.default_rng(seed)
    image = Image.new("RGB", (96, 96), tuple(ground + random.integers(-6, 6, 3)))
    draw = ImageDraw.Draw(image)
    draw.ellipse((18, 18, 78, 78), (60, 140, 60))
    if has_a_spot:
        draw.ellipse((41, 41, 55, 55), (130, 70, 20))
    noisy = np.asarray(image) + random.normal(0, 3, (96, 96, 3))
    return noisy.clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("channels", [1, 3])
def test_each_change_alters_an_image_in_proportion_to_its_amount(channels):
    images = to_tensor(np.stack([leaf(["rust"], seed)[0] for seed in range(4)]))[:, :channels]
    for name, change in lab_changes(channels).items():
        torch.manual_seed(0)
        none, much = (
            (change(images, torch.full([4], e)) - images).abs().mean() for e in (0.0, 1.0)
        )
        assert none < much and much > 0.004, name
    assert as_at_other_labs(images, 0).equal(images)


def test_only_an_object_on_a_ground_that_varies_has_a_plain_ground():
    tables = [on_a_table(ground, True, seed) for ground in GROUNDS.values() for seed in range(8)]
    fields = [np.asarray(leaf(["rust"], seed)[0]) for seed in range(16)]
    assert has_plain_ground(to_tensor(np.stack(tables)))
    assert not has_plain_ground(to_tensor(np.stack(tables[:1] * 16)))
    assert not has_plain_ground(to_tensor(np.stack(tables))[:, :1])
    assert not has_plain_ground(to_tensor(np.stack(fields)))


def test_a_spot_stands_out_from_its_leaf_and_neither_the_blade_nor_the_table_does():
    plain = _plainness(to_tensor(on_a_table(GROUNDS["clean"], True, 0)[None]), grid=12)[0]
    assert plain[5:7, 5:7].max() == 0 and plain[0].min() == 2 and plain[3, 4:8].mean() > 0.6


def test_by_default_a_ground_that_differs_by_class_doesnt_decide(signs, tmp_path):
    for label, ground in GROUNDS.items():
        (tmp_path / "data" / label).mkdir(parents=True)
        for seed in range(40):
            pixels = on_a_table(ground, label == "spotted", seed + 100 * len(label))
            Image.fromarray(pixels).save(tmp_path / f"data/{label}/{seed}.png")
    backbone = {"name": str(signs / "backbone")}
    options = {"backbone": backbone, "margins": "kept"}
    notes = trained("parts", tmp_path / "data", tmp_path / "run", signs / "config.toml", **options)
    assert any("plain ground" in note for note in notes)
    assert open_run(tmp_path / "run").config.augment.shortcuts == ("background",)
    model = conceptlens.load(exported(tmp_path / "run", tmp_path / "bundle"))
    assert model.predict(on_a_table(GROUNDS["clean"], True, 1)).predicted == ["spotted"]
    assert model.predict(on_a_table(GROUNDS["spotted"], False, 1)).predicted == ["clean"]
    changes = [each.name for each in model.info().metrics.lab_changes]
    assert changes == ["none", *lab_changes(3)] and "| white balance |" in model.card()
