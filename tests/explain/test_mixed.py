"""One model with parts, a measured number and slots, through Python, HTTP, tables and reports."""

import csv

import pytest

import conceptlens
from conceptlens.errors import Unsupported
from helpers import command, serving


@pytest.fixture(scope="module")
def mixed(mixed_bundle):
    return conceptlens.load(mixed_bundle)


@pytest.fixture(scope="module")
def samples(mixed_bundle):
    return sorted(mixed_bundle.glob("pictures/sample-*.jpg"))


def test_each_concept_answers_as_its_type_does_and_the_sum_is_exact(mixed, samples):
    prediction = mixed.predict(samples[0])
    *parts, number, choice = prediction.concepts
    assert parts == [
        each.model_copy(update={"name": own.name, "model_labelled": own.model_labelled})
        for each, own in zip(
            conceptlens.load("blood").predict(samples[0]).concepts, parts, strict=True
        )
    ]
    assert number.value == pytest.approx(12 + 3 * number.activation) and number.share is None
    assert choice.similarities[choice.slot] == 1 and choice.value is None
    for label in prediction.labels:
        assert list(label.contributions) == [each.id for each in prediction.concepts]
        total = label.baseline + sum(label.contributions.values())
        assert label.logit == pytest.approx(total, abs=1e-4)


def test_what_ifs_set_any_type_and_pictures_show_those_that_can_be_drawn(mixed, samples):
    image, info = samples[0], mixed.info()
    assert [each.can_be_drawn for each in info.concepts] == [True] * 10 + [False] * 2
    assert [each.has_map for each in info.concepts] == [True] * 10 + [False] * 2
    other_slot = (mixed.predict(image).concepts[-1].slot + 1) % 3
    changed = mixed.intervene(image, {"c0": 0, "c20": 1.5, "c21": other_slot})
    first, *_, number, choice = changed.concepts
    assert (first.share, number.value, choice.slot) == (0, 16.5, other_slot)
    wanted = mixed.predict(image).labels[1].name
    assert mixed.counterfactual(image, wanted).predicted == [wanted]
    assert changed.png() and mixed.traverse(image).png() and mixed.locate(image).png()
    with pytest.raises(Unsupported, match="c21"):
        mixed.traverse(image, "c21")
    with pytest.raises(Unsupported, match="c20"):
        mixed.locate(image, concept="c20")


@pytest.mark.slow
def test_the_server_gives_pythons_prediction_and_watches_each_type(mixed, mixed_bundle, samples):
    expected = mixed.predict(samples[1])
    with serving(mixed_bundle) as server:
        answer = server.post("/predict", content=samples[1].read_bytes()).json()
        metrics = server.get("/metrics").text
    assert answer["reason"] == expected.reason
    assert answer["concepts"][-1]["slot"] == expected.concepts[-1].slot
    assert answer["labels"][0]["contributions"] == pytest.approx(
        expected.labels[0].contributions, abs=1e-4
    )
    assert all(f'"{name}"' in metrics for name in ("present", "usual", "slot 2"))


def test_a_table_has_each_types_columns_and_sheets_are_drawn(
    mixed, mixed_bundle, samples, tmp_path
):
    options = ["--model", mixed_bundle, "--out", "r.csv", "--sheets", "sheets", "--workers", 1]
    command("score", samples[0].parent, *options, cwd=tmp_path)
    rows = csv.DictReader((tmp_path / "r.csv").read_text("utf-8-sig").splitlines())
    (row,) = (each for each in rows if each["file"] == samples[2].name)
    prediction = mixed.predict(samples[2])
    first, *_, number, choice = prediction.concepts
    assert row["explanation"] == prediction.reason and int(row["slot.c21"]) == choice.slot
    assert float(row["share.c0"]) == pytest.approx(first.share, abs=1e-4)
    assert float(row["value.c20"]) == pytest.approx(number.value, abs=1e-3)
    assert not {"share.c20", "value.c0", "activation.c21"} & row.keys()
    assert (tmp_path / "sheets" / row["sheet"]).exists()


def test_the_card_and_an_evaluation_name_every_concept(mixed, samples, tmp_path):
    labels = [each.name for each in mixed.info().labels]
    rows = [f"{file},{label}" for file, label in zip(samples, labels, strict=True)]
    (tmp_path / "t.csv").write_text("\n".join(["file,label", *rows]))
    conceptlens.evaluate(mixed, tmp_path / "t.csv").save_report(tmp_path / "report.html")
    for text in (mixed.card(), (tmp_path / "report.html").read_text()):
        assert "size" in text and "stain" in text and "c9" in text
