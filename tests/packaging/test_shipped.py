"""The shipped models, and how they do on real images."""

import csv

import numpy as np
import pytest
from PIL import Image, ImageOps

import conceptlens
from conceptlens_training.methods import read_config, stored_config
from helpers import ROOT, encoded, serving

CLAP = ["tomato", "pneumonia", "chestxray14"]
PAINTING = ["leaves", "blood"]
SUPERVISED = ["white-cells", "breast"]


@pytest.mark.parametrize("name", CLAP)
def test_a_shipped_bundle_comes_from_its_config_and_has_distinct_named_concepts(name):
    model, config = conceptlens.load(name), read_config("clap", ROOT / f"configs/{name}.toml", {})
    info, manifest = model.info(), model._model.manifest
    prose = {"about": info.about, "intended_use": info.intended_use}
    stored = stored_config("clap", manifest.training).model_copy(update=prose)
    pinned = {"clap": {"backbone"}}
    assert stored.model_dump(exclude=pinned) == config.model_dump(exclude=pinned)
    assert (manifest.backbone or "").partition("@")[0] == (config.clap.backbone or "")
    assert sum(file.stat().st_size for file in model._model.folder.iterdir()) < 6_000_000
    assert info.about.credit in model.card() and info.version in model.card()
    assert all(each.model_labelled and each.name in model.card() for each in info.concepts)
    assert all(c.correlation < 0.6 and c.visible_change > 10 for c in info.metrics.concepts)


@pytest.mark.parametrize("name", [*PAINTING, *SUPERVISED, "chest"])
def test_a_shipped_parts_model_comes_from_its_config_and_holds_no_image(name):
    model, config = conceptlens.load(name), read_config("parts", ROOT / f"configs/{name}.toml", {})
    info, manifest = model.info(), model._model.manifest
    elsewhere = {"about": True, "intended_use": True, "backbone": {"name"}}
    stored = stored_config("parts", manifest.training)
    assert stored.model_dump(exclude=elsewhere) == config.model_dump(exclude=elsewhere)
    assert (info.about, info.intended_use) == (config.about, config.intended_use)
    assert info.version in model.card() and "examples" not in info.capabilities
    assert manifest.backbone.partition("@")[2] in (ROOT / "NOTICE").read_text()
    assert sum(file.stat().st_size for file in model._model.folder.rglob("*")) < 8_000_000
    assert all(each.novelty >= 0.6 for each in info.metrics.samples)


@pytest.mark.parametrize("name", PAINTING)
def test_a_shipped_model_that_paints_has_distinct_named_concepts(name):
    model = conceptlens.load(name)
    info = model.info()
    assert "traverse" in info.capabilities and len(info.samples) == len(info.labels)
    assert all(model.prototype(each.id, size=64) for each in info.concepts)
    assert len({each.name for each in info.concepts}) == len(info.concepts) <= 32
    assert all(each.model_labelled and each.name in model.card() for each in info.concepts)
    weights = np.array(model._model.manifest.head.weights)
    assert weights.min() == 0 and (weights > 0).sum(1).max() <= 5
    assert all(label.reliable for label in info.labels)


@pytest.mark.parametrize("name", SUPERVISED)
def test_a_shipped_supervised_model_can_be_tried_and_says_how_true_its_reasons_are(name):
    model = conceptlens.load(name)
    info = model.info()
    assert len(info.samples) == len(info.labels) and "## Are the reasons true?" in model.card()
    assert [each.id for each in info.metrics.concept_agreement] == [e.id for e in info.concepts]
    for label in info.samples:
        prediction = model.predict(model.sample(label, caption=False))
        assert prediction.predicted == [label] and prediction.check_first


def test_chest_gives_no_place_as_a_reason_and_knows_which_way_is_up():
    model = conceptlens.load("chest")
    info, manifest = model.info(), model._model.manifest
    assert all(each.model_labelled and each.name in model.card() for each in info.concepts)
    places = {each.id for each in manifest.concepts if not each.is_a_sign()}
    assert places >= set(info.about.mere_places) != set()
    signs = [each.id not in places for each in info.concepts]
    for label, weights in zip(manifest.labels, np.array(manifest.head.weights), strict=True):
        assert weights[signs].any() or not label.reported
    assert {"upside down", "turned left", "mirrored", "negative"} <= set(manifest.alterations)


@pytest.mark.parametrize("name", [*CLAP, *PAINTING, "chest", "white-cells"])
def test_the_card_is_true_on_the_test_split(real_data, name):
    model = conceptlens.load(name)
    data = real_data / {"chest": "chest/labels.csv", "white-cells": "blood"}.get(name, name)
    scores, card = conceptlens.evaluate(model, data).scores, model.info().metrics.scores
    assert scores.images == card.images
    for field in ("accuracy", "mean_auroc", "calibration_error", "unfamiliar"):
        assert getattr(scores, field) == pytest.approx(getattr(card, field), abs=0.003)
    normal = next((label.auroc for label in scores.labels if label.name == "normal"), 0)
    ranked = scores.accuracy_if_always_answered
    assert scores.not_assessed < 0.04
    assert {
        "tomato": ranked >= 0.96,
        "pneumonia": normal >= 0.98,
        "chestxray14": scores.mean_auroc >= 0.7 and (scores.normals_flagged or 0) <= 0.25,
        "chest": scores.mean_auroc >= 0.7 and (scores.normals_flagged or 0) <= 0.25,
        "leaves": ranked >= 0.955,
        "blood": ranked >= 0.98,
        "white-cells": ranked >= 0.975,
    }[name]


def originals(real_data, folder):
    with (real_data / "full_size" / folder / "labels.csv").open() as table:
        rows = list(csv.DictReader(table))
    return [(real_data / "full_size" / folder / row["file"], row["label"]) for row in rows]


@pytest.mark.parametrize("name", ["pneumonia", "chestxray14"])
def test_most_mirrored_x_rays_are_declined(real_data, name):
    mirrored = (ImageOps.mirror(Image.open(path)) for path, _ in originals(real_data, name))
    assert np.mean([each.familiar for each in conceptlens.load(name).predict_batch(mirrored)]) < 0.5


@pytest.mark.parametrize("name", CLAP)
def test_an_original_scores_like_the_file_resized_beforehand(real_data, name):
    model, gaps = conceptlens.load(name), []
    for path, _ in originals(real_data, name):
        small = Image.open(path).convert("RGB").resize((64, 64), Image.Resampling.LANCZOS)
        whole, resized = (
            {label.name: label.probability for label in model.predict(each).labels}
            for each in (path, encoded(small))
        )
        gaps.append(max(abs(whole[label] - resized[label]) for label in whole))
    assert np.mean(gaps) < 0.02 and max(gaps) < 0.25


def test_the_server_explains_and_traverses_every_original(real_data):
    right = {}
    with serving() as client:
        for folder in [*CLAP, "dicom"]:
            query = {"model": folder.replace("dicom", "chestxray14")}
            for path, label in originals(real_data, folder):
                prediction, sheet = (
                    client.post(
                        route, params=query | more, content=path.read_bytes()
                    ).raise_for_status()
                    for route, more in (("/predict", {}), ("/traverse", {"steps": 2, "size": 64}))
                )
                assert sheet.content.startswith(b"\x89PNG")
                right.setdefault(folder, []).append(prediction.json()["predicted"] == [label])
    assert np.mean(right["tomato"]) >= 0.9 and np.mean(right["pneumonia"]) >= 0.7


def test_leaves_gives_a_reason_for_the_originals(real_data):
    paths, labels = zip(*originals(real_data, "tomato"), strict=True)
    predictions = conceptlens.load("leaves").predict_batch(paths)
    assert np.mean(np.equal([each.predicted[0] for each in predictions], labels)) >= 0.9
    assert np.mean(["% of the image)" in each.reason for each in predictions]) >= 0.9


def test_an_adults_dicom_gets_a_warning_from_the_childrens_model(real_data):
    model = conceptlens.load("pneumonia")
    for path, _ in originals(real_data, "dicom"):
        warnings = model.predict(path).warnings
        assert "outside_intended_use" in [warning.code for warning in warnings]


def test_the_childrens_model_declines_adults_and_upside_down_x_rays_without_tags(real_data):
    model = conceptlens.load("pneumonia")
    with (real_data / "chest/labels.csv").open() as table:
        rows = [row for row in csv.DictReader(table) if row["split"] == "test"]
    adults = [real_data / "chest" / row["file"] for row in rows]
    children = [Image.open(path) for path, _ in originals(real_data, "pneumonia")]
    own, grown, turned = (
        np.mean([each.familiar for each in model.predict_batch(images)])
        for images in (children, adults, [each.rotate(180) for each in children])
    )
    assert own >= 0.9 and grown <= 0.1 and turned == 0
