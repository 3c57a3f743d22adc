"""The shipped iCSN model."""

import json

import numpy as np
import pytest
from PIL import Image

import conceptlens
from conceptlens.errors import InvalidRequest, NotFound, Unsupported
from conceptlens_training.data.ecr import Thing, draw
from helpers import command


@pytest.fixture(scope="module")
def icsn():
    return conceptlens.load("ecr")


def thing(colour="red", shape="circle", size="large", spot="no"):
    return draw(Thing(colour, shape, size, spot), np.random.default_rng(1))


def names(prediction):
    return [concept.slot_name for concept in prediction.concepts]


def slot(icsn, name):
    return next(s.slot for c in icsn.info().concepts for s in c.slots if s.name == name)


def test_a_prediction_has_slots_similarities_and_exact_contributions(icsn):
    prediction, info = icsn.predict(thing("red", "pentagon")), icsn.info()
    assert names(prediction) == ["red", "pentagon", "large"] and prediction.familiar
    assert set(prediction.predicted) == {"warm", "large_polygon"}
    for found, concept in zip(prediction.concepts, info.concepts, strict=True):
        assert found.activation == max(found.similarities) == found.similarities[found.slot]
        assert sum(found.similarities) == pytest.approx(1, abs=1e-5)
        assert any(not each.share for each in concept.slots)
        for label in prediction.labels:
            weights = [each.weights[label.name] for each in concept.slots]
            assert label.contributions[concept.id] == pytest.approx(weights[found.slot], abs=1e-5)
            assert np.dot(weights, [s.share for s in concept.slots]) == pytest.approx(0, abs=1e-4)
    for label in prediction.labels:
        total = label.baseline + sum(label.contributions.values())
        assert total == pytest.approx(label.logit, abs=1e-4)


def test_what_it_cant_reconstruct_is_unfamiliar(icsn):
    for image in (thing(shape="half-circle"), Image.new("RGB", (64, 64), "grey")):
        assert icsn.predict(image).familiar is False


def test_a_traversal_shows_each_used_slot_and_leaves_the_rest(icsn):
    (sweep,) = icsn.traverse(thing("blue", size="small"), "c1", caption=False).concepts
    seen = sorted(names(icsn.predict(frame.picture())) for frame in sweep.frames)
    assert seen == [["blue", s, "small"] for s in ("circle", "pentagon", "square", "triangle")]


def test_slots_can_be_set_if_they_are_used(icsn):
    result = icsn.intervene(thing(), {"c0": slot(icsn, "green")})
    assert names(result) == ["green", "circle", "large"]
    assert result.predicted == result.picture_score.predicted == []
    spare = next(each.slot for each in icsn.info().concepts[0].slots if not each.share)
    for value, error in ((spare, InvalidRequest), (0.5, NotFound), (6, NotFound)):
        with pytest.raises(error):
            icsn.intervene(thing(), {"c0": value})
    with pytest.raises(Unsupported):
        icsn.traverse(thing(), span="posterior")


@pytest.mark.parametrize(("size", "changed"), [("large", ["c1"]), ("small", ["c1", "c2"])])
def test_a_counterfactual_changes_the_fewest_slots(icsn, size, changed):
    result = icsn.counterfactual(thing(size=size), "large_polygon")
    assert [change.id for change in result.changes] == changed
    assert "large_polygon" in result.picture_score.predicted


def test_a_folder_is_grouped_by_slot(tmp_path):
    for number, shape in enumerate(["square", "square", "triangle"]):
        thing(shape=shape).save(tmp_path / f"{number}.png")
    (tmp_path / "notes.txt").write_text("hello")
    options = ("--model", "ecr", "--concept", "c1", "--json", "--out", tmp_path / "sheet.png")
    result = json.loads(command("group", tmp_path, *options).stdout)
    assert {g["name"]: len(g["images"]) for g in result["groups"]} == {"square": 2, "triangle": 1}
    assert len(result["skipped"]) == 1 and (tmp_path / "sheet.png").exists()
