import contextlib

import numpy as np
import torch

from conceptlens_training.core.run import load_weights
from conceptlens_training.data.cache import to_tensor
from conceptlens_training.methods import open_run
from conceptlens_training.methods.clap import factors, guide, model_stage
from conceptlens_training.methods.clap.model import new_model
from helpers import marks, trained

SETTINGS = {"steps": 10, "batch_size": 8, "clap": {"width": 4}, "editor": {"steps_ratio": 0}}


def scene(rules):
    """Features that mix three uniform factors with two others, and labels that are rules."""
    torch.manual_seed(0)
    causes = torch.rand(1500, 5) * 2 - 1
    causes = causes + 0.3 * causes.sign()  # a gap, as between the values of a real factor
    features = causes @ torch.randn(5, 20) + 0.01 * torch.randn(1500, 20)
    return causes[:, :3], features, torch.stack(rules(*(causes[:, :3] > 0).T), 1).float()


def test_the_factors_behind_overlapping_rules_are_found_one_to_one():
    truth, features, labels = scene(lambda a, b, c: [a, b & c, a | c, ~b, a & ~b, c])
    labels[::7, 1] = torch.nan
    found = factors.find_factors(features, features, labels, most=10)
    match = np.abs(np.corrcoef(found.T, truth.T)[:3, 3:])
    assert found.shape == truth.shape and sorted(match.argmax(0)) == [0, 1, 2]
    assert match.max(0).min() > 0.95


def test_values_that_no_label_tells_apart_are_kept_apart_and_in_order():
    torch.manual_seed(0)
    hue, size = torch.randint(6, (2, 1500))
    # Each feature answers to a few neighbouring values, so a mere step is as easy as a slope.
    tuned = [(-((each[:, None] - torch.linspace(0, 5, 12)) ** 2) / 4).exp() for each in (hue, size)]
    features = torch.cat(tuned, 1) + 0.01 * torch.randn(1500, 24)
    warm, large = hue < 3, size >= 3
    labels = torch.stack([warm, warm & large, ~warm | large, ~large], 1).float()
    found = factors.find_factors(features, features, labels, most=10)
    for truth in (hue, size):
        concept = max(found.T, key=lambda each: abs(np.corrcoef(each, truth)[0, 1]))
        levels = [concept[truth == value] for value in range(6)]
        gaps = torch.stack([level.mean() for level in levels]).diff()
        assert (gaps * gaps[0].sign()).min() > 2 * max(level.std() for level in levels)


def test_labels_that_no_factors_explain_are_left_alone():
    _, features, labels = scene(lambda a, b, c: [a, b, torch.rand(len(a)) > 0.5])
    assert factors.find_factors(features, features, labels, most=10) is None


def test_a_training_keeps_as_many_concepts_as_factors_and_resumes_with_them(
    marks_table, tmp_path, monkeypatch
):
    searches = []

    def two_factors(features, looks, labels, most):
        searches.append(len(features))
        return labels[:, :2].nan_to_num() * 2 - 1

    class Stopped(Exception):
        pass

    def stop_at_step_seven(self, examples, progress, step=model_stage.ModelStage.step):
        if progress >= 0.7 and not (tmp_path / "stopped").exists():
            (tmp_path / "stopped").touch()
            raise Stopped
        return step(self, examples, progress)

    monkeypatch.setattr(guide, "find_factors", two_factors)
    monkeypatch.setattr(guide, "_LEAST_IMAGES", 100)
    monkeypatch.setattr(model_stage.ModelStage, "step", stop_at_step_seven)
    for name in "aab":
        with contextlib.suppress(Stopped):
            trained("clap", marks_table, tmp_path / name, **SETTINGS)
    resumed, whole = (open_run(tmp_path / name).load("model", "last") for name in "ab")
    assert len(searches) == 2 and whole["networks/active"].tolist() == [1, 1] + [0] * 8
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)

    run = open_run(tmp_path / "b")
    cache, model = run.open_cache(), new_model(run).eval()
    load_weights(model, run.load("model", "best"))
    rows = cache.labelled("train")
    concepts = model.encode(to_tensor(cache.pixels[rows], torch.device("cpu")))[0].mean[:, :2]
    errors = concepts - run.load("model", "factors")["values"][rows]
    # Six gradient steps could do neither: the last fit is by least squares.
    assert errors.mean(0).abs().max() < 0.001 and errors.var(0).max() < 0.5


def test_the_real_search_finds_the_two_factors_behind_a_trainings_labels(tmp_path):
    lines = ["file,bright,dark,both,either,split"]
    for number in range(1100):
        bright, dark = number % 2, number // 2 % 2
        marks(bright, dark, number).save(tmp_path / f"{number}.png")
        split = "train" if number < 1000 else "val"
        lines.append(f"{number}.png,{bright},{dark},{bright & dark},{bright | dark},{split}")
    (tmp_path / "t.csv").write_text("\n".join(lines))
    trained("clap", tmp_path / "t.csv", tmp_path / "run", **SETTINGS | {"steps": 60})
    run = open_run(tmp_path / "run")
    assert run.load("model", "best")["active"].sum() == 2
    found = run.load("model", "factors")["values"][:1000]
    truth = [np.arange(1000) % 2, np.arange(1000) // 2 % 2]
    match = np.abs(np.corrcoef(found.T, truth)[:2, 2:])
    assert sorted(match.argmax(0)) == [0, 1] and match.max(0).min() > 0.8


def test_a_search_that_finds_nothing_changes_nothing(marks_table, tmp_path, monkeypatch):
    monkeypatch.setattr(guide, "find_factors", lambda *_: None)
    monkeypatch.setattr(guide, "_LEAST_IMAGES", 100)
    trained("clap", marks_table, tmp_path / "a", **SETTINGS)
    trained("clap", marks_table, tmp_path / "b", **SETTINGS | {"clap": {"width": 4, "factors": 0}})
    searched, plain = (open_run(tmp_path / name) for name in "ab")
    assert searched.has("model", "factors") and not plain.has("model", "factors")
    weights = (run.load("model", "last") for run in (searched, plain))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
