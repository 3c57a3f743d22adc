"""`adapt`: a few images of another laboratory make a model work there, or it says why not."""

import csv
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

import conceptlens
from conceptlens.cases.opening import open_store
from conceptlens.cases.records import GivenVerdict
from conceptlens.cases.worklist import Query
from conceptlens.errors import InvalidData, Unsupported
from conceptlens.images import Preprocessing, open_image
from described import lesion
from helpers import command


def at_the_lab(image):
    """Darker, bluer and paler."""
    levels = np.asarray(image.convert("RGB")) @ [[0.35, 0, 0.1], [0.1, 0.5, 0], [0.1, 0, 0.4]]
    return Image.fromarray((levels + [20, 10, 90]).astype(np.uint8))


def lesions_of(count, first=1000):
    """Alternately good and bad ones, with their labels and colours."""
    for seed in range(first, first + count):
        colour = ["brown", "red", "pale, yellowish: waxy", "red"][seed % 4]
        label = "bad" if colour == "red" else "good"
        yield at_the_lab(lesion(colour, radius=14 + seed % 9, seed=seed)[0]), label, colour


def write_table(folder, rows):
    folder.mkdir()
    with (folder / "labels.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["file", "label", "Colour"])
        for number, (image, *cells) in enumerate(rows):
            image.save(folder / f"{number}.png")
            table.writerow([f"{number}.png", *cells])
    return folder


@pytest.fixture(scope="module")
def parent(lesions):
    return conceptlens.load(lesions / "lesions")


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("lab") / "others", lesions_of(60, first=2000))


@pytest.fixture(scope="module")
def adapted(lesions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapted")
    rows = [(e, label if n < 12 else "", "") for n, (e, label, _) in enumerate(lesions_of(16))]
    data = write_table(folder / "few", rows)
    done = command("adapt", data, "--model", lesions / "lesions", "--out", folder / "local")
    return conceptlens.load(folder / "local"), done.stdout


def test_the_parent_says_how_the_images_differ_and_names_adapt(parent, others, tmp_path):
    summary = conceptlens.score(parent, others, tmp_path / "scored.csv", workers=1)
    for advice in (summary.advice, conceptlens.evaluate(parent, others).notes[-1]):
        assert "bluer" in advice and "conceptlens adapt" in advice
    assert "bluer" in parent.predict(others / "0.png").differences
    assert parent.predict(lesion("red")[0]).differences is None


def test_it_works_at_the_lab_with_the_same_concepts_and_an_exact_sum(adapted, parent, others):
    model, _ = adapted
    comparison, evaluation = (conceptlens.evaluate(e, others) for e in (parent, model))
    assert comparison.scores.accuracy == 0 and evaluation.scores.accuracy >= 0.85
    (colour,) = evaluation.concept_agreement
    assert colour.auroc_within_label > 0.9  # it tells brown from waxy, which no label did
    assert [each.id for each in model.info().concepts] == [e.id for e in parent.info().concepts]
    assert model.info().concept_space == parent.info().concept_space
    for label in model.predict(others / "1.png").labels:
        assert label.logit == pytest.approx(
            label.baseline + sum(label.contributions.values()), abs=1e-4
        )
    noise = np.random.default_rng(0).integers(0, 255, (96, 96, 3), np.uint8)
    assert not model.predict(noise).familiar
    assert conceptlens.compare(parent, model, others)


def test_the_card_and_the_command_give_its_own_figures_and_its_origin(adapted, parent):
    model, printed = adapted
    info = model.info()
    assert (info.lineage.mode, info.parent.version) == ("lab", parent.version)
    assert info.metrics.scores.images == 12 and info.metrics.adaptation.unlabelled == 4
    assert not (info.metrics.concept_agreement or info.metrics.lab_changes)
    low, high = info.metrics.scores.accuracy_if_always_answered_interval
    for text in (printed, model.card()):
        assert "12 labelled images" in text and f"({low:.3f} to {high:.3f})" in text


def test_an_adapted_model_is_trained_on_with_its_corrections(adapted, lesions, others, tmp_path):
    model, _ = adapted
    flags = {"supervised": {"columns": ["Colour"]}}
    run = conceptlens.train(
        "parts", others, tmp_path / "run", settings=flags, start=model._model.folder
    )
    child = conceptlens.export(run, tmp_path / "child")
    own, inherited = (
        each._model.encode([each._model.read(others / "0.png")]) for each in (model, child)
    )
    assert inherited.features == pytest.approx(own.features, abs=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda image, label, number: (image, ["good", "bad"][number // 2 % 2]), "don't go with"),
        (lambda image, label, number: (image, "good"), "of two classes"),
        (lambda image, label, number: (image, ""), "has a label"),
        (lambda image, label, number: (image, label.replace("bad", "worse")), "worse"),
        (
            lambda image, label, number: (Image.effect_noise((96, 96), 80), label),
            "something other|right kind",
        ),
    ],
    ids=["shuffled", "one class", "no label", "unknown label", "something else"],
)
def test_data_that_cant_work_gets_a_message_and_no_bundle(parent, tmp_path, change, message):
    rows = [(*change(e, label, n), "") for n, (e, label, _) in enumerate(lesions_of(40))]
    with pytest.raises(InvalidData, match=message):
        conceptlens.adapt(parent, write_table(tmp_path / "data", rows), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_nothing_is_written_for_the_models_own_kind_of_image(parent, tmp_path):
    rows = [
        (lesion(["brown", "red"][n % 2], seed=n)[0], ["good", "bad"][n % 2], "")
        for n in range(900, 910)
    ]
    with pytest.raises(InvalidData, match="doesn't help"):
        conceptlens.adapt(parent, write_table(tmp_path / "data", rows), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_case_stores_verdicts_are_labels_though_no_case_was_drawn(parent, others, tmp_path):
    rows = list(lesions_of(12))
    images, folder = write_table(tmp_path / "few", rows), tmp_path / "store"
    (images / "labels.csv").unlink()
    options = ["--out", tmp_path / "r.csv", "--cases", folder, "--review-share", 1e-6]
    command("score", images, "--model", parent._model.folder, *options, "--workers", 1)
    with closing(open_store(folder)) as store:
        for case in store.page(Query()).cases:
            label = rows[int(case.name.removesuffix(".png"))][1]
            store.give_verdict(case.id, GivenVerdict(labels={label: True}), "a reviewer", None)
    local = conceptlens.adapt(parent, folder, tmp_path / "local")
    assert local.info().metrics.scores.images == 12
    assert conceptlens.evaluate(local, others).scores.accuracy > 0.8


def test_another_kind_of_model_is_told_what_to_use(model, others, tmp_path):
    with pytest.raises(Unsupported, match="train clap"):
        conceptlens.adapt(model, others, tmp_path / "out")


def test_a_stored_model_of_discovered_parts_adapts_and_marks_what_is_unchecked(
    signs_bundle, signs_data, tmp_path
):
    parent = conceptlens.load(signs_bundle)
    *given, lacking = (each.name for each in parent.info().labels)
    for name in given:
        (tmp_path / "data" / name).mkdir(parents=True)
        for file in sorted((signs_data / name).iterdir())[:6]:
            at_the_lab(Image.open(file)).save(tmp_path / "data" / name / file.name)
    model = conceptlens.adapt(parent, tmp_path / "data", tmp_path / "out")
    assert [each.reliable for each in model.info().labels] == [True] * len(given) + [False]
    assert f"for lack of images: {lacking}" in model.card()
    new = [at_the_lab(Image.open(e)) for e in sorted((signs_data / given[0]).iterdir())[6:16]]
    assert sum(each.assessment.findings == given[:1] for each in model.predict_batch(new)) >= 8


def test_calibrate_refuses_few_images_and_images_that_the_model_gets_wrong(parent, tmp_path):
    few = write_table(tmp_path / "few", lesions_of(10))
    (few / "0.png").write_bytes(b"never read")
    with pytest.raises(InvalidData, match="there are 10.*conceptlens adapt"):
        conceptlens.calibrate(parent, few, tmp_path / "out")
    rows = [(e, ["good", "bad"][n // 2 % 2], "") for n, (e, *_) in enumerate(lesions_of(60))]
    with pytest.raises(InvalidData, match="can't mend that"):
        conceptlens.calibrate(parent, write_table(tmp_path / "many", rows), tmp_path / "out")


@pytest.mark.parametrize(("zoom", "region", "width"), [(0.5, -0.5, 16), (2, 0.25, 64)])
def test_a_zoom_frames_or_cuts_the_image_and_maps_follow_it(zoom, region, width):
    image = Image.new("L", (128, 128), 200)
    image.paste(0, (32, 32, 96, 96))
    framed = open_image(image).framed(Preprocessing(size=64, channels=1, zoom=zoom))
    assert (framed.pixels[32] < 100).sum() == width and framed.pixels.max() < 230
    assert framed.region == pytest.approx((region, region, 1 - region, 1 - region))
    assert framed.picture == pytest.approx((0.25, 0.25, 0.75, 0.75) if zoom < 1 else (0, 0, 1, 1))
