"""Thresholds, the uncertain band, and figures from weighted samples."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_curve

import conceptlens
from conceptlens.bundle.lineage import OperatingPoint, OperatingPoints
from conceptlens.bundle.manifest import Label
from conceptlens.errors import InvalidData, InvalidRequest, Unsupported
from conceptlens.evaluation.scores import Outcomes, score
from conceptlens.evaluation.thresholds import with_operating_points
from helpers import command, disc, marks

LABELS = [Label(name=f"l{number}", prevalence=0.05, threshold=0.5) for number in range(10)]


def noisy(count=6000):
    """Ten rare labels, each told apart about as well as a finding in a chest X-ray."""
    random = np.random.default_rng(0)
    targets = (random.random((count, 10)) < 0.06).astype(float)
    probabilities = 1 / (1 + np.exp(3 - 1.1 * targets - random.normal(size=targets.shape)))
    return Outcomes(
        targets, probabilities, probabilities > 0.5, np.ones(count, bool), np.arange(count)
    )


def for_all(measure, value=1):
    return OperatingPoints(common=OperatingPoint(measure=measure, value=value))


def with_points(outcomes, aims):
    labels = with_operating_points(LABELS, "multilabel", outcomes, aims)
    said = outcomes.probabilities >= [label.threshold for label in labels]
    return labels, replace(outcomes, decisions=said)


def figures(outcomes, label=0):
    said, truth = outcomes.decisions[:, label], outcomes.targets[:, label] == 1
    return {
        "sensitivity": said[truth].mean(),
        "specificity": 1 - said[~truth].mean(),
        "ppv": truth[said].mean(),
        "npv": 1 - truth[~said].mean(),
    }


@pytest.mark.parametrize(
    ("measure", "value"),
    [("sensitivity", 0.9), ("specificity", 0.95), ("ppv", 0.25), ("npv", 0.98)],
)
def test_a_threshold_meets_its_aim_and_no_more(measure, value):
    _, outcomes = with_points(noisy(), for_all(measure, value))
    assert value <= figures(outcomes)[measure] < value + 0.01


def test_the_default_keeps_normal_images_clear_where_youden_flags_most():
    given = noisy()
    _, by_youden = with_points(given, for_all("youden"))
    _, by_default = with_points(given, OperatingPoints())
    false, true, _ = roc_curve(given.targets[:, 0], given.probabilities[:, 0])
    found = figures(by_youden)
    assert found["sensitivity"] + found["specificity"] - 1 == pytest.approx((true - false).max())
    assert by_youden.decisions[given.normal()].any(1).mean() > 0.9
    assert 0.15 < by_default.decisions[given.normal()].any(1).mean() <= 0.2


def test_an_aim_out_of_reach_is_refused_with_the_most_there_is():
    given = noisy()
    given.targets[given.probabilities[:, 3] > 0.2, 3] = 0
    with pytest.raises(InvalidData, match=r"gives l3 a ppv of 0.9.*l3=unreported"):
        with_points(
            given, OperatingPoints(by_label={"l3": OperatingPoint(measure="ppv", value=0.9)})
        )


def test_weights_undo_a_sample_that_favours_flagged_images():
    _, whole = with_points(noisy(20_000), for_all("specificity", 0.9))
    chance = np.where(whole.decisions[:, 0], 1, 0.2)
    rows = np.flatnonzero(np.random.default_rng(1).random(len(chance)) < chance)
    weights = np.tile(1 / chance[:, None], 10)
    sample = replace(whole, weights=weights, groups=whole.groups % 50).select(rows)
    truth = figures(whole)["sensitivity"]
    assert figures(sample)["sensitivity"] > truth + 0.25
    assert score(sample, LABELS, "multilabel").labels[0].sensitivity == pytest.approx(
        truth, abs=0.04
    )


def test_labels_can_be_unreported_or_uncertain_and_the_assessment_says_so(
    marks_bundle, marks_table, tmp_path
):
    settings = ["--label", "dark=unreported", "--label", "bright=threshold:1"]
    settings += ["--uncertain", "sensitivity:0.99"]
    command("calibrate", marks_table, "--model", marks_bundle, "--out", tmp_path / "m", *settings)
    model = conceptlens.load(tmp_path / "m")
    both, neither = model.predict(marks(1, 1, 7)), model.predict(marks(0, 0, 7))
    assert "bright" in both.assessment.uncertain and not both.assessment.findings
    assert "dark" not in both.predicted + both.assessment.uncertain
    assert "Bright (uncertain)" in both.reason
    assert both.any_finding > 0.9 > 0.3 > neither.any_finding
    assert "dark is never reported" in model.card()

    again = conceptlens.calibrate(model, marks_table, tmp_path / "n", labels={"bright": "youden"})
    assert "dark is never reported" in again.card()
    assert again.predict(marks(1, 1, 7)).assessment.findings == ["bright"]


def test_a_class_below_its_wanted_probability_is_uncertain(model, discs, tmp_path):
    new = conceptlens.calibrate(model, discs, tmp_path / "m", labels={"red": "threshold:1"})
    red, blue = (new.predict(disc(colour, 5)).assessment for colour in ("red", "blue"))
    assert (red.findings, red.uncertain, blue.findings) == ([], ["red"], ["blue"])
    with pytest.raises(Unsupported):
        conceptlens.calibrate(model, discs, tmp_path / "n", uncertain="sensitivity:0.9")
    with pytest.raises(InvalidRequest, match="no label 'pink'"):
        conceptlens.calibrate(model, discs, tmp_path / "n", labels={"pink": "unreported"})
    with pytest.raises(InvalidRequest, match="not both"):
        conceptlens.calibrate(model, discs, tmp_path / "n", specificity=0.9, ppv=0.9)


def test_a_model_isnt_judged_on_the_images_that_calibrated_it(marks_model, marks_table, tmp_path):
    def first(count):
        rows = [f"{marks_table.parent}/{n}.png,{n % 2},{n // 2 % 2}" for n in range(count)]
        (table := tmp_path / f"{count}.csv").write_text("\n".join(["file,bright,dark", *rows]))
        return table

    here = conceptlens.calibrate(marks_model, first(100), tmp_path / "here")
    with pytest.raises(InvalidData, match="All these images trained or calibrated"):
        conceptlens.compare(marks_model, here, first(100))
    assert conceptlens.compare(marks_model, here, first(160)).images == 60
    assert conceptlens.evaluate(here, first(160), split="all").scores.images == 160
    conceptlens.calibrate(here, first(100), tmp_path / "again")


def test_labels_known_only_where_the_model_fired_are_refused_without_weights(
    marks_model, marks_table, tmp_path
):
    rows = ["file,bright,dark,weight"]
    for index in range(200):
        bright, dark = index % 2, index // 2 % 2
        looked_at = bright or index % 20 == 0
        cells = f"{bright if looked_at else ''},{dark},{1 if bright else 10}"
        rows.append(f"{marks_table.parent}/{index}.png,{cells}")
    (table := tmp_path / "t.csv").write_text("\n".join(rows))
    with pytest.raises(InvalidData, match=r"didn't: bright \([^)]*\)\. So"):
        conceptlens.evaluate(marks_model, table)
    with pytest.raises(InvalidData, match="--weight-column"):
        conceptlens.compare(marks_model, marks_model, table)
    with pytest.raises(InvalidData, match="--weight-column"):
        conceptlens.calibrate(marks_model, table, tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
    conceptlens.calibrate(marks_model, table, tmp_path / "weighted", weight_column="weight")
    assert not any("fired" in note for note in conceptlens.evaluate(marks_model, marks_table).notes)
