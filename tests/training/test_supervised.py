"""Supervised concepts, from a label table to every interface."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import conceptlens
from conceptlens.errors import ConceptLensError, InvalidData, InvalidRequest
from conceptlens.labels import read_dataset
from conceptlens_training.methods import open_run
from conceptlens_training.methods.parts.supervised.training import Results, folds_of
from described import COLOURS, COLUMNS, lesion
from helpers import command, encoded, exported, serving, total, trained

WAXY = "pale, yellowish: waxy"
RED, GOOD = lesion("red", seed=999)[0], lesion("brown", seed=999)[0]


@pytest.fixture(scope="module")
def data(lesions):
    return lesions / "data"


@pytest.fixture(scope="module")
def train(data, signs):
    def parts(run, table=data / "labels.csv", supervised=(), backbone=(), **settings):
        settings["backbone"] = {"name": str(signs / "backbone"), **dict(backbone)}
        settings["supervised"] = {"columns": COLUMNS, **dict(supervised)}
        return trained("parts", table, run, data / "config.toml", **settings)

    return parts


@pytest.fixture(scope="module")
def bundle(lesions):
    return lesions / "lesions"


@pytest.fixture(scope="module")
def model(bundle):
    return conceptlens.load(bundle)


def by_id(prediction):
    return {each.id: each for each in prediction.concepts}


def rewritten(data, path, change):
    with (data / "labels.csv").open() as file:
        rows = [change(row | {"file": data / row["file"]}) for row in csv.DictReader(file)]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def test_training_first_says_what_it_made_of_each_column_and_of_a_tiny_class(bundle):
    notes = (bundle.parent / "notes.txt").read_text()
    assert notes.index("Concept Rim.dotted, in") < notes.index("Reading the images")
    assert "4 images are too few to make a class of 'normal'" in notes


def test_a_prediction_is_in_the_experts_words_and_adds_up(model):
    prediction = model.predict(RED)
    colour = by_id(prediction)["Colour"]
    assert (colour.value, colour.reliable, set(colour.probabilities)) == ("red", True, set(COLOURS))
    assert colour.activation == max(colour.probabilities.values())
    assert prediction.predicted == ["bad"] and prediction.reason.startswith("Bad: red colour")
    assert abs(by_id(prediction)["Radius__px_"].value - 16) < 4
    assert sorted(prediction.check_first) == sorted(by_id(prediction))
    for label in prediction.labels:
        assert label.logit == pytest.approx(
            label.baseline + sum(label.contributions.values()), abs=1e-4
        )


def test_a_column_of_noise_is_unreliable_and_counts_only_once_it_is_set(model):
    prediction = model.predict(RED)
    assert by_id(prediction)["Noise"].reliable is False and "noise" not in prediction.reason
    assert all(label.contributions["Noise"] == 0 for label in prediction.labels)
    assert model.intervene(RED, {"Noise": "b"}).labels[0].contributions["Noise"] != 0


def test_no_reading_depends_on_the_labels(train, data, bundle, tmp_path):
    """Labels decide the splits and the folds, so they are only swapped, under their own splits."""
    with (bundle.parent / "run/split.csv").open(encoding="utf-8-sig") as file:
        splits = {row["file"]: row["split"] for row in csv.DictReader(file)}
    random = np.random.default_rng(0)

    def shuffled(row):
        return row | {"split": splits[str(row["file"])], "label": random.choice(["bad", "good"])}

    train(tmp_path / "run", rewritten(data, tmp_path / "labels.csv", shuffled))
    own, other = (Results.load(open_run(each / "run")) for each in (bundle.parent, tmp_path))
    assert own.weights["reading.kinds.prototypes"].equal(other.weights["reading.kinds.prototypes"])
    test = open_run(tmp_path / "run").open_cache().rows("test")
    assert np.abs(own.codes - other.codes)[test, :3].mean() < 0.02


def test_a_correction_changes_the_label_and_the_reason(model):
    corrected = model.intervene(GOOD, {"hole": "YES"})
    assert model.predict(GOOD).predicted == ["good"] and corrected.predicted == ["bad"]
    assert [(e.id, e.before, e.after) for e in corrected.changes] == [("Hole", "no", "yes")]
    assert corrected.reason.startswith("Bad: hole") and corrected.check_first[-1] == "Hole"
    assert by_id(model.intervene(GOOD, {"Radius__px_": 20}))["Radius__px_"].value == 20


def test_words_that_exclude_each_other_never_both_hold_after_a_correction(model):
    values = by_id(model.intervene(GOOD, {"Rim.dotted": "yes"}))
    assert (values["Rim.dotted"].value, values["Rim.smooth"].value) == ("yes", "no")
    with pytest.raises(InvalidRequest, match="exclude each other"):
        model.intervene(GOOD, {"Rim.dotted": "yes", "Rim.smooth": "yes"})


def test_a_counterfactual_changes_the_fewest_values(model):
    found = model.counterfactual(GOOD, "bad")
    assert found.predicted == ["bad"]
    assert [(e.id, e.after) for e in found.changes] in ([("Hole", "yes")], [("Colour", "red")])


def test_propagation_moves_only_others_and_says_which(model, bundle):
    runtime = conceptlens.load(bundle)._model
    concepts, coupling = runtime.concepts, np.zeros((runtime.concepts.width,) * 2)
    hole, colour = (concepts.columns[concepts.index(id)].start for id in ("Hole", "Colour"))
    coupling[hole, colour + concepts.get("Colour").values.index("red")] = 18
    runtime.manifest = runtime.manifest.model_copy(update={"coupling": coupling.tolist()})
    moved = conceptlens.Model(runtime).intervene(GOOD, {"Hole": "yes"}, propagate=True)
    assert [each.id for each in moved.changes] == ["Hole"]
    assert [(each.id, each.after) for each in moved.propagated] == [("Colour", "red")]
    assert model.intervene(GOOD, {"Hole": "yes"}).propagated is None


def test_maps_sum_to_their_numbers(model):
    for found in (model.locate(RED), model.locate(RED, concept="Colour")):
        assert found.value == pytest.approx(found.offset + np.sum(found.cells), abs=1e-3)
        assert found.png()


def test_evaluate_says_whether_the_reasons_are_true(model, data, tmp_path):
    evaluation = conceptlens.evaluate(model, data / "labels.csv")
    figures = {each.id: each for each in evaluation.concept_agreement}
    colour = figures["Colour"]
    assert colour.macro_f1 > 0.9 > colour.macro_f1_from_label and colour.auroc_within_label > 0.9
    assert figures["Noise"].auroc == 0.5
    with (data / "labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["Radius (px)"].isdigit()]
    read = [e.concepts[-2].value for e in model.predict_batch(data / row["file"] for row in rows)]
    error = np.abs(np.subtract(read, [int(row["Radius (px)"]) for row in rows])).mean()
    on_all = conceptlens.evaluate(model, data / "labels.csv", split="all").concept_agreement
    assert on_all[-2].mean_absolute_error == pytest.approx(error, abs=1e-3)
    assert evaluation.corrections.check_first[-1] == 1
    evaluation.save_report(tmp_path / "report.html")
    for text in ((tmp_path / "report.html").read_text(), model.card()):
        assert "Are the reasons true?" in text and "AUROC within a label" in text
    assert "a black box" in model.card() and "too few images to be learned: normal" in model.card()


def test_examples_show_each_value(model, data):
    found = model.examples(data / "labels.csv", "Colour").concepts
    assert {each.shows for each in found} == set(COLOURS)
    assert all(patch.value == each.shows for each in found for patch in each.patches)


def test_http_sets_any_word_and_counts_values_for_drift(bundle):
    with serving(bundle) as server:
        query = {"set": f"Colour:{WAXY},Hole:no", "propagate": True}
        answer = server.post("/intervene", params=query, content=encoded(RED)).json()
        assert answer["predicted"] == ["good"] and answer["changes"][0]["after"] == WAXY
        refusal = server.post("/intervene?set=Colour:mauve", content=encoded(RED))
        assert refusal.status_code == 404 and WAXY in refusal.text
        server.post("/predict", content=encoded(RED))
        assert total(server, "concept_images_total", concept="Colour", bin="red") == 1
        assert server.get("/models/lesions/concepts/Rim.dotted/examples").is_success


def test_scoring_has_a_column_for_each_value_and_verdicts_become_concept_columns(model, tmp_path):
    (tmp_path / "images").mkdir()
    GOOD.save(tmp_path / "images/a.png")
    places = {"cases": tmp_path / "store", "sheets": tmp_path / "sheets"}
    conceptlens.score(model, tmp_path / "images", tmp_path / "r.csv", workers=1, **places)
    with (tmp_path / "r.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert (row["value.Colour"], row["value.Hole"], row["value.Noise"]) == ("brown", "no", "")
    with serving(model._model.folder, "--cases", tmp_path / "store") as server:
        verdict = {"labels": {"bad": True}, "concepts": {"Colour": "mauve"}}
        assert server.put("/cases/1/verdict", json=verdict).status_code == 422
        verdict["concepts"] = {"Colour": WAXY, "Rim.dotted": "yes", "Radius__px_": 17}
        saved = server.put("/cases/1/verdict", json=verdict).json()["verdicts"][0]
    assert saved["concepts"] == verdict["concepts"]
    command("cases", "export", tmp_path / "store", "--out", tmp_path / "verdicts.csv")
    agreement = conceptlens.evaluate(model, tmp_path / "verdicts.csv").concept_agreement
    assert {e.id: e.accuracy for e in agreement} == {
        "Colour": 0,
        "Rim.dotted": 0,
        "Radius__px_": None,
    }


def test_inspect_says_what_training_would_make_of_a_column(data):
    said = command("inspect", data / "labels.csv", "--concept-column", "Colour").stdout
    line = next(each for each in said.splitlines() if each.startswith("Concept Colour"))
    assert all(colour in line for colour in COLOURS)


def test_describe_lists_undescribed_images_with_guesses_apart(bundle, data, tmp_path):
    out = tmp_path / "next.csv"
    command("describe", data / "labels.csv", "--model", bundle, "--out", out, "--count", 12)
    with out.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))[:12]
    numbers = [int((tmp_path / row["file"]).stem) for row in rows]
    assert len(set(numbers)) == 12 and all(each % 5 == 0 or each < 4 for each in numbers)
    assert not any(row[name] for row in rows for name in COLUMNS)
    guesses = [row["Colour (model's guess)"] for row in rows]
    assert set(guesses) <= {"", *COLOURS} and guesses.count("") == 1

    def content(table):
        dataset = read_dataset(table)
        cells = zip(dataset.targets.tolist(), *map(dataset.column, COLUMNS), strict=True)
        masks = ([mask.resolve() for mask in each] for each in dataset.masks)
        return {f.resolve(): rest for f, *rest in zip(dataset.files, cells, masks, strict=True)}

    assert content(out) == content(data / "labels.csv")


def test_with_masks_and_folds_it_finds_the_object_or_says_that_there_is_none(train, tmp_path):
    train(tmp_path / "run", supervised={"folds": 2}, columns={"mask": "outline"})
    run = open_run(tmp_path / "run")
    cache = run.open_cache()
    left_out = np.concatenate([rows for _, rows in folds_of(run, cache)])
    assert sorted(left_out) == cache.rows("train").tolist() == list(range(200))
    model = conceptlens.load(exported(tmp_path / "run", tmp_path / "bundle"))
    metrics = model.info().metrics
    assert (metrics.split, metrics.scores.images) == ("out-of-fold", 196)
    assert metrics.scores.mean_auroc > 0.9

    image, mask = lesion("red", seed=999)
    cells = np.array(model.locate(image, concept="Colour").cells)
    inside = np.asarray(mask.resize(cells.shape, Image.Resampling.BOX)) > 0
    assert cells[inside].sum() > 0.8 * cells.sum()
    empty = model.predict(lesion(None, seed=999)[0])
    assert not (empty.predicted or empty.assessment.assessed) and "finds no" in empty.reason
    assert by_id(empty)["Colour"].value is None
    assert not any(amount for label in empty.labels for amount in label.contributions.values())
    assert json.loads(empty.model_dump_json())["warnings"][-1]["code"] == "nothing_found"


def test_a_mask_of_another_size_is_refused_before_training(train, data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    Image.new("L", (50, 40), 255).save(copy / "9-outline.png")
    with pytest.raises(InvalidData, match="9-outline.png is 50 x 40 px"):
        train(tmp_path / "run", copy / "labels.csv", columns={"mask": "outline"})
    assert not (tmp_path / "run").exists()


def test_discovered_concepts_take_up_what_the_vocabulary_misses(train, tmp_path):
    """It misses the colour, which even a backbone with random weights sees from every seed."""
    train(tmp_path / "run", supervised={"columns": ["Hole"], "discover": 2}, steps=400)
    model = conceptlens.load(exported(tmp_path / "run", tmp_path / "bundle"))
    assert [each.type for each in model.info().concepts][:2] == ["categorical", "parts"]
    assert len(model.info().concepts) <= 3 and 0 < model.info().metrics.discovered_share < 1
    assert [model.predict(each).predicted for each in (RED, GOOD)] == [["bad"], ["good"]]
    assert "Discovered concepts carry" in model.card()


def test_a_model_whose_baselines_alone_decide_is_exported_without_a_share(train, tmp_path):
    train(tmp_path / "run", supervised={"columns": ["Noise"], "discover": 2}, steps=400)
    run = open_run(tmp_path / "run")
    results = Results.load(run)
    replace(results, head=replace(results.head, weights=0 * results.head.weights)).save(run)
    model = conceptlens.load(exported(tmp_path / "run", tmp_path / "bundle"))
    assert model.info().concepts[-1].type == "parts"
    assert model.info().metrics.discovered_share is None


def test_tuning_teaches_the_backbone_the_descriptions(train, tmp_path):
    train(tmp_path / "run", supervised={"columns": ["Colour"]}, backbone={"tuning_steps": 200})
    lines = (tmp_path / "run/log.jsonl").read_text().splitlines()
    losses = [e["validation"]["loss"] for e in map(json.loads, lines) if e["stage"] == "backbone"]
    assert losses[-1] < 0.9 * losses[0]
    model = conceptlens.load(exported(tmp_path / "run", tmp_path / "bundle"))
    assert by_id(model.predict(RED))["Colour"].value == "red"


def test_folds_need_a_concept_column(train, tmp_path):
    with pytest.raises(ConceptLensError, match="need a --concept-column"):
        train(tmp_path / "run", supervised={"columns": [], "folds": 5})
