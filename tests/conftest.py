import os
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings

import conceptlens
from conceptlens.datasets.ecr import write_ecr
from helpers import COLOURS, command, disc, exported, marks, serving, trained

os.environ.setdefault("OMP_NUM_THREADS", "1")  # test files run side by side, one on each core

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

DISCS_CONFIG = """
steps = 150
batch_size = 32
[augment]
flips = "all"
shortcuts = ["background"]
[clap]
width = 8
concepts = 6
styles = 4
label_weight = 2000
[editor]
width = 8
batch_size = 16
steps_ratio = 0.8
learning_rate = 0.005
[intended_use]
modality = ["XC"]
ages = [18, 90]
"""


@pytest.fixture(scope="session")
def discs(tmp_path_factory):
    """Class folders of coloured discs."""
    folder = tmp_path_factory.mktemp("discs")
    for number, colour in enumerate(COLOURS):
        (folder / colour).mkdir()
        for index in range(200):
            disc(colour, 1000 * number + index).save(folder / colour / f"{index}.png")
    return folder


@pytest.fixture(scope="session")
def discs_run(discs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("discs-run")
    (folder / "config.toml").write_text(DISCS_CONFIG)
    command("train", "clap", discs, "--config", folder / "config.toml", "--out", folder / "run")
    return folder / "run"


@pytest.fixture(scope="session")
def bundle(discs_run):
    """Trained and exported by the real commands. Tests that change it work on a copy."""
    command("export", discs_run, "--out", discs_run.with_name("discs"))
    return discs_run.with_name("discs")


@pytest.fixture(scope="session")
def model(bundle):
    return conceptlens.load(bundle)


@pytest.fixture(scope="session")
def marks_table(tmp_path_factory):
    """Grey and multi-label, with patients, a rare label and some unknown cells."""
    folder = tmp_path_factory.mktemp("marks")
    lines = ["file,bright,dark,rare,patient,sex"]
    for index in range(500):
        bright, dark = index % 2, index // 2 % 2
        marks(bright, dark, index).save(folder / f"{index}.png")
        known = "" if bright and index % 3 == 0 else bright
        rare = int(index % 23 == 0)
        lines.append(f"{index}.png,{known},{dark},{rare},p{index // 5},{'FM'[index // 5 % 2]}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "labels.csv"


@pytest.fixture(scope="session")
def marks_bundle(marks_table, tmp_path_factory):
    """Without an editor."""
    folder = tmp_path_factory.mktemp("marks-run")
    trained(
        "clap",
        marks_table,
        folder / "run",
        steps=150,
        batch_size=32,
        split={"val": 0.25},
        clap={"width": 8, "concepts": 4, "styles": 4, "label_weight": 2000, "sparsity": 10},
        editor={"steps_ratio": 0},
    )
    return exported(folder / "run", folder / "marks")


@pytest.fixture(scope="session")
def marks_model(marks_bundle):
    return conceptlens.load(marks_bundle)


@pytest.fixture(scope="session")
def ecr(tmp_path_factory):
    """Small ECR sets, in the folders plain, half-circle and spot."""
    folder = tmp_path_factory.mktemp("ecr")
    for seed, variant in enumerate(("plain", "half-circle", "spot")):
        write_ecr(folder / variant, variant, seed, 600, 200, lambda done, total: None)
    return folder


@pytest.fixture(scope="session")
def server(bundle, marks_bundle, tmp_path_factory):
    names = tmp_path_factory.mktemp("names")
    with serving(bundle, marks_bundle, "ecr", "--workers", 2, "--annotations", names) as client:
        yield client


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """A folder with tomato, pneumonia, chestxray14 and full_size in it."""
    source = os.environ.get("CONCEPTLENS_TEST_DATA")
    if not source:
        pytest.skip("CONCEPTLENS_TEST_DATA doesn't name a folder of real images")
    folder = tmp_path_factory.mktemp("real")
    for archive in Path(source).glob("*.tar.gz"):
        with tarfile.open(archive) as content:
            content.extractall(folder, filter="data")
    (folder / "full_size").symlink_to(Path(source).resolve() / "full_size")
    return folder
