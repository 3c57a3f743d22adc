import hashlib
import json
import re
import shutil

import numpy as np
import pytest

import conceptlens
from conceptlens.errors import InvalidData, NotFound
from conceptlens.labels import read_dataset
from conceptlens_training.core.feedback import Feedback
from conceptlens_training.core.feedback_files import FeedbackFiles
from conceptlens_training.parents import open_parent
from conceptlens_training.revise import revise
from helpers import Quiet, command, disc, exported, trained

SHIPPED = conceptlens.load("ecr")
SLOT = {slot.name: slot.slot for concept in SHIPPED.info().concepts for slot in concept.slots}
SPARE = [slot.slot for slot in SHIPPED.info().concepts[1].slots if not slot.share]


def revised(data, out, *rules, version=SHIPPED.version, **flags):
    feedback = Feedback(format=1, model=version, rules=rules)
    files = FeedbackFiles(data, None, data)
    return revise(open_parent("ecr", None), feedback, files, data, out, flags, "cpu", Quiet())


def seen(model, folder, concept):
    """For each true value among the test images, the slots that it gets."""
    dataset = read_dataset(folder / "labels.csv")
    dataset, slots = dataset.select(dataset.rows_of("test")), {}
    for value, each in zip(
        dataset.column(concept), model.predict_batch(dataset.files), strict=True
    ):
        slots.setdefault(value, set()).add(next(c.slot for c in each.concepts if c.name == concept))
    return slots


def test_the_shipped_bundle_learns_a_new_value_and_a_new_concept(ecr, tmp_path):
    examples = sorted((ecr / "half-circle/examples").iterdir())
    images = [hashlib.sha256(each.read_bytes()).hexdigest() for each in examples[:50]]
    images += [each.name for each in examples[50:]]
    rules = [
        {"rule": "new_value", "concept": "c1", "name": "half", "images": images},
        {"rule": "new_concept", "name": "spot", "slots": 3, "pairs": str(ecr / "spot/pairs.csv")},
    ]
    feedback = {"format": 1, "model": SHIPPED.version, "rules": rules}
    (tmp_path / "feedback.json").write_text(json.dumps(feedback), encoding="utf-8-sig")
    done = command(
        *("revise", "ecr", "--feedback", tmp_path / "feedback.json", "--data", ecr / "plain"),
        *("--images", examples[0].parent, "--out", tmp_path / "run"),
    )
    assert "Before" in done.stdout and "c3 spot: validation pairs right" in done.stdout
    assert re.search(r"slots used +4 +5\s", done.stdout)
    assert re.search(r"AUROC on validation images +\d\.\d{3} +\d\.\d{3}\s", done.stdout)
    model = conceptlens.load(exported(tmp_path / "run", tmp_path / "new"))

    shapes = seen(model, ecr / "half-circle", "shape")
    assert shapes.pop("half-circle") == {SPARE[0]}
    assert shapes == {name: {SLOT[name]} for name in shapes}
    spots = seen(model, ecr / "spot", "spot")
    assert len(spots["yes"]) == len(spots["no"]) == 1 and spots["yes"] != spots["no"]
    assert model.predict(examples[0]).concepts[1].slot_name == "half"
    info = model.info()
    assert (info.concept_space, info.parent.version) == (
        SHIPPED.info().concept_space,
        SHIPPED.version,
    )
    assert (
        info.concepts[1].slots[SLOT["square"]].name == "square"
        and info.metrics.scores.accuracy > 0.98
    )
    assert examples[60].name not in (tmp_path / "new/manifest.json").read_text()


def test_slots_are_merged_forbidden_and_filled_even_against_the_pairs(ecr, tmp_path):
    dataset = read_dataset(ecr / "plain/labels.csv")
    shapes = np.array(dataset.column("shape"))[dataset.rows_of("train")]
    triangles = [str(dataset.files[row]) for row in np.flatnonzero(shapes == "triangle")]
    revised(
        ecr / "plain",
        tmp_path / "run",
        {"rule": "merge", "concept": "c0", "slots": [SLOT["red"], SLOT["yellow"]]},
        {"rule": "forbid", "concept": "c1", "slot": SLOT["triangle"]},
        {"rule": "assign", "concept": "c1", "slot": SPARE[1], "images": triangles},
        steps=120,
    )
    model = conceptlens.load(exported(tmp_path / "run", tmp_path / "new"))
    colours = {name: {SLOT[name]} for name in ("red", "green", "blue")} | {"yellow": {SLOT["red"]}}
    assert seen(model, ecr / "plain", "colour") == colours
    assert seen(model, ecr / "plain", "shape")["triangle"] == {SPARE[1]}
    assert model.predict(triangles[0]).concepts[1].similarities[SLOT["triangle"]] == 0


def on_shape(rule, **fields):
    return {"rule": rule, "concept": "c1", **fields}


ONE = ["images/00000.png"]


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ([{"rule": "forbid", "concept": "c7", "slot": 0}], "no concept 'c7'"),
        ([on_shape("forbid", slot=6)], "slots 0 to 5, not 6"),
        ([on_shape("retire")], "doesn't take this rule"),
        ([on_shape("forbid", slot=1), on_shape("assign", slot=1, images=ONE)], "Rule 2.*forbidden"),
        ([on_shape("merge", slots=[0, 1]), on_shape("merge", slots=[1, 0])], "merged away"),
        (
            [on_shape("merge", slots=[0, 1]), on_shape("merge", slots=[2, 1])],
            "two different merges",
        ),
        ([on_shape("forbid", slot=slot) for slot in range(6)], "no slot left"),
        ([on_shape("new_value", slot=SLOT["square"], images=ONE)], "isn't spare"),
        ([on_shape("new_value", images=ONE)] * 3, "no spare slot"),
        ([on_shape("assign", slot=slot, images=ONE) for slot in (0, 1)], "both slot 0 and slot 1"),
        ([on_shape("assign", slot=0, images=["absent.png"])], "absent.png"),
        ([on_shape("assign", slot=0, images=["0" * 64])], "SHA-256"),
        ([on_shape("assign", slot=0, images=["pairs.csv"])], "not a PNG"),
        ([{"rule": "new_concept", "name": "Shape", "pairs": "pairs.csv"}], "already is a concept"),
        (
            [{"rule": "new_concept", "name": "spot", "pairs": "pairs.csv"}],
            "pairs that share 'spot'",
        ),
    ],
)
def test_impossible_feedback_is_refused_before_anything_is_written(ecr, tmp_path, rules, cause):
    with pytest.raises(InvalidData, match=cause):
        revised(ecr / "plain", tmp_path / "run", *rules)
    assert not (tmp_path / "run").exists()


def test_feedback_for_another_version_is_refused(ecr, frozen, tmp_path):
    with pytest.raises(InvalidData, match="about version 00000000"):
        revised(ecr / "plain", tmp_path / "run", on_shape("forbid", slot=0), version="00000000")
    with pytest.raises(NotFound, match="wasn't exported"):
        open_parent(str(frozen / "runs/finished"), "00000000")


def test_a_clap_concept_is_retired_from_a_run_and_the_rest_stay(
    trained_model, discs, discs_run, tmp_path
):
    model = trained_model
    gone, kept, *_ = (concept.id for concept in model.info().concepts)
    command(
        "name", kept, "hue", "--model", model._model.folder, "--annotations", tmp_path / "names"
    )
    feedback = {"format": 1, "model": model.version, "rules": [{"rule": "retire", "concept": gone}]}
    (tmp_path / "f.json").write_text(json.dumps(feedback))
    stamps = {file: file.stat().st_mtime_ns for file in discs_run.rglob("*")}
    done = command(
        *("revise", discs_run, "--feedback", tmp_path / "f.json", "--data", discs, "--json"),
        *("--out", tmp_path / "run", "--annotations", tmp_path / "names"),
    )
    assert stamps == {file: file.stat().st_mtime_ns for file in discs_run.rglob("*")}
    assert json.loads(done.stdout)["Top-1 accuracy on validation images"]["after"] > 0.95

    new, image = conceptlens.load(exported(tmp_path / "run", tmp_path / "new")), disc("red", 1)
    before, after = ({c.id: c.activation for c in m.predict(image).concepts} for m in (model, new))
    del before[gone]
    assert after == pytest.approx(before, abs=1e-3)
    assert new.info().concepts[0].name == "hue" and f"retire {gone}" in new.card()
    old_picture, new_picture = (
        np.asarray(each.intervene(image, {kept: 0}, caption=False).picture(), int)
        for each in (model, new)
    )
    assert np.abs(old_picture - new_picture).mean() < 3


def test_the_refitted_head_doesnt_count_as_the_feedbacks_effect(model, discs, tmp_path):
    swapped = {"red": "green", "green": "blue", "blue": "red"}  # the old head gets none right
    rows = [f"{discs}/{c}/{n}.png,{label}" for c, label in swapped.items() for n in range(20)]
    (tmp_path / "t.csv").write_text("\n".join(["file,label", *rows]))
    rule = {"rule": "retire", "concept": model.info().concepts[0].id}
    feedback = Feedback(format=1, model=model.version, rules=[rule])
    parent, data = open_parent(str(model._model.folder), None), tmp_path / "t.csv"
    files = FeedbackFiles(tmp_path, None, tmp_path)
    name, before, _ = revise(parent, feedback, files, data, tmp_path / "run", {}, "cpu", Quiet())[
        -1
    ]
    assert name.startswith("Top-1") and before > 0.8


def test_training_goes_on_from_a_bundle_without_its_run(bundle, model, discs, tmp_path):
    for colour in ("red", "blue"):  # this site has no green
        shutil.copytree(discs / colour, tmp_path / "site" / colour)
    trained("clap", tmp_path / "site", tmp_path / "run", start=str(bundle), steps=3)
    new = conceptlens.load(exported(tmp_path / "run", tmp_path / "new"))
    assert new.predict(disc("green", 1)).predicted == ["green"]
    assert new.info().parent.version == model.version
    assert new.info().concept_space != model.info().concept_space
    with pytest.raises(InvalidData, match="clap.width can't be changed"):
        trained("clap", discs, tmp_path / "other", start=str(bundle), clap={"width": 12})


def test_other_labels_get_a_new_head_in_training_and_are_refused_in_measuring(
    bundle, marks_table, tmp_path
):
    cause = "the model lacks: bright, dark, rare. The model's: blue"
    with pytest.raises(InvalidData, match=cause):
        conceptlens.evaluate(bundle, marks_table)
    settings = {"steps": 100, "editor": {"steps_ratio": 0}}
    notes = trained("clap", marks_table, tmp_path / "run", start=str(bundle), **settings)
    assert cause in notes[0] and "a new head" in notes[0]
    info = conceptlens.load(exported(tmp_path / "run", tmp_path / "new")).info()
    assert (info.task, info.parent.name) == ("multilabel", "discs")
    assert {label.name: label.auroc for label in info.metrics.scores.labels}["dark"] > 0.9
