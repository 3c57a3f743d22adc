import contextlib

import numpy as np
import torch

from conceptlens_training.clap import factors, model_stage
from conceptlens_training.run import Run
from helpers import trained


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
    found = factors.find_factors(features, labels, most=10)
    match = np.abs(np.corrcoef(found.T, truth.T)[:3, 3:])
    assert found.shape == truth.shape and sorted(match.argmax(0)) == [0, 1, 2]
    assert match.max(0).min() > 0.95


def test_labels_that_no_factors_explain_are_left_alone():
    _, features, labels = scene(lambda a, b, c: [a, b, torch.rand(len(a)) > 0.5])
    assert factors.find_factors(features, labels, most=10) is None


def test_a_training_keeps_as_many_concepts_as_factors_and_resumes_with_them(
    marks_table, tmp_path, monkeypatch
):
    searches = []

    def two_factors(features, labels, most):
        searches.append(len(features))
        return labels[:, :2].nan_to_num() * 2 - 1

    class Stopped(Exception):
        pass

    def stop_at_step_seven(self, examples, progress, step=model_stage.ModelStage.step):
        if progress >= 0.7 and not (tmp_path / "stopped").exists():
            (tmp_path / "stopped").touch()
            raise Stopped
        return step(self, examples, progress)

    monkeypatch.setattr(model_stage, "find_factors", two_factors)
    monkeypatch.setattr(model_stage, "LEAST_IMAGES", 100)
    monkeypatch.setattr(model_stage.ModelStage, "step", stop_at_step_seven)
    settings = {"steps": 10, "batch_size": 8, "clap": {"width": 4}, "editor": {"steps_ratio": 0}}
    for name in "aab":
        with contextlib.suppress(Stopped):
            trained("clap", marks_table, tmp_path / name, **settings)
    resumed, whole = (Run.open(tmp_path / name).load("model", "last") for name in "ab")
    assert len(searches) == 2 and whole["networks/active"].tolist() == [1, 1] + [0] * 8
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
