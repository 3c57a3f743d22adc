"""The manual's commands run, its links lead somewhere, and its reference is current."""

import csv
import os
import re
import runpy
import shlex
import subprocess

import pytest

from conceptlens.errors import NotFound
from described import COLOURS, lesion
from helpers import ROOT, command, serving

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def lines_of(page, program):
    """Return the page's shell lines that call that program."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [line for block in blocks for line in block.splitlines() if line.startswith(program)]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


@pytest.mark.training
def test_the_reference_is_what_the_code_says():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert path.read_text() == text, "Run python docs/generate.py"


def test_the_readmes_requests_give_the_reasons_that_it_quotes(tmp_path):
    with serving("white-cells", "leaves") as client:
        address = f"127.0.0.1:{client.base_url.port}"
        printed = [
            subprocess.run(
                [*shlex.split(line.replace("localhost:3000", address), comments=True), "--fail"],
                cwd=tmp_path,
                env={"PATH": os.environ["PATH"]},  # without a proxy
                capture_output=True,
                check=True,
            ).stdout.decode()
            for line in lines_of("README.md", "curl")
        ]
    quoted = re.findall(r"^> (.*)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert re.findall(r'"reason":"([^"]*)"', "".join(printed)) == quoted != []
    assert (tmp_path / "spots.png").read_bytes().startswith(b"\x89PNG")


def write_the_tutorials_images(folder):
    (folder / "images").mkdir(parents=True)
    rows = ["file,label,patient,Shape,Shade"]
    for number in range(1, 121):
        is_irregular, is_dark = number % 2 == 0, number % 3 == 0
        rim = "dotted" if is_irregular else "smooth"
        image, _ = lesion(list(COLOURS)[is_dark], rim, seed=number)
        image.save(folder / (file := f"images/{number:03}.png"))
        label = "malignant" if is_irregular and not is_dark else "benign"
        words = f"{['oval', 'irregular'][is_irregular]},{['light', 'dark'][is_dark]}"
        rows.append(f"{file},{label},{number},{words if number <= 90 else ','}")
    (folder / "labels.csv").write_text("\n".join(rows))


def options_for_a_backbone():
    """Some package caches hold no MobileNet."""
    from conceptlens_training.backbones.libraries import fetch
    from conceptlens_training.backbones.sources import DEFAULT_BACKBONE

    for name in (DEFAULT_BACKBONE, "timm/resnet18.a1_in1k"):
        try:
            fetch(name)
        except NotFound:
            continue
        return [] if name == DEFAULT_BACKBONE else ["--backbone", name]
    pytest.skip("no pretrained network can be downloaded")


@pytest.mark.training
def test_the_tutorials_commands_end_in_a_corrected_reason_and_a_bento(tmp_path):
    write_the_tutorials_images(tmp_path / "my-images")
    environment, printed = {**os.environ, "BENTOML_HOME": str(tmp_path / "home")}, {}
    for line in lines_of("docs/tutorial.md", "conceptlens"):
        _, name, *arguments = shlex.split(line)
        if name == "serve":
            with serving(*arguments, cwd=tmp_path) as client:
                assert client.get("/models/my-model").json()["concepts"][0]["id"] == "Shape"
            continue
        arguments += options_for_a_backbone() if name == "train" else []
        printed[name] = command(name, *arguments, cwd=tmp_path, env=environment).stdout
    assert "Benign: oval" in printed["predict"] and "Malignant: irregular" in printed["intervene"]
    rows = list(csv.DictReader((tmp_path / "next.csv").read_text("utf-8-sig").splitlines()))
    assert [bool(row["Shape"]) for row in rows] == [False] * 20 + [True] * 90 + [False] * 10
    assert any(tmp_path.glob("home/bentos/*/*/src/exported/my-model/encoder.onnx"))
