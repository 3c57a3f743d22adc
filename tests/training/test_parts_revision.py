"""Correcting a parts model: retiring a shortcut, merging, and teaching from boxes."""

import json

import numpy as np
import pytest

import conceptlens
from conceptlens.errors import InvalidData
from conceptlens_training.core.feedback import Feedback, read_feedback
from conceptlens_training.methods.parts.revise import PartsRevision
from helpers import command, exported, trained
from signs import SIGNS, leaf, write_signs

BLUE = (30, 60, 230)


def revised(bundle, data, folder, *rules):
    """The exported revision, and the figures that `revise` prints."""
    feedback = {"format": 1, "model": conceptlens.load(bundle).version, "rules": rules}
    (folder / "feedback.json").write_text(json.dumps(feedback))
    options = ["--feedback", folder / "feedback.json", "--data", data, "--out", folder / "revision"]
    figures = json.loads(command("revise", bundle, *options, "--steps", 150, "--json").stdout)
    return conceptlens.load(exported(folder / "revision", folder / "revised")), figures


def shares(model, image):
    return {concept.id: concept.share for concept in model.predict(image).concepts}


def test_a_retired_marker_decides_nothing_and_moves_into_no_other_concept(signs, tmp_path):
    data = write_signs(tmp_path / "data", marked="rust")
    backbone = {"name": str(signs / "backbone")}
    trained("parts", data, tmp_path / "run", signs / "config.toml", backbone=backbone)
    before = conceptlens.load(exported(tmp_path / "run", tmp_path / "marked"))

    def accuracy_where_the_marker_misleads(model):
        cases = [(sign, seed) for sign in SIGNS for seed in range(9000, 9010)]
        images = [leaf([sign], seed, marker=sign != "rust")[0] for sign, seed in cases]
        said = [each.predicted[0] for each in model.predict_batch(images)]
        return np.mean([label == sign for label, (sign, _) in zip(said, cases, strict=True)])

    def moved_by_the_marker(model):
        plain, marked = (shares(model, leaf([], 9999, marker)[0]) for marker in (False, True))
        return [id for id in plain if marked[id] > plain[id] + 0.003]

    on_marker = moved_by_the_marker(before)
    assert on_marker
    rules = [{"rule": "retire", "concept": id} for id in on_marker]
    after, _ = revised(tmp_path / "marked", data, tmp_path, *rules)
    assert not moved_by_the_marker(after)
    assert not set(on_marker) & set(shares(after, leaf([], 1)[0]))
    assert accuracy_where_the_marker_misleads(after) == 1
    assert accuracy_where_the_marker_misleads(before) < 0.9


def test_merged_concepts_are_one_that_covers_both(signs, signs_bundle, signs_model, tmp_path):
    image, _ = leaf(["blight", "rust"], 9999)
    before = shares(signs_model, image)
    kept, other = sorted(before, key=before.get)[-2:]
    rule = {"rule": "merge_concepts", "concepts": [kept, other]}
    model, figures = revised(signs_bundle, signs / "data", tmp_path, rule)
    after = shares(model, image)
    assert set(after) == set(before) - {other}
    assert after[kept] == pytest.approx(before[kept] + before[other], rel=0.3)
    assert figures["Other concepts' likeness to before"]["after"] > 0.95
    assert model.info().concept_space == signs_model.info().concept_space


def test_a_new_concept_is_learned_from_a_few_boxes(signs, signs_bundle, signs_model, tmp_path):
    boxes = []
    for seed in range(4):
        image, where = leaf(["blight", BLUE], seed)
        image.save(tmp_path / f"{seed}.png")
        boxes.append({"image": f"{seed}.png", "box": where[BLUE]})
    rule = {"rule": "new_part", "name": "blue spray", "boxes": boxes}
    model, _ = revised(signs_bundle, signs / "data", tmp_path, rule)
    (new,) = [each.id for each in model.info().concepts if each.name == "blue spray"]
    assert len(model.info().concepts) == len(signs_model.info().concepts) + 1
    found = shares(model, leaf(["mildew", BLUE], 9999)[0])[new]
    assert found > 0.02
    assert all(shares(model, leaf([sign], 9999)[0])[new] < found / 5 for sign in SIGNS)
    assert model.predict(leaf(["rust"], 9999)[0]).predicted == ["rust"]


@pytest.mark.parametrize(
    "rules, cause",
    [
        ([{"rule": "merge_concepts", "concepts": ["c0", "c0"]}], "already retired or merged"),
        ([{"rule": "retire", "concept": "c999"}], "c999"),
        ([{"rule": "forbid", "concept": "c0", "slot": 1}], "parts"),
    ],
)
def test_rules_that_cant_hold_are_refused(signs_model, rules, cause):
    feedback = Feedback.model_validate({"format": 1, "model": signs_model.version, "rules": rules})
    with pytest.raises(InvalidData, match=cause):
        PartsRevision(feedback, signs_model._model.manifest)


def test_a_box_in_pixels_is_refused_with_its_unit(tmp_path):
    rule = {"rule": "new_part", "name": "a", "boxes": [{"image": "a.png", "box": [4, 4, 28, 28]}]}
    (tmp_path / "f.json").write_text(json.dumps({"format": 1, "model": "a", "rules": [rule]}))
    with pytest.raises(InvalidData, match="shares of the image from 0 to 1"):
        read_feedback(tmp_path / "f.json")
