"""Figures are of what serving reports, and say what they rest on."""

import numpy as np
import pytest

import conceptlens
from conceptlens.bundle.manifest import IntendedUse, Label
from conceptlens.bundle.store import Bundle
from conceptlens.evaluation.scores import Outcomes, score
from conceptlens.reports import tables
from dicoms import dicom
from helpers import marks


def test_decisions_are_counted_as_serving_makes_them(marks_bundle, tmp_path):
    for_pa = Bundle.read(marks_bundle).changed(intended_use=IntendedUse(view=("PA",)))
    for_pa.write(tmp_path / "model")
    model, rows = conceptlens.load(tmp_path / "model"), ["file,bright,dark"]
    for n in range(60):
        pixels = np.asarray(marks(n % 2, n // 2 % 2, 5000 + n))
        if n >= 48:
            pixels = pixels ^ np.random.default_rng(n).integers(0, 64, (64, 64), np.uint8)
        (tmp_path / f"{n}.dcm").write_bytes(dicom(pixels, ViewPosition="LL" if n < 12 else "PA"))
        rows.append(f"{n}.dcm,{n % 2},{n // 2 % 2}")
    (tmp_path / "t.csv").write_text("\n".join(rows))
    served = [model.predict(tmp_path / f"{n}.dcm").assessment for n in range(60)]
    scores = conceptlens.evaluate(model, tmp_path / "t.csv").scores

    assert scores.not_assessed == pytest.approx(np.mean([not each.assessed for each in served]))
    assert scores.not_assessed >= 0.4 > scores.unfamiliar >= 0.2
    assert scores.findings_per_image == pytest.approx(np.mean([len(e.findings) for e in served]))
    bright, _, rare = scores.labels
    assert bright.sensitivity == pytest.approx(
        np.mean(["bright" in e.findings for e in served[1::2]])
    )
    cleared = [each.assessed and "bright" not in each.findings for each in served[::2]]
    assert bright.specificity == pytest.approx(np.mean(cleared))
    assert scores.accuracy < 0.61 < scores.accuracy_if_always_answered and rare.sensitivity is None


def outcomes(count, seed=0, overconfidence=0.0, groups=None):
    """Two labels that are hard, and a third with one positive, which is ranked first."""
    random = np.random.default_rng(seed)
    chances = random.uniform(0.1, 0.9, (count, 3))
    targets = (random.random(chances.shape) < chances).astype(float)
    targets[:, 2] = chances[:, 2] == chances[:, 2].max()
    said = (chances + overconfidence).clip(0, 1)
    groups = np.arange(count) if groups is None else groups
    return Outcomes(targets, said, said > 0.5, np.ones(count, bool), groups)


LABELS = [Label(name=name, prevalence=0.5, threshold=0.5) for name in ("a", "b", "rare")]


def test_a_label_that_is_too_rare_is_in_no_mean_and_that_is_said():
    scores = score(outcomes(60), LABELS, "multilabel")
    a, b, rare = scores.labels
    assert rare.auroc == 1 and scores.too_rare == ("rare",)
    assert scores.mean_auroc == pytest.approx((a.auroc + b.auroc) / 2)
    assert scores.accuracy == pytest.approx((a.accuracy + b.accuracy) / 2)
    assert "in no mean: rare" in " ".join(tables.remarks(scores))


def test_every_headline_figure_has_an_interval_and_groups_arent_claimed():
    scores = score(outcomes(60), LABELS, "multilabel")
    bare = [name for name, value in tables.summary(scores, "multilabel")[2:] if " to " not in value]
    assert bare == ["The same for a constant predictor"]
    assert "single images" in tables.remarks(scores)[0]
    grouped = score(outcomes(60, groups=np.arange(60) // 3), LABELS, "multilabel")
    assert "the 20 groups" in tables.remarks(grouped)[0]


def test_the_calibration_errors_interval_holds_the_truth_and_a_large_one_is_warned_of():
    for seed in range(5):
        sound = score(outcomes(300, seed), LABELS, "multilabel")
        assert sound.calibration_error_interval[0] < 0.01 < sound.calibration_error
    off = score(outcomes(1000, overconfidence=0.2), LABELS, "multilabel")
    low, high = off.calibration_error_interval
    assert 0.05 < low < 0.19 < high and "They are off" in tables.remarks(off)[-1]
