import base64
import io

import numpy as np
import pytest
from PIL import Image

import conceptlens
from conceptlens.errors import InvalidRequest, NotFound, TooLarge
from helpers import disc, marks


def opened(content):
    return Image.open(io.BytesIO(content))


def strongest(model, label):
    return max(model.info().concepts, key=lambda concept: abs(concept.weights[label]))


def test_a_traversal_sweeps_the_training_range_with_the_heads_probabilities(model):
    image, concept = disc("red", 1), strongest(model, "red")
    (sweep,) = model.traverse(image, concept.id, steps=5, caption=False).concepts
    values = [frame.value for frame in sweep.frames]
    np.testing.assert_allclose(values, np.linspace(*concept.range, 5), atol=1e-5)
    same = model.intervene(image, {concept.id: values[1]})
    expected = {label.name: label.probability for label in same.labels}
    assert sweep.frames[1].probabilities == pytest.approx(expected, abs=1e-5)
    first, last = (np.asarray(sweep.frames[i].picture(), int) for i in (0, -1))
    assert np.abs(first - last).max() > 30


def test_frames_keep_the_users_own_detail_and_proportions(model):
    pixels = np.array(disc("red", 1, side=256).resize((256, 192)))
    pixels[20:60:2, 20:60] = 0  # far finer than the model sees
    picture = model.intervene(Image.fromarray(pixels), {}, caption=False).picture()
    assert np.abs(np.asarray(picture, int) - pixels).max() <= 2


def test_an_enlarged_picture_reads_back_as_the_small_image(model):
    image = disc("blue", 3)
    picture = model.intervene(image, {}, caption=False).picture()
    assert picture.size == (256, 256)
    assert np.abs(model._model.read(picture).pixels - np.asarray(image, int)).max() <= 4


def test_every_view_and_span_draws_something_else(model):
    image, id = disc("red", 1), strongest(model, "red").id
    options = [{}, {"view": "reconstruction"}, {"view": "change"}, {"span": "posterior"}]
    frames = {model.traverse(image, id, **each).concepts[0].frames[0].png for each in options}
    assert len(frames) == 4


def test_all_concepts_or_all_style_latents_can_be_swept(model, marks_model):
    ids = [concept.id for concept in marks_model.info().concepts]
    assert [each.id for each in marks_model.traverse(marks(1, 0, 1)).concepts] == ids
    styles = (sheet := model.traverse(disc("red", 1), "style", steps=2)).concepts
    assert (
        sheet._sheet.strips[0].title == "s0: a style latent"
        and "one style latent" in sheet._sheet.notes[0]
    )
    assert all(len(tile.lines) == 1 for row in sheet._sheet.strips for tile in row.tiles)
    assert [each.id for each in styles] == ["s0", "s1", "s2", "s3"]
    first, second = styles[0].frames
    assert first.probabilities == pytest.approx(second.probabilities, abs=1e-4)


@pytest.mark.parametrize("caption", [True, False])
def test_every_picture_is_marked_synthetic(model, caption):
    image = disc("red", 1)
    traversal = model.traverse(image, steps=3, caption=caption)
    frame = base64.b64decode(traversal.concepts[0].frames[0].png)
    others = (model.locate(image, caption=caption), model.intervene(image, {}, caption=caption))
    for png in (frame, traversal.png(), *(each.png() for each in others)):
        assert opened(png).info["Comment"].startswith("SYNTHETIC")
    animation = opened(traversal.gif())
    assert animation.info["comment"].startswith(b"SYNTHETIC") and animation.n_frames == 4
    assert (opened(frame).height > 160) == caption


def test_the_caption_lies_outside_the_image(model):
    bare, captioned = model.sample("blue", caption=False), model.sample("blue")
    assert captioned.height > bare.height
    assert captioned.crop((0, 0, *bare.size)).tobytes() == bare.tobytes()
    assert model.predict(bare).predicted == ["blue"]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"concept": "c99"}, NotFound),
        ({"steps": 1}, InvalidRequest),
        ({"size": 0}, InvalidRequest),
        ({"view": "x"}, InvalidRequest),
        ({"steps": 25, "size": 1024}, TooLarge),
    ],
)
def test_bad_traversal_options_are_refused(model, options, error):
    with pytest.raises(error):
        model.traverse(disc("red", 1), **options)


def test_evidence_sums_to_the_activation_and_to_the_logit(model):
    image = disc("green", 4)
    prediction = model.predict(image)
    maps = [(model.locate(image, concept=c.id), c.activation) for c in prediction.concepts]
    maps += [(model.locate(image, label=each.name), each.logit) for each in prediction.labels]
    for evidence, value in maps:
        assert evidence.value == pytest.approx(value, abs=1e-4)
        assert evidence.offset + np.sum(evidence.cells) == pytest.approx(value, abs=1e-4)


def test_evidence_lies_where_the_cause_is(marks_model):
    for label, image, side in (("bright", marks(1, 0, 7), 0), ("dark", marks(0, 1, 7), 1)):
        with_it, without = (
            np.array(marks_model.locate(each, label=label).cells)
            for each in (image, marks(0, 0, 7))
        )
        halves = [half.sum() for half in np.hsplit(with_it - without, 2)]
        assert halves[side] > 2 * abs(halves[1 - side])


def test_a_weak_traversal_says_so_on_its_sheet(monkeypatch):
    model = conceptlens.load("pneumonia")
    image = model.sample("normal", caption=False)

    def title():
        return model.traverse(image, model.info().concepts[0].id, steps=2)._sheet.strips[0].title

    def no_change(pixels, encoding, variants):
        return np.zeros((len(variants.code), *pixels.shape))

    assert "Weak" not in title()
    monkeypatch.setattr(model._model.painter, "change", no_change)
    assert "Weak pictures: the model finds only 0%" in title()


def test_only_samples_that_get_their_label_are_listed():
    tomato = conceptlens.load("tomato")
    labels = [label.name for label in tomato.info().labels]
    right = [n for n in labels if tomato.predict(tomato.sample(n, caption=False)).predicted == [n]]
    assert tomato.info().samples == right != labels
