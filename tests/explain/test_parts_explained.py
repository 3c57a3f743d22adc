"""A parts model's explanations, from Python, commands, scoring and HTTP."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import conceptlens
from conceptlens.errors import ConceptLensError
from helpers import command, encoded, serving, total
from signs import SIGNS, leaf

RUST, RUST_BOXES = leaf(["rust"], 9999)


def strongest(prediction):
    contributions = prediction.labels[0].contributions
    return max(contributions, key=contributions.get)


def test_contributions_are_exact_sparse_and_never_negative(signs_model):
    assert len(signs_model.info().concepts) <= 6
    for sign in SIGNS:
        prediction = signs_model.predict(leaf([sign], 9999)[0])
        assert prediction.predicted == [sign]
        absent = [concept.id for concept in prediction.concepts if concept.share == 0]
        assert absent
        for label in prediction.labels:
            amounts = label.contributions
            assert label.baseline + sum(amounts.values()) == pytest.approx(label.logit, abs=1e-4)
            assert min(amounts.values()) >= 0 and not any(amounts[id] for id in absent)


def test_a_map_lies_on_the_sign_and_sums_to_the_activation(signs_model):
    prediction = signs_model.predict(RUST)
    concept = next(each for each in prediction.concepts if each.id == strongest(prediction))
    own = signs_model.locate(RUST, concept=concept.id).cells
    assert np.sum(own) == pytest.approx(concept.activation, abs=1e-4)
    cells = np.array(signs_model.locate(RUST, label="rust").cells).clip(min=0)
    left, top, right, bottom = RUST_BOXES["rust"]
    rows, columns = (np.indices(cells.shape) + 0.5) / len(cells)
    assert (cells * columns).sum() / cells.sum() == pytest.approx((left + right) / 2, abs=0.06)
    assert (cells * rows).sum() / cells.sum() == pytest.approx((top + bottom) / 2, abs=0.06)


def test_the_card_says_that_covering_a_concept_removes_it(signs_model):
    """Not every concept: one on the rim around a sign rightly fails the covering test."""
    qualities = signs_model.info().metrics.parts
    best = max(qualities, key=lambda quality: quality.lost_with_own)
    assert best.lost_with_own > 0.5 and best.lost_with_others < 0.2


def test_what_ifs_change_the_numbers_and_draw_nothing(signs_model):
    prediction = signs_model.predict(RUST)
    removed = signs_model.intervene(RUST, {concept.id: 0 for concept in prediction.concepts})
    assert all(label.logit == pytest.approx(label.baseline) for label in removed.labels)
    assert removed.picture_score is None and removed.picture().width > 200
    assert signs_model.counterfactual(RUST, "blight").predicted == ["blight"]
    for draw in (lambda: signs_model.traverse(RUST), signs_model.sample):
        with pytest.raises(ConceptLensError, match="draw"):
            draw()


def test_noise_is_unfamiliar_and_gets_no_finding(signs_model):
    noise = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)
    prediction = signs_model.predict(Image.fromarray(noise))
    assert not prediction.familiar and not prediction.assessment.findings
    assert prediction.reason.startswith("Not assessed.")


def test_examples_are_real_patches_around_the_sign(signs_data, signs_bundle, signs_model, tmp_path):
    concept = strongest(signs_model.predict(RUST))
    sheet = ["--concept", concept, "--out", tmp_path / "sheet.png", "--json"]
    done = command("examples", signs_data, "--model", signs_bundle, *sheet)
    (found,) = json.loads(done.stdout)["concepts"]
    assert len(found["patches"]) == 7 and Image.open(tmp_path / "sheet.png").width > 1000
    rusty = []
    for patch in found["patches"]:
        image = Image.open(patch["file"])
        pixels = np.asarray(image.crop([round(edge * image.width) for edge in patch["box"]]))
        rusty.append((np.abs(pixels - np.array(SIGNS["rust"])).max(2) < 20).mean())
    assert np.mean(rusty) > 0.08  # the sign covers 0.04 of an image


def test_scoring_gives_the_same_reason_and_a_case_sheet(signs_bundle, signs_model, tmp_path):
    (tmp_path / "in").mkdir()
    RUST.save(tmp_path / "in/a.png")
    out = ["--out", tmp_path / "scores.csv", "--sheets", tmp_path / "sheets"]
    command("score", tmp_path / "in", "--model", signs_bundle, *out)
    (row,) = csv.DictReader((tmp_path / "scores.csv").read_text("utf-8-sig").splitlines())
    prediction = signs_model.predict(RUST)
    assert (row["findings"], row["explanation"]) == ("rust", prediction.reason)
    for concept in prediction.concepts:
        assert float(row[f"share.{concept.id}"]) == pytest.approx(concept.share, abs=1e-5)
    assert Image.open(tmp_path / "sheets" / row["sheet"]).width > 300


def test_calibrating_keeps_the_weights_non_negative(signs_data, signs_bundle, tmp_path):
    options = ["--model", signs_bundle, "--split", "all", "--out", tmp_path / "b"]
    command("calibrate", signs_data, *options)
    model = conceptlens.load(tmp_path / "b")
    assert min(min(concept.weights.values()) for concept in model.info().concepts) == 0
    assert model.predict(RUST).predicted == ["rust"]


@pytest.mark.slow
def test_the_server_names_the_reason_shows_patches_and_counts_drift(signs_bundle, tmp_path):
    bundle = shutil.copytree(signs_bundle, tmp_path / "signs")
    concept = strongest(conceptlens.load(bundle).predict(RUST))
    with serving(bundle, "ecr") as server:
        named = server.patch(f"/models/signs/concepts/{concept}", json={"name": "orange pustules"})
        named.raise_for_status()
        prediction = server.post("/predict?model=signs", content=encoded(RUST)).json()
        assert prediction["reason"].startswith("Rust: orange pustules (")
        assert "% of the image)" in prediction["reason"]
        assert total(server, "concept_images_total", concept=concept, bin="present") == 1
        patches = server.get(f"/models/signs/concepts/{concept}/examples")
        assert Image.open(io.BytesIO(patches.content)).size == (7 * 150, 150)
        assert "--examples" in server.get("/models/ecr/concepts/c0/examples").text
        assert server.post("/locate?model=signs", content=encoded(RUST)).is_success
        assert server.post("/traverse?model=signs", content=encoded(RUST)).is_client_error
