import numpy as np
import pytest

from conceptlens.choices import DEFAULT_MARGIN as MARGIN
from conceptlens.errors import InvalidRequest, NotFound
from conceptlens.explain.settings import parse_values
from helpers import disc, marks


def test_an_intervention_changes_one_contribution_and_nothing_else(model):
    image, concept = disc("red", 1), model.info().concepts[0]
    before, after = model.predict(image), model.intervene(image, {concept.id: 0.25})
    assert [(change.id, change.after) for change in after.changes] == [(concept.id, 0.25)]
    for label in after.labels:
        old = next(each for each in before.labels if each.name == label.name)
        expected = {**old.contributions, concept.id: 0.25 * concept.weights[label.name]}
        assert label.contributions == pytest.approx(expected, abs=1e-4)


def test_a_value_outside_the_training_range_is_limited_with_a_warning(model):
    concept = model.info().concepts[0]
    result = model.intervene(disc("red", 1), {concept.id: 50})
    assert result.concepts[0].activation == pytest.approx(concept.range[1])
    assert "outside_training_range" in [warning.code for warning in result.warnings]


def test_the_picture_score_is_what_the_delivered_file_gets(model):
    result = model.counterfactual(disc("red", 1), "blue", caption=False)
    again = {label.name: label.probability for label in model.predict(result.png()).labels}
    assert result.picture_score.probabilities == pytest.approx(again, abs=1e-4)


def test_a_counterfactual_just_clears_the_margin_inside_the_range(model):
    result = model.counterfactual(disc("red", 1), "blue")
    ranges = {concept.id: concept.range for concept in model.info().concepts}
    assert result.found and result.predicted == ["blue"]
    assert result.labels[0].logit - result.labels[1].logit == pytest.approx(MARGIN, abs=1e-3)
    for change in result.changes:
        assert ranges[change.id][0] - 1e-6 <= change.after <= ranges[change.id][1] + 1e-6


def test_no_smaller_change_would_do(model):
    image = disc("red", 1)
    result = model.counterfactual(image, "blue")
    own = np.array([concept.activation for concept in model.predict(image).concepts])
    low, high = np.array([concept.range for concept in model.info().concepts]).T
    random = np.random.default_rng(0)
    shape = (50_000, len(own))
    codes = np.where(random.random(shape) < 0.4, random.uniform(low, high, shape), own)
    logits = model._model.classifier.classify(codes).logits
    works = logits[:, 0] - logits[:, 1:].max(1) >= MARGIN
    ours = sum(abs(change.after - change.before) for change in result.changes)
    assert works.any() and ours <= np.abs(codes[works] - own).sum(1).min() + 1e-4


def test_a_label_can_be_removed(model, marks_model):
    assert model.counterfactual(disc("red", 1), "red", present=False).predicted != ["red"]
    result = marks_model.counterfactual(marks(1, 1, 1), "dark", present=False)
    assert result.found and "dark" not in result.predicted


def test_a_label_that_is_already_there_needs_no_change(model):
    result = model.counterfactual(disc("red", 1), "red")
    assert result.found and result.changes == []


def test_an_unreachable_label_gets_an_honest_answer(model, monkeypatch):
    monkeypatch.setattr("conceptlens.explain.whatif.MAX_MARGIN", 500)
    result = model.counterfactual(disc("red", 1), "blue", margin=500)
    assert (result.found, result.changes, result.predicted) == (False, [], ["red"])
    assert "no_counterfactual" in [warning.code for warning in result.warnings]


def test_bad_values_are_refused(model):
    one, other = (each.id for each in model.info().concepts[:2])
    assert parse_values(model._model, [f"{one}:1.5, {other}: -2"]) == {one: "1.5", other: "-2"}
    for text in (one, f"{one}:high", f"{one}:1,{one}:2", ""):
        with pytest.raises(InvalidRequest):
            model.intervene(disc("red", 1), parse_values(model._model, [text]))
    with pytest.raises(InvalidRequest):
        model.intervene(disc("red", 1), {model.info().concepts[0].id: float("nan")})
    with pytest.raises(NotFound, match="blue, green, red"):
        model.counterfactual(disc("red", 1), "pink")
