"""CLAP on grey images whose left side differs from their right."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import conceptlens
from helpers import declined

SHORT = {"steps": 30, "batch_size": 16, "clap": {"width": 8}, "editor": {"steps_ratio": 0}}
SIDED = SHORT | {"augment": {"flips": "none"}}
FLIPPING = SHORT | {"augment": {"flips": "horizontal"}}


def film(seed, band=0):
    """One patch on the left is grainy. Its mean is unchanged, so the coarse layout has no sides."""
    random = np.random.default_rng(seed)
    pixels = 90 + np.indices((64, 64))[0] + random.normal(0, 4, (64, 64))
    row, column = random.integers(8, 40), random.integers(6, 12)
    grain = random.normal(0, 30, (16, 16))
    pixels[row : row + 16, column : column + 16] += grain - grain.mean()
    pixels[2:8, 24:40] += 60 * (seed % 2)
    pixels[56:62, 16:48] += band
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write(folder, seeds, band=0):
    for seed in seeds:
        (label := folder / ("marked" if seed % 2 else "plain")).mkdir(parents=True, exist_ok=True)
        film(seed, band).save(label / f"{seed}.png")
    return folder


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    return write(tmp_path_factory.mktemp("films"), range(600))


def familiar(model, images):
    return np.mean([each.familiar for each in model.predict_batch(images)])


def test_a_mirrored_image_is_unfamiliar_though_only_its_texture_has_sides(films, tmp_path):
    run = conceptlens.train("clap", films, tmp_path / "run", settings=SHORT)
    model = conceptlens.export(run, tmp_path / "model")
    images = [film(1000 + seed) for seed in range(100)]
    assert familiar(model, images) > 0.85
    assert familiar(model, map(ImageOps.mirror, images)) < 0.05


@pytest.mark.parametrize(("first", "second"), [(SIDED, FLIPPING), (FLIPPING, SIDED)])
def test_counterexamples_stay_declined_when_a_descendant_changes_its_flips(
    films, tmp_path, first, second
):
    run = conceptlens.train("clap", films, tmp_path / "run", settings=first)
    banded = write(tmp_path / "banded", range(2000, 2060), band=-20)
    parent = conceptlens.export(run, tmp_path / "parent", decline=banded)._model
    run = conceptlens.train("clap", films, tmp_path / "on", settings=second, start=parent.folder)
    child = conceptlens.export(run, tmp_path / "child")
    assert child._model.manifest.feature_blocks != parent.manifest.feature_blocks
    others, own = ([film(3000 + seed, band) for seed in range(100)] for band in (-20, 0))
    assert declined(child, others) > 0.9 and declined(child, own) < 0.05
