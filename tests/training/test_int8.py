"""An export in eight bits."""

import pytest

import conceptlens
from conceptlens_training.export import bundle, int8
from conceptlens_training.export.parity import ExportMismatch
from helpers import Quiet, command, trained
from signs import SIGNS, leaf


def test_it_answers_alike_sums_exactly_and_can_be_trained_on(
    signs, signs_run, signs_model, tmp_path
):
    done = command("export", signs_run, "--out", tmp_path / "quick", "--int8")
    assert "The maps' cosine is" in done.stderr
    assert b"QuantizeLinear" in (tmp_path / "quick/encoder.onnx").read_bytes()
    quick = conceptlens.load(tmp_path / "quick")
    images = [leaf([sign], 9999)[0] for sign in SIGNS]
    for image, together in zip(images, quick.predict_batch(images), strict=True):
        label = together.labels[0]
        assert together.predicted == signs_model.predict(image).predicted
        assert label.logit == pytest.approx(
            label.baseline + sum(label.contributions.values()), abs=1e-5
        )
        assert label.logit == pytest.approx(quick.predict(image).labels[0].logit, abs=1e-4)
    notes = trained(
        "parts", signs / "data", tmp_path / "on", start=str(tmp_path / "quick"), steps=10
    )
    assert "top-1 1" in [note for note in notes if "validation" in note][-1]


def test_one_that_spoils_the_model_is_refused(signs_run, tmp_path, monkeypatch):
    usual = int8._Images.get_next

    def flat_grey(self):  # so the scales are far too small
        batch = usual(self)
        return batch and {"pixels": batch["pixels"] * 0 + 128}

    monkeypatch.setattr(int8._Images, "get_next", flat_grey)
    with pytest.raises(ExportMismatch, match="export without --int8"):
        bundle.export(signs_run, tmp_path / "bad", None, False, Quiet(), int8=True)
    assert not (tmp_path / "bad").exists()
