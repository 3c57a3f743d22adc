import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import conceptlens
from conceptlens.errors import DeviceUnavailable
from conceptlens.runtime import sessions
from conceptlens.runtime.reference import warm_and_check
from dicoms import dicom
from helpers import COLOURS, disc, encoded, marks

HAS_CUDA = sessions.why_no_cuda() is None


def logits(prediction):
    return {label.name: label.logit for label in prediction.labels}


@pytest.mark.parametrize("colour", COLOURS)
def test_new_images_get_their_class_and_an_exact_explanation(model, colour):
    prediction = model.predict(disc(colour, 9999))
    weights = {concept.id: concept.weights for concept in model.info().concepts}
    probabilities = [label.probability for label in prediction.labels]
    assert prediction.predicted == [colour] == [prediction.labels[0].name]
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) == pytest.approx(1)
    for label in prediction.labels:
        total = label.baseline + sum(label.contributions.values())
        assert total == pytest.approx(label.logit, abs=1e-4)
        for concept in prediction.concepts:
            product = weights[concept.id][label.name] * concept.activation
            assert label.contributions[concept.id] == pytest.approx(product, abs=1e-4)
    for by_label in weights.values():
        assert sum(by_label.values()) == pytest.approx(0, abs=1e-4)


def test_baseline_and_activations_are_relative_to_the_training_images(trained_model, discs_run):
    rows = (line.split(",") for line in (discs_run / "split.csv").read_text().splitlines())
    predictions = trained_model.predict_batch(row[0] for row in rows if row[2] == "train")
    activations = np.array([[c.activation for c in each.concepts] for each in predictions])
    np.testing.assert_allclose(activations.mean(0), 0, atol=1e-4)
    np.testing.assert_allclose(activations.std(0), 1, atol=1e-3)
    for label in predictions[0].labels:
        mean = np.mean([logits(each)[label.name] for each in predictions])
        assert mean == pytest.approx(label.baseline, abs=1e-4)


@pytest.mark.parametrize(("bright", "dark"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_multilabel_predicts_every_label_at_its_threshold(marks_model, bright, dark):
    prediction = marks_model.predict(marks(bright, dark, 9999))
    assert set(prediction.predicted) - {"rare"} == {*["bright"] * bright, *["dark"] * dark}
    assert prediction.predicted == [
        x.name for x in prediction.labels if x.probability >= x.threshold
    ]


def test_a_rare_label_is_marked_unreliable_wherever_it_is_shown(marks_model):
    predictions = marks_model.predict_batch(marks(i % 2, i // 2 % 2, i) for i in range(100))
    flagged = next(each for each in predictions if "rare" in each.predicted)
    assert "unreliable_label" in [warning.code for warning in flagged.warnings]
    for labels in (flagged.labels, marks_model.info().labels):
        assert [label.name for label in labels if not label.reliable] == ["rare"]
    assessment = flagged.assessment
    assert assessment.not_assessed == ["rare"]
    assert "rare" not in assessment.findings + assessment.uncertain
    assert "rare (unreliable)" in marks_model.card()


def test_a_batch_gives_each_image_its_own_result_or_error(model):
    images = [disc("red", 1), b"not an image", disc("blue", 2)] * 25
    results = model.predict_batch(images)
    assert [each.code for each in results[1::3]] == ["not_an_image"] * 25
    for index in (0, 2, 74):
        alone = logits(model.predict(images[index]))
        assert logits(results[index]) == pytest.approx(alone, abs=1e-4)


def test_input_unlike_the_training_images_is_flagged(model):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    for image in (Image.new("RGB", (64, 64), "grey"), encoded(noise), marks(1, 1, 0)):
        prediction = model.predict(image)
        assert prediction.familiar is False and prediction.warnings[0].code == "unfamiliar_image"
        assert not prediction.assessment.assessed and prediction.assessment.findings == []
    own = model.predict_batch(disc("green", 5000 + seed) for seed in range(100))
    assert np.mean([each.familiar for each in own]) >= 0.85


@pytest.mark.parametrize(
    ("tags", "words"),
    [
        ({}, []),
        ({"Modality": "XC", "PatientAge": "090Y", "BodyPartExamined": "LEG"}, []),
        ({"Modality": "OT"}, []),
        ({"Modality": "CT", "PatientAge": "004Y"}, ["modality is 'CT'", "ages"]),
    ],
)
def test_dicom_tags_that_contradict_the_bundle_give_warnings(model, tags, words):
    warnings = model.predict(dicom(disc("red", 1), **tags)).warnings
    messages = [each.message for each in warnings if each.code == "outside_intended_use"]
    assert len(messages) == len(words) and all(map(str.__contains__, messages, words))


def test_serving_code_never_imports_torch_and_turns_telemetry_off(bundle):
    code = (
        "import conceptlens, importlib, os, pkgutil, sys\n"
        "for m in pkgutil.walk_packages(conceptlens.__path__, 'conceptlens.'):\n"
        "    m.name.endswith(('__main__', '.env')) or importlib.import_module(m.name)\n"
        "conceptlens.load(sys.argv[1]).sample()\n"
        "from bentoml._internal.utils.analytics.usage_stats import do_not_track\n"
        "print('torch' in sys.modules, os.environ['ORT_DISABLE_TELEMETRY'], do_not_track())"
    )
    output = subprocess.check_output([sys.executable, "-c", code, bundle], text=True)
    assert output.split() == ["False", "1", "True"]


@pytest.mark.skipif(HAS_CUDA, reason="this machine has CUDA")
def test_cuda_is_never_silently_the_cpu(bundle):
    with pytest.raises(DeviceUnavailable, match="CUDA"):
        conceptlens.load(bundle, device="cuda")


@pytest.mark.skipif(HAS_CUDA, reason="this machine has CUDA")
def test_a_driver_without_the_libraries_gives_the_cpu_or_a_reason(monkeypatch, capfd):
    monkeypatch.setattr(sessions, "why_no_cuda", lambda: None)
    assert conceptlens.load("ecr").info().provider == "CPUExecutionProvider"
    with pytest.raises(DeviceUnavailable, match="libraries didn't load"):
        conceptlens.load("ecr", device="cuda")
    assert not capfd.readouterr().out


def test_padding_to_the_cuda_batch_sizes_changes_no_result(monkeypatch):
    """The padding and its fixed-size sessions, with the CPU standing in for the GPU."""
    images = [disc("red", seed) for seed in range(35)]
    expected = conceptlens.load("tomato", device="cpu").predict_batch(images)
    monkeypatch.setattr(sessions, "why_no_cuda", lambda: None)
    cpu = ["CPUExecutionProvider"]
    monkeypatch.setattr(sessions.Graph, "_open_on_cuda", lambda self, size: self._open(cpu, size))
    padded = conceptlens.load("tomato", device="cuda")
    warm_and_check(padded._model)
    for size in (1, 9, 35):
        for found, wanted in zip(padded.predict_batch(images[:size]), expected, strict=False):
            assert logits(found) == pytest.approx(logits(wanted), abs=1e-4)
    assert set(padded._model.graphs["editor"]._padded) == {8, 32}
