"""What a derived model inherits: splits, operating points, precision, boxes and names."""

import csv
import json
import shutil

import pytest

import conceptlens
from conceptlens.bundle.store import Bundle
from conceptlens.errors import InvalidData
from conceptlens_training.backbones.backbone import Backbone
from conceptlens_training.backbones.libraries import fetch
from conceptlens_training.methods import open_run
from helpers import command, exported, trained
from signs import leaf

BLUE = (30, 60, 230)


def splits_in(run):
    """By each file's class and name."""
    rows = csv.DictReader((run / "split.csv").read_text("utf-8-sig").splitlines())
    return {"/".join(row["file"].split("/")[-2:]): row["split"] for row in rows}


def revise(bundle, data, folder, rule, *options, succeeds=True):
    folder.mkdir(exist_ok=True)
    feedback = {"format": 1, "model": conceptlens.load(bundle).version, "rules": [rule]}
    (folder / "feedback.json").write_text(json.dumps(feedback))
    given = ["--feedback", folder / "feedback.json", "--data", data, "--out", folder / "run"]
    return command("revise", bundle, *given, "--steps", 20, *options, succeeds=succeeds)


def new_part(name, folder):
    image, where = leaf(["blight", BLUE], 1)
    image.save(folder / "blue.png")
    box = {"image": str(folder / "blue.png"), "box": where[BLUE]}
    return {"rule": "new_part", "name": name, "boxes": [box]}


@pytest.fixture(scope="module")
def family(signs, signs_run, tmp_path_factory):
    """`parent` is in eight bits, with operating points. `child` revises it on changed data."""
    folder = tmp_path_factory.mktemp("family")
    command("export", signs_run, "--out", folder / "quick", "--int8")
    options = ["--model", folder / "quick", "--out", folder / "parent", "--split", "all"]
    command("calibrate", signs / "data", *options, "--label", "rust=threshold:0.9")
    data = shutil.copytree(signs / "data", folder / "data")
    for file in [*data.glob("blight/?.png"), *data.glob("rust/3?.png")]:
        file.rename(file.with_stem(f"renamed-{file.stem}"))
    (data / "mildew/0.png").unlink()
    for seed in range(8000, 8010):
        leaf(["mildew"], seed)[0].save(data / f"mildew/new-{seed}.png")
    revise(folder / "parent", data, folder, new_part("blue spray", folder))
    exported(folder / "run", folder / "child")
    return folder


def test_an_image_keeps_its_split_though_files_come_go_and_are_renamed(family, signs_run):
    before = splits_in(signs_run)
    after = {name.replace("renamed-", ""): own for name, own in splits_in(family / "run").items()}
    assert len(common := before.keys() & after.keys()) == 119
    assert {name: after[name] for name in common} == {name: before[name] for name in common}
    assert b".png" not in (family / "child/splits.npz").read_bytes()


def test_evaluation_leaves_out_what_trained_an_ancestor(family, signs, signs_run, tmp_path):
    splits = splits_in(signs_run)
    tested = conceptlens.evaluate(family / "child", signs / "data")
    assert tested.scores.images == list(splits.values()).count("test")
    everything = conceptlens.evaluate(family / "child", signs / "data", split="all")
    assert everything.scores.images == 120 and "flatters" in " ".join(everything.notes)

    rows = [f"{signs}/data/{name},{name.split('/')[0]},test" for name in splits]
    (table := tmp_path / "t.csv").write_text("\n".join(["file,label,split", *rows]))
    claimed = conceptlens.evaluate(family / "child", table)
    assert claimed.scores.images == tested.scores.images
    only_trained = [row for row, own in zip(rows, splits.values(), strict=True) if own == "train"]
    table.write_text("\n".join(["file,label,split", *only_trained]))
    with pytest.raises(InvalidData, match="All these images trained the model"):
        conceptlens.calibrate(family / "child", table, tmp_path / "m")


def test_a_revision_keeps_the_operating_points_and_the_precision(family):
    child = Bundle.read(family / "child")
    assert child.manifest.labels[2].sure_from == pytest.approx(0.9)
    assert b"QuantizeLinear" in child.files["encoder.onnx"]
    lineage = child.manifest.lineage
    assert (lineage.mode, lineage.parent.name, lineage.precision) == ("revise", "parent", "int8")


def test_a_revision_is_calibrated_on_no_codebook_that_lacks_its_feedback(family):
    parent, child = (Bundle.read(family / name).manifest for name in ("quick", "child"))
    assert parent.metrics.out_of_fold_images > 0 == child.metrics.out_of_fold_images
    assert not any(label.unreliable for label in child.labels)


def test_pictures_leave_an_encoder_in_eight_bits_with_its_calibration(family, signs, tmp_path):
    settings = {"steps": 0, "pictures": {"painter_steps": 2, "sketcher_steps": 0}}
    trained("parts", signs / "data", tmp_path / "run", start=str(family / "parent"), **settings)
    old, new = map(Bundle.read, (family / "parent", exported(tmp_path / "run", tmp_path / "new")))
    assert all(new.files[name] == old.files[name] for name in ("encoder.onnx", "head.onnx"))


def test_two_revisions_of_one_model_dont_take_each_others_names(family, tmp_path):
    revise(family / "parent", family / "data", tmp_path, new_part("ink", tmp_path))
    folder = shutil.copytree(family / "child", tmp_path / "served")
    first = conceptlens.load(folder).info().concepts[-1]
    command("export", tmp_path / "run", "--out", folder, "--overwrite", "--no-int8")
    second = conceptlens.load(folder).info().concepts[-1]
    assert (first.id, first.name, second.name) == (second.id, "blue spray", "ink")
    assert b"QuantizeLinear" not in (folder / "encoder.onnx").read_bytes()


def test_a_model_that_learned_from_boxes_is_revised_with_them_or_knowingly_without(signs, tmp_path):
    rows = [f"{signs}/data/rust/{number}.png,rust,48,0,48,96" for number in range(40)]
    (boxes := tmp_path / "boxes.csv").write_text("\n".join(["file,label,x,y,width,height", *rows]))
    options = ["--backbone", signs / "backbone", "--config", signs / "config.toml", "--steps", 30]
    command("train", "parts", signs / "data", *options, "--boxes", boxes, "--out", tmp_path / "run")
    arguments = (exported(tmp_path / "run", tmp_path / "boxed"), signs / "data")
    rule = new_part("ink", tmp_path)
    assert "--no-boxes" in revise(*arguments, tmp_path / "a", rule, succeeds=False).stderr
    revise(*arguments, tmp_path / "a", rule, "--boxes", boxes)
    revise(*arguments, tmp_path / "b", rule, "--no-boxes")
    with_boxes, without = (open_run(tmp_path / name / "run") for name in "ab")
    assert (
        len(with_boxes.open_cache().arrays["label_boxes"]) and with_boxes.record.lineage.used_boxes
    )
    assert (
        "label_boxes" not in without.open_cache().arrays and not without.record.lineage.used_boxes
    )


def test_concepts_that_are_trained_again_keep_no_name_and_no_painter(signs, tmp_path):
    settings = {"steps": 10, "backbone": {"name": str(signs / "backbone")}}
    arguments = ("parts", signs / "data", tmp_path / "run", signs / "config.toml")
    trained(*arguments, **settings, pictures={"painter_steps": 2, "sketcher_steps": 0})
    old = open_run(tmp_path / "run").record.concept_space
    (marker := tmp_path / "run/painter/old").touch()
    shutil.rmtree(tmp_path / "run/model")
    trained(*arguments, **settings, pictures={"painter_steps": 2, "sketcher_steps": 0})
    assert open_run(tmp_path / "run").record.concept_space != old and not marker.exists()


def test_features_arent_shared_between_backbones_that_normalise_differently(signs, tmp_path):
    other = shutil.copytree(signs / "backbone", tmp_path / "backbone")

    def fingerprint(folder):
        return Backbone(*fetch(str(folder)), [1, 2], 96).fingerprint()

    assert fingerprint(other) == fingerprint(signs / "backbone")
    normalisation = {"image_mean": [0.4] * 3, "image_std": [0.25] * 3}
    (other / "preprocessor_config.json").write_text(json.dumps(normalisation))
    assert fingerprint(other) != fingerprint(signs / "backbone")


def test_a_run_isnt_resumed_on_files_with_the_same_names_and_sizes_but_other_pixels(
    signs, tmp_path
):
    data = tmp_path / "data"
    for sign in ("rust", "blight"):
        (data / sign).mkdir(parents=True)
        for seed in range(20):
            leaf([sign], seed)[0].save(data / sign / f"{seed}.bmp")
    settings = {"steps": 2, "backbone": {"name": str(signs / "backbone")}}
    trained("parts", data, tmp_path / "run", signs / "config.toml", **settings)
    leaf(["rust"], 99)[0].save(data / "rust/0.bmp")
    with pytest.raises(InvalidData, match="differs in: data"):
        trained("parts", data, tmp_path / "run", signs / "config.toml", **settings)
