"""A parts model's pictures: traversals, what-ifs, samples and prototypes."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import conceptlens
from conceptlens.errors import Unsupported
from conceptlens_training.core.graph_weights import recover_weights
from helpers import command, encoded, exported, serving, total, trained
from signs import SIGNS, leaf

RUST, RUST_BOXES = leaf(["rust"], 9999)


@pytest.fixture(scope="module")
def painting(painting_bundle):
    return conceptlens.load(painting_bundle)


@pytest.fixture(scope="module")
def rust(painting):
    """The id of the concept that speaks most for it."""
    contributions = painting.predict(RUST).labels[0].contributions
    return max(contributions, key=contributions.get)


def activation(model, image, id):
    return next(each.activation for each in model.predict(image).concepts if each.id == id)


def redrawn(model, image, values, size=96):
    return model.intervene(image, values, size=size, caption=False).picture()


def test_adding_the_pictures_changes_no_prediction(painting, trained_signs):
    before, after = conceptlens.load(trained_signs).predict(RUST), painting.predict(RUST)
    assert (after.labels, after.concepts) == (before.labels, before.concepts)


@pytest.mark.parametrize("size", [96, 200])
def test_lowering_a_concept_repaints_its_place_and_no_other_pixel(painting, rust, size):
    own = activation(painting, RUST, rust)
    unchanged = np.asarray(redrawn(painting, RUST, {rust: own}, size)).astype(int)
    healed = redrawn(painting, RUST, {rust: 0}, size)
    changed = np.abs(np.asarray(healed) - unchanged).max(2)
    left, top, right, bottom = np.multiply(RUST_BOXES["rust"], size).astype(int)
    assert changed[top:bottom, left:right].mean() > 5
    assert not changed[:, : size // 6].any()  # the signs keep to the right half
    assert healed.tobytes() == redrawn(painting, RUST, {rust: 0}, size).tobytes()


def test_the_images_own_values_give_the_image(painting, rust):
    own = activation(painting, RUST, rust)
    assert redrawn(painting, RUST, {rust: own}).tobytes() == RUST.tobytes()


def test_the_model_finds_in_its_pictures_what_was_removed_and_added(painting):
    """For its best concepts: so short a training draws some of them poorly."""
    qualities = painting.info().metrics.paintings
    assert min(each.left for each in qualities if each.left is not None) < 0.5
    assert max(each.added for each in qualities if each.added is not None) > 0.4


def test_a_traversal_runs_from_none_to_much_and_has_no_posterior(painting, rust):
    (sweep,) = painting.traverse(RUST, rust, steps=3).concepts
    assert sweep.frames[0].value == 0 < sweep.frames[1].value < sweep.frames[2].value
    ends = [activation(painting, sweep.frames[n]._image, rust) for n in (0, 2)]
    assert sweep.followed == pytest.approx((ends[1] - ends[0]) / sweep.frames[2].value, abs=1e-4)
    for option in ({"span": "posterior"}, {"view": "reconstruction"}):
        with pytest.raises(Unsupported):
            painting.traverse(RUST, rust, **option)


def test_a_frames_numbers_are_those_of_its_picture(painting, rust):
    """Adding another label's part covers the rust, though the sweep holds the rust fixed."""
    other = next(each.id for each in painting.info().concepts if each.weights["blight"] > 0)
    for concept in (rust, other):
        for frame in painting.traverse(RUST, concept, steps=4).concepts[0].frames:
            seen = {each.name: each.probability for each in painting.predict(frame._image).labels}
            assert frame.probabilities == pytest.approx(seen, abs=1e-4)


def test_a_sweeps_inner_frames_change_only_what_painting_each_would(painting, rust):
    frames = painting.traverse(RUST, rust, steps=6, size=96).concepts[0].frames
    for frame in frames:
        alone = np.asarray(redrawn(painting, RUST, {rust: frame.value})).astype(int)
        in_the_sweep, own = np.asarray(frame._image), np.asarray(RUST).astype(int)
        assert not (np.abs(in_the_sweep - own).max(2) > 8)[(alone == own).all(2)].mean() > 0.02
        assert np.abs(in_the_sweep - own).sum() >= 0.3 * np.abs(alone - own).sum()


def test_samples_get_their_label_and_are_no_training_image(painting, signs):
    info = painting.info()
    assert info.samples and set(info.samples) <= set(SIGNS)
    training = np.stack([Image.open(path) for path in signs.glob("data/*/*.png")]).astype(int)
    for label in info.samples:
        sample = painting.sample(label, size=96, caption=False)
        assert painting.predict(sample).predicted == [label]
        assert np.abs(training - np.asarray(sample)).mean((1, 2, 3)).min() > 3
    assert "made up from noise" in painting.card()


def test_a_copy_of_a_training_image_is_never_chosen(painting, painting_bundle, signs):
    from conceptlens_training.methods import open_run
    from conceptlens_training.methods.parts.pictures.samples import chosen_pictures

    cache = open_run(painting_bundle.with_name("run")).open_cache()
    copies = [encoded(np.flip(cache.pixels[row], 1)) for row in cache.rows("train", most=9)]
    assert not chosen_pictures(painting._model, cache, copies).files


def test_the_server_draws_and_shows_prototypes(painting_bundle, rust):
    with serving(painting_bundle) as server:
        for url in (
            f"/traverse?concept={rust}&format=gif",
            "/counterfactual?label=blight&format=png",
        ):
            assert server.post(url, content=encoded(RUST)).headers["content-type"][:5] == "image"
        assert total(server, "drawing_batch_size_count") >= 2
        prototype = server.get(f"/models/signs/concepts/{rust}/prototype?caption=false")
        assert Image.open(io.BytesIO(prototype.content)).size == (256, 256)
        assert server.get(f"/models/signs/concepts/{rust}/traversal").is_success


def test_a_revision_keeps_the_painter_and_the_samples(painting, painting_bundle, signs, tmp_path):
    rule = {"rule": "retire", "concept": painting.info().concepts[-1].id}
    feedback = {"format": 1, "model": painting.version, "rules": [rule]}
    (tmp_path / "feedback.json").write_text(json.dumps(feedback))
    options = ["--feedback", tmp_path / "feedback.json", "--data", signs / "data", "--steps", 40]
    command("revise", painting_bundle, *options, "--out", tmp_path / "run")
    command("export", tmp_path / "run", "--out", tmp_path / "revised")
    revised = conceptlens.load(tmp_path / "revised")
    assert "traverse" in revised.info().capabilities and revised.info().samples
    weights = [recover_weights(each._model.bundle.files) for each in (painting, revised)]
    assert weights[0]["painter.output.weight"].equal(weights[1]["painter.output.weight"])


def test_a_bundle_gets_pictures_later_and_keeps_its_numbers_and_names(
    signs, signs_bundle, tmp_path
):
    parent = conceptlens.load(shutil.copytree(signs_bundle, tmp_path / "parent"))
    parent._model.names.change("c0", {"name": "brown spot"})
    pictures = {"painter_steps": 2, "sketcher_steps": 0}
    start = str(tmp_path / "parent")
    trained("parts", signs / "data", tmp_path / "run", start=start, steps=0, pictures=pictures)
    new = conceptlens.load(exported(tmp_path / "run", tmp_path / "new"))
    before, after = parent.predict(RUST), new.predict(RUST)
    assert (after.labels, after.concepts) == (before.labels, before.concepts)
    assert "traverse" in new.info().capabilities and new.info().parent is None
