import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import precision_score, recall_score, roc_auc_score

import conceptlens
from conceptlens.bundle.graphs import Head
from conceptlens.bundle.manifest import Label
from conceptlens.evaluation.calibration import calibrated, fit_affine
from conceptlens.evaluation.scores import Outcomes, score
from conceptlens.reports.tables import figure
from conceptlens.runtime.classifier import to_probabilities

LABELS = [Label(name=name, prevalence=0.5) for name in "ab"]


def outcomes(count=400):
    random = np.random.default_rng(0)
    probabilities = random.random((count, 2)).round(2)  # with ties
    targets = (random.random((count, 2)) < probabilities).astype(float)
    return Outcomes(
        targets, probabilities, probabilities > 0.5, np.ones(count, bool), np.arange(count)
    )


def test_figures_match_scikit_learn_and_leave_out_unknown_targets():
    given = outcomes()
    given.targets[:100, 1] = np.nan
    for column, result in enumerate(score(given, LABELS, "multilabel").labels):
        truth, scores = (
            each[100 * column :, column] for each in (given.targets, given.probabilities)
        )
        assert result.auroc == pytest.approx(roc_auc_score(truth, scores))
        assert result.sensitivity == pytest.approx(recall_score(truth, scores > 0.5))
        assert result.specificity == pytest.approx(recall_score(truth, scores > 0.5, pos_label=0))
        assert result.ppv == pytest.approx(precision_score(truth, scores > 0.5))
        assert result.npv == pytest.approx(precision_score(truth, scores > 0.5, pos_label=0))
        assert result.constant_accuracy == pytest.approx(max(truth.mean(), 1 - truth.mean()))
        assert result.auroc_interval[0] < result.auroc < result.auroc_interval[1]


def test_copies_of_a_patients_image_dont_narrow_the_interval():
    single = outcomes(100)
    copied = single.select(np.repeat(np.arange(100), 9))
    once, nine_times = (score(each, LABELS, "multilabel") for each in (single, copied))
    assert nine_times.mean_auroc_interval == pytest.approx(once.mean_auroc_interval, abs=0.01)


@pytest.mark.parametrize("copies", [1, 5])
def test_a_flawless_figure_gets_wilsons_interval_for_its_groups(copies):
    targets = np.tile(np.arange(42.0)[:, None] < 12, 2).astype(float)
    given = Outcomes(targets, targets, targets == [1, 0], np.ones(42, bool), np.arange(42))
    result = score(given.select(np.repeat(np.arange(42), copies)), LABELS, "multilabel")
    right, wrong = result.labels
    for interval, hits, count in (
        (right.sensitivity_interval, 12, 12),
        (right.specificity_interval, 30, 30),
        (right.auroc_interval, 12, 12),
        (wrong.sensitivity_interval, 0, 12),
        (result.mean_auroc_interval, 12, 12),
        (result.accuracy_interval, 21, 42),
    ):
        assert interval == pytest.approx(binomtest(hits, count).proportion_ci(method="wilson"))
    assert figure(0.9998, (0.9996, 0.9999)) == "1.000 (0.999 to 1.000)"


def test_a_label_without_positives_has_no_auroc():
    given = outcomes()
    given.targets[:, 0] = 0
    result = score(given, LABELS, "multilabel")
    assert result.labels[0].auroc is None and result.mean_auroc == result.labels[1].auroc


def test_calibration_error_is_the_gap_between_confidence_and_accuracy():
    probabilities, targets = np.tile([0.9, 0.1], (300, 1)), np.tile([[1.0, 0], [0, 1]], (150, 1))
    given = Outcomes(
        targets, probabilities, probabilities > 0.5, np.ones(300, bool), np.arange(300)
    )
    result = score(given, LABELS, "exclusive")
    assert (result.accuracy, result.calibration_error) == pytest.approx((0.5, 0.4))


@pytest.mark.parametrize("task", ["exclusive", "multilabel"])
def test_calibration_recovers_the_true_probabilities(task):
    random = np.random.default_rng(0)
    true = Head(random.normal(size=(3, 4)), np.array([1.0, 0, -1]), np.zeros(4))
    codes = random.normal(size=(8000, 4))
    expected = to_probabilities(true.logits(codes), task)
    exclusive = task == "exclusive"
    targets = random.multinomial(1, expected) if exclusive else random.binomial(1, expected)
    overconfident = Head(true.weights * 3, np.zeros(3), true.centre)
    logits = overconfident.logits(codes)
    slopes, baseline = fit_affine(
        overconfident, logits, targets.astype(float), task, np.ones((8000, 3))
    )
    assert np.abs(to_probabilities(logits * slopes + baseline, task) - expected).max() < 0.04


def test_a_flawless_ranking_of_few_groups_stays_reliable():
    model = conceptlens.load("ecr")._model
    codes = np.random.default_rng(0).normal(size=(200, model.concepts.width))
    logits = model.classifier.classify(codes).logits
    targets = (logits > np.median(logits, 0)).astype(float)
    groups = np.where(targets[:, 0] == 1, np.arange(200) % 2, 2 + np.arange(200))
    bundle = calibrated(model.bundle, logits, targets, groups, np.ones(len(groups), bool))
    assert bundle.manifest.labels[0].unreliable is None
