"""A parts model for grey images with a way up: context, boxes, and tests of orientation."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import conceptlens
from conceptlens.errors import InvalidData
from helpers import Quiet, declined, exported

SIDE = 96
PLACES = {"apical": 8, "basal": 56}  # the same spot, named by its height
CONFIG = """
steps = 200
image_size = 96
mixed_precision = false
[backbone]
name = "{backbone}"
layers = [1, 2]
context = 16
tuning_steps = 200
tuned_blocks = 0
learning_rate = 0.003
[parts]
prototypes = 12
embedding = 16
concepts = 4
[pictures]
painter_steps = 0
"""


def film(findings, seed):
    """Darker towards the top and the right, with a bright spot for each finding, and its box."""
    random = np.random.default_rng(seed)
    rows, columns = np.indices((SIDE, SIDE))
    pixels = 70 + 0.6 * rows - 0.3 * columns + random.normal(0, 5, (SIDE, SIDE))
    boxes = {}
    for finding in findings:
        x, y = random.integers(8, 68), PLACES[finding] + random.integers(0, 10)
        pixels[y : y + 20, x : x + 20] = 220
        boxes[finding] = f"{x},{y},20,20"
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), boxes


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    folder = tmp_path_factory.mktemp("films")
    labels, boxes = ["file,apical,basal,split"], ["file,label,x,y,width,height"]
    for index in range(240):
        has = {"apical": index % 2, "basal": index // 2 % 2}
        image, drawn = film([name for name in has if has[name]], index)
        image.save(folder / f"{index}.png")
        split = "train" if index < 140 else "val" if index < 200 else "test"
        labels.append(f"{index}.png,{has['apical']},{has['basal']},{split}")
        boxes += [f"{index}.png,{name},{box}" for name, box in drawn.items()]
    (folder / "labels.csv").write_text("\n".join(labels))
    (folder / "boxes.csv").write_text("\n".join(boxes))
    return folder


@pytest.fixture(scope="module")
def reader(films, signs, tmp_path_factory):
    from conceptlens_training.train import train

    work = tmp_path_factory.mktemp("reader")
    (config := work / "config.toml").write_text(CONFIG.format(backbone=signs / "backbone"))
    data, boxes = films / "labels.csv", films / "boxes.csv"
    train("parts", data, work / "run", config, {}, None, "cpu", Quiet(), boxes)
    return conceptlens.load(exported(work / "run", work / "reader"))


def test_the_same_sign_is_told_apart_by_its_place_and_found_in_its_box(reader, films):
    result = conceptlens.evaluate(reader, films / "labels.csv", boxes=films / "boxes.csv")
    assert result.scores.mean_auroc > 0.95
    assert [each.findings for each in result.pointing] == [20, 20]
    assert all(each.hits >= 14 and each.chance < 0.05 for each in result.pointing)


@pytest.mark.parametrize(
    "alter", [ImageOps.flip, ImageOps.mirror, ImageOps.invert, lambda image: image.rotate(90)]
)
def test_turned_mirrored_and_negative_images_are_unfamiliar(reader, alter):
    images = [film(["apical"] * (seed % 2), 1000 + seed)[0] for seed in range(200)]
    assert sum(each.familiar for each in reader.predict_batch(images)) >= 170
    assert not any(each.familiar for each in reader.predict_batch(map(alter, images)))


def test_counterexamples_are_declined_also_by_descendants(reader, films, tmp_path):
    def with_a_line(seed):
        pixels = np.array(film(["apical"] * (seed % 2), seed)[0])
        pixels[36:48, 60:] += 14
        return Image.fromarray(pixels)

    run, lined = reader._model.folder.with_name("run"), tmp_path / "lined"
    lined.mkdir()
    for seed in range(60):
        with_a_line(3000 + seed).save(lined / f"{seed}.png")
    wary = conceptlens.export(run, tmp_path / "wary", decline=lined)
    again = conceptlens.calibrate(wary, films / "labels.csv", tmp_path / "again", split="all")
    settings = {"steps": 30, "backbone": {"tuning_steps": 30}}
    further = conceptlens.train(
        "parts", films / "labels.csv", tmp_path / "run", settings=settings, start=tmp_path / "wary"
    )
    child = conceptlens.export(further, tmp_path / "child")
    others = [with_a_line(4000 + seed) for seed in range(100)]
    own = [film(["apical"] * (seed % 2), 4000 + seed)[0] for seed in range(100)]
    assert declined(reader, others) < 0.1 and "fitted to 60 images" in again.card()
    for model in (wary, again, child):
        assert declined(model, others) > 0.9 and declined(model, own) < 0.05
    with pytest.raises(InvalidData, match="can't tell the images of --decline from its own"):
        conceptlens.export(run, tmp_path / "none", decline=films / "labels.csv")


def test_a_black_margin_changes_no_probability(reader):
    image, _ = film(["basal"], 2000)
    framed = ImageOps.expand(image, (30, 4, 30, 4))
    for plain, other in zip(
        reader.predict(image).labels, reader.predict(framed).labels, strict=True
    ):
        assert other.probability == pytest.approx(plain.probability, abs=1e-4)


@pytest.mark.parametrize(
    ("row", "message"),
    [("1.png,apical,a,1,2,3", "must be numbers"), ("1.png,apical,500,1,20,20", "of 96 x 96")],
)
def test_a_bad_box_is_refused_with_its_line(reader, films, tmp_path, row, message):
    (table := tmp_path / "boxes.csv").write_text(f"file,label,x,y,width,height\n{films}/{row}")
    with pytest.raises(InvalidData, match=f"line 2.*{message}"):
        conceptlens.evaluate(reader, films / "labels.csv", boxes=table)
