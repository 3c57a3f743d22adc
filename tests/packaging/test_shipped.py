"""The shipped models, and how they do on real images."""

import csv
import json

import numpy as np
import pytest
from PIL import Image

import conceptlens
from conceptlens_training.methods import read_config, stored_config
from helpers import ROOT, encoded, serving

CLAP = ["tomato", "pneumonia", "chestxray14"]
PARTS = ["leaves", "blood"]


@pytest.mark.parametrize("name", CLAP)
def test_a_shipped_bundle_comes_from_its_config_and_has_distinct_named_concepts(name):
    model, config = conceptlens.load(name), read_config("clap", ROOT / f"configs/{name}.toml", {})
    info, manifest = model.info(), model._model.manifest
    prose = {"about": info.about, "intended_use": info.intended_use}
    assert stored_config("clap", manifest.training).model_copy(update=prose) == config
    assert sum(file.stat().st_size for file in model._model.folder.iterdir()) < 6_000_000
    assert info.about.credit in model.card() and info.version in model.card()
    assert all(each.model_labelled and each.name in model.card() for each in info.concepts)
    assert all(c.correlation < 0.6 and c.visible_change > 10 for c in info.metrics.concepts)


@pytest.mark.parametrize("name", PARTS)
def test_a_shipped_parts_model_comes_from_its_config_and_holds_no_image(name):
    model, config = conceptlens.load(name), read_config("parts", ROOT / f"configs/{name}.toml", {})
    info, manifest = model.info(), model._model.manifest
    stored = stored_config("parts", manifest.training)
    assert stored.model_dump(exclude={"about": True, "backbone": {"name"}}) == config.model_dump(
        exclude={"about": True, "backbone": {"name"}}
    )
    assert info.about == config.about and info.version in model.card()
    assert manifest.backbone.partition("@")[2] in (ROOT / "NOTICE").read_text()
    files = list(model._model.folder.rglob("*"))
    assert sum(file.stat().st_size for file in files) < 16_000_000
    assert "examples" not in info.capabilities and "traverse" in info.capabilities
    assert len(info.samples) >= 2 / 3 * len(info.labels)
    assert min(each.novelty for each in info.metrics.samples) >= 0.6
    assert all(model.prototype(each.id, size=64) for each in info.concepts)
    assert len({each.name for each in info.concepts}) == len(info.concepts) <= 32
    assert all(each.model_labelled and each.name in model.card() for each in info.concepts)
    weights = np.array(manifest.head.weights)
    assert weights.min() == 0 and (weights > 0).sum(1).max() <= 5
    assert all(label.reliable for label in info.labels)


def test_chest_lists_what_was_retired_and_knows_which_way_is_up():
    model, config = conceptlens.load("chest"), read_config("parts", ROOT / "configs/chest.toml", {})
    info, manifest = model.info(), model._model.manifest
    assert (info.about, info.intended_use) == (config.about, config.intended_use)
    assert stored_config("parts", manifest.training).parts == config.parts
    assert sum(file.stat().st_size for file in model._model.folder.rglob("*")) < 16_000_000
    assert not {"examples", "traverse"} & set(info.capabilities)
    assert all(each.model_labelled and each.name in model.card() for each in info.concepts)
    rules = json.loads((ROOT / "configs/chest-feedback.json").read_text())["rules"]
    retired = {rule["concept"] for rule in rules}
    assert retired and not retired & {each.id for each in info.concepts}
    assert all(f"retire {each}" in model.card() for each in retired)
    assert {"upside down", "turned left", "turned right", "negative"} <= set(manifest.alterations)


@pytest.mark.parametrize("name", [*CLAP, *PARTS, "chest"])
def test_the_card_is_true_on_the_test_split(real_data, name):
    model = conceptlens.load(name)
    data = real_data / ("chest/labels.csv" if name == "chest" else name)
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
        "chestxray14": scores.mean_auroc >= 0.65,
        "chest": scores.mean_auroc >= 0.7 and (scores.normals_flagged or 0) <= 0.25,
        "leaves": ranked >= 0.955,
        "blood": ranked >= 0.98,
    }[name]


def originals(real_data, folder):
    with (real_data / "full_size" / folder / "labels.csv").open() as table:
        rows = list(csv.DictReader(table))
    return [(real_data / "full_size" / folder / row["file"], row["label"]) for row in rows]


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
