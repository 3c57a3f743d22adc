import json
import shutil
import socket

import pytest
from PIL import Image

from conceptlens.errors import Unsupported
from conceptlens.util.extras import need_extra
from helpers import command, disc


@pytest.fixture
def image(tmp_path):
    disc("red", 1).save(tmp_path / "[bold]red.png")
    return tmp_path / "[bold]red.png"


def test_predict_prints_a_line_per_image_and_fails_for_a_bad_one(bundle, model, image):
    done = command("predict", image, "absent.png", "--model", bundle, "--json", succeeds=False)
    good, bad = map(json.loads, done.stdout.splitlines())
    assert good["labels"][0]["logit"] == pytest.approx(
        model.predict(image).labels[0].logit, abs=1e-4
    )
    assert (bad["file"], bad["error"]["code"]) == ("absent.png", "not_found")
    assert "[bold]red.png: red" in command("predict", image, "--model", bundle).stdout


@pytest.mark.parametrize(
    "arguments",
    [
        "traverse IMAGE --out a.gif --steps 3",
        "locate IMAGE --out a.png",
        "intervene IMAGE --out a.png --set ID:1",
        "counterfactual IMAGE --out a.png --label red --absent",
        "sample --out a.png --label red",
    ],
)
def test_picture_commands_write_marked_pictures(bundle, model, image, arguments):
    words = arguments.replace("ID", model.info().concepts[0].id).split()
    command(*(image if w == "IMAGE" else w for w in words), "--model", bundle, cwd=image.parent)
    assert "SYNTHETIC" in str(Image.open(next(image.parent.glob("a.*"))).info)


@pytest.mark.slow
def test_evaluate_and_calibrate(marks_bundle, marks_table, tmp_path):
    options = ("--model", marks_bundle, "--json")
    done = command(
        "evaluate", marks_table, *options, "--by", "sex", "--report", tmp_path / "r.html"
    )
    assert json.loads(done.stdout)["scores"]["labels"][0]["auroc"] > 0.99
    assert "<svg" in (tmp_path / "r.html").read_text()
    done = command("calibrate", marks_table, *options, "--out", tmp_path / "site")
    assert json.loads(done.stdout)["metrics"]["calibration_images"] == 500


def test_a_name_shows_in_models_and_survives_a_new_export(
    trained_bundle, discs_run, trained_model, tmp_path
):
    copy = shutil.copytree(trained_bundle, tmp_path / "copy")
    id = trained_model.info().concepts[0].id
    command("name", id, "[red]hue", "--model", copy, "--model-labelled")
    assert "[red]hue (model-labelled)" in command("models", copy).stdout
    assert "with --overwrite" in command("export", discs_run, "--out", copy, succeeds=False).stderr
    command("export", discs_run, "--out", copy, "--overwrite")
    assert "hue (model-labelled)" in (copy / "README.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("predict IMAGE --model potato", "shipped model"),
        ("traverse IMAGE --model tomato", "--out"),
        ("traverse IMAGE --model tomato --out a.jpg", ".png"),
        ("locate IMAGE --model tomato --out IMAGE", "is the input"),
        ("evaluate nowhere --model tomato", "no file or folder"),
        ("evaluate TABLE --model tomato --file-column scan --label-column x", "no column 'x'"),
        ("export . --out b", "isn't a run"),
        ("serve tomato tomato", "Two models"),
        ("serve --port BUSY", "Can't listen"),
    ],
)
def test_a_mistake_gives_one_clear_line(image, arguments, cause):
    (table := image.with_name("t.csv")).write_text(f"scan,label\n{image.name},red")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        words = {"IMAGE": image, "TABLE": table, "BUSY": busy.getsockname()[1]}
        done = command(
            *(words.get(w, w) for w in arguments.split()), succeeds=False, cwd=image.parent
        )
    assert done.stderr.splitlines()[-1].startswith("error: ") and cause in done.stderr


def test_the_hint_for_an_extra_keeps_the_install_editable_and_pinned():
    with pytest.raises(Unsupported, match=r'pip install -c constraints.txt -e ".\[pacs\]"'):
        need_extra("pacs", "This", "no_such_package")
