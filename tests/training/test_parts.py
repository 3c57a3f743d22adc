"""Training the parts model: backbones, the feature cache, small data and resuming."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import conceptlens
from conceptlens.errors import InvalidData, InvalidRequest
from conceptlens_training.methods import open_run
from conceptlens_training.methods.parts.folds import held_out_folds
from helpers import (
    NEW_PYTHON,
    command,
    exported,
    marks,
    train_in_two_processes,
    trained,
)
from signs import SIGNS, leaf, write_backbone, write_signs, write_timm_backbone


@pytest.fixture
def train(signs, tmp_path):
    """Trains in this process on the tiny backbone, and returns the notes."""

    def parts(name="run", data=signs / "data", backbone=None, **settings):
        backbone = {"name": str(signs / "backbone")} | (backbone or {})
        config = signs / "config.toml"
        return trained("parts", data, tmp_path / name, config, backbone=backbone, **settings)

    return parts


def verdicts(model):
    return [model.predict(leaf([sign], 9999)[0]).predicted for sign in SIGNS]


def test_a_run_ends_by_showing_its_concepts(signs_run):
    assert "real images" in Image.open(signs_run / "concepts.png").info["Comment"]
    assert "concepts.png" in (signs_run.parent / "notes.txt").read_text()


def test_forty_images_a_class_are_calibrated_out_of_fold_and_reliable(signs_run, trained_signs):
    signs_model = conceptlens.load(trained_signs)
    assert "each predicted out of fold" in (signs_run.parent / "notes.txt").read_text()
    info = signs_model.info()
    assert info.metrics.out_of_fold_images >= 45
    assert all(label.reliable for label in info.labels)
    assert "by a model that was trained without it" in signs_model.card()
    assert signs_model.predict(leaf(["rust"], 9999)[0]).assessment.findings == ["rust"]


def test_folds_hold_whole_groups_of_training_images_once(signs_run):
    run = open_run(signs_run)
    cache = run.open_cache()
    cache.groups[:] = np.arange(len(cache.groups)) // 2 + 1000 * cache.targets.argmax(1)
    folds = held_out_folds(run, cache, tuned=False)
    rows = np.concatenate(folds)
    assert len(set(rows)) == len(rows) and set(rows) <= set(cache.rows("train"))
    for fold in folds:
        rest = np.setdiff1d(cache.rows("train"), fold)
        assert not set(cache.groups[fold]) & set(cache.groups[rest])


def test_too_little_data_is_said_before_training(train, tmp_path):
    notes = train(data=write_signs(tmp_path / "few", each=12), steps=10)
    warning = next(at for at, note in enumerate(notes) if "will be marked unreliable" in note)
    assert "blight (" in notes[warning]
    assert warning < next(at for at, note in enumerate(notes) if "step" in note)


def test_a_run_holds_all_that_derives_from_the_images_for_its_owner_alone(signs_run, trained_signs):
    assert any(signs_run.glob("features/*.f16")) and not any(signs_run.parent.glob("*features*"))
    private = [signs_run, signs_run / "split.csv", *signs_run.glob("cache/*")]
    assert not any(
        each.stat().st_mode & 0o077 for each in (*private, *trained_signs.glob("examples/*"))
    )
    usual = (signs_run.parent / "notes.txt").stat().st_mode
    assert {each.stat().st_mode for each in trained_signs.glob("[!.]*.*")} == {usual}


def test_runs_share_their_features_when_they_are_given_a_folder(train, tmp_path, monkeypatch):
    monkeypatch.setenv("CONCEPTLENS_FEATURES", str(tmp_path / "conceptlens-features"))
    train("first", steps=5)
    (features,) = (tmp_path / "conceptlens-features").iterdir()
    images = []

    def count(module, inputs, output):
        if isinstance(module, torch.nn.Conv2d) and inputs[0].shape[1] == 3:
            images.append(len(inputs[0]))

    with torch.nn.modules.module.register_module_forward_hook(count):
        train("second", steps=5, seed=1, parts={"concepts": 4})
    assert sum(images) <= 2  # a blank image, to learn the backbone's shape
    train("third", steps=5, backbone={"layers": [2]})
    assert len(set((tmp_path / "conceptlens-features").iterdir()) - {features}) == 1


@pytest.mark.parametrize(
    "kind, layers", [("dinov2", [2]), ("convnext", [1, 2]), ("siglip", [1]), ("timm", [2, 3])]
)
def test_other_architectures_are_cut_tuned_and_exported(train, tmp_path, kind, layers):
    folder = tmp_path / kind
    write_timm_backbone(folder) if kind == "timm" else write_backbone(folder, kind)
    backbone = {"name": str(folder), "layers": layers, "tuning_steps": 4}
    train(backbone=backbone, parts={"views": 1})
    shutil.rmtree(folder)  # the run has its own copy
    model = conceptlens.load(exported(tmp_path / "run", tmp_path / "bundle"))
    assert verdicts(model) == [[sign] for sign in SIGNS]
    assert len(model.locate(leaf(["rust"], 1)[0]).cells) == 12
    assert str(tmp_path) not in (tmp_path / "bundle/manifest.json").read_text()


def test_tuning_changes_only_the_upper_blocks(train, tmp_path):
    train(steps=5, backbone={"tuning_steps": 3, "tuned_blocks": 1})
    run = open_run(tmp_path / "run")
    before, after = run.load("backbone", "initial"), run.load("backbone", "best")
    changed = [name for name in before if name in after and not before[name].equal(after[name])]
    assert changed and all("stages.1." in name for name in changed)


def test_a_tuned_backbone_can_get_another_codebook(train, tmp_path):
    tuning = {"tuning_steps": 3}
    train(steps=5, backbone=tuning)
    with pytest.raises(InvalidData, match="differs in: steps, parts"):
        train(steps=6, backbone=tuning, parts={"prototypes": 8})
    shutil.rmtree(tmp_path / "run/model")
    notes = train(steps=6, backbone=tuning, parts={"prototypes": 8})
    assert not any("backbone step" in note for note in notes)
    assert len(open_run(tmp_path / "run").load("model", "best")["codebook.prototypes"]) == 8


def test_multi_label_grey_images_with_unknown_cells(train, marks_table, tmp_path):
    train(data=marks_table, image_size=64, steps=200)
    model = conceptlens.load(exported(tmp_path / "run", tmp_path / "bundle"))
    for bright, dark in ((0, 0), (0, 1), (1, 0), (1, 1)):
        predicted = model.predict(marks(bright, dark, 9999)).predicted
        assert ("bright" in predicted, "dark" in predicted) == (bright, dark)


def test_a_failed_download_says_what_to_do(signs, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    train = ["train", "parts", signs / "data", "--out", tmp_path / "run"]
    error = command(*train, program=NEW_PYTHON, succeeds=False)  # the hub reads those on import
    assert "can't be downloaded" in error.stderr and ".safetensors" in error.stderr


@pytest.mark.parametrize(
    "settings, cause",
    [({"image_size": 100}, "whole number"), ({"backbone": {"layers": [7]}}, "only 4 blocks")],
)
def test_settings_that_dont_suit_the_backbone_are_named(train, settings, cause):
    with pytest.raises(InvalidData, match=cause):
        train(**settings)


def test_a_corrected_backbone_can_use_the_same_folder(train, tmp_path):
    with pytest.raises(InvalidData):
        train(backbone={"layers": [7]})
    train(steps=5)
    assert (tmp_path / "run/concepts.png").exists()


def test_icsn_takes_no_backbone():
    from conceptlens_training.methods import METHODS

    with pytest.raises(InvalidRequest, match="backbone"):
        METHODS["icsn"].settings_for_backbone("any")


def test_a_bundle_goes_on_to_new_labels(signs_bundle, discs, tmp_path):
    notes = trained("parts", discs, tmp_path / "run", start=str(signs_bundle))
    assert any("a new head" in note for note in notes)
    model = conceptlens.load(exported(tmp_path / "run", tmp_path / "bundle"))
    assert model.info().metrics.scores.accuracy > 0.95
    assert model.info().concept_space != conceptlens.load(signs_bundle).info().concept_space


def test_two_processes_resume_a_killed_training_to_the_same_weights(signs, tmp_path):
    config = (signs / "config.toml").read_text().replace("]\n", "]\ntuning_steps = 20\n", 1)
    (tmp_path / "c.toml").write_text(config)
    train = ["train", "parts", signs / "data", "--device", "cpu", "--steps", 40]
    train += ["--backbone", signs / "backbone", "--config", tmp_path / "c.toml"]
    train_in_two_processes(train, tmp_path / "a", killed_at="backbone/last.safetensors")
    assert "resuming" in train_in_two_processes(train, tmp_path / "a")
    train_in_two_processes(train, tmp_path / "b")
    for stage in ("backbone", "model"):
        resumed, whole = (open_run(tmp_path / name).load(stage, "last") for name in "ab")
        torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_cuda_tunes_the_backbone_and_learns(train, tmp_path):
    train(device="cuda", mixed_precision=True, backbone={"tuning_steps": 20})
    model = conceptlens.load(exported(tmp_path / "run", tmp_path / "bundle"), device="cpu")
    assert verdicts(model) == [[sign] for sign in SIGNS]
