import os
import tarfile
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

import conceptlens
from conceptlens.datasets.ecr import write_ecr
from helpers import COLOURS, command, disc, exported, marks, trained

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


def pytest_collection_modifyitems(items):
    """While one process trains the discs' model, the others take files that don't wait for it.

    Files that train are long, so they go before the rest.
    """
    waiting = {item.path for item in items if "discs_run" in item.fixturenames}
    first = max(waiting, default=None)
    items.sort(key=lambda x: (x.path != first, x.path in waiting, x.path.parent.name != "training"))


@pytest.fixture(scope="session")
def made_once(tmp_path_factory, worker_id):
    """Gives a folder that one of the test processes fills, for all of them."""
    base = tmp_path_factory.getbasetemp()
    root = base if worker_id == "master" else base.parent

    def make(name, fill):
        with FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                (root / name).mkdir()
                fill(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return make


@pytest.fixture(scope="session")
def discs(made_once):
    """Class folders of coloured discs."""

    def fill(folder):
        for number, colour in enumerate(COLOURS):
            (folder / colour).mkdir()
            for index in range(200):
                disc(colour, 1000 * number + index).save(folder / colour / f"{index}.png")

    return made_once("discs", fill)


@pytest.fixture(scope="session")
def discs_run(discs, made_once):
    def fill(folder):
        (config := folder / "config.toml").write_text(DISCS_CONFIG)
        command("train", "clap", discs, "--config", config, "--out", folder / "run")
        command("export", folder / "run", "--out", folder / "discs")

    return made_once("discs-run", fill) / "run"


@pytest.fixture(scope="session")
def bundle(discs_run):
    """Trained and exported by the real commands. Tests that change it work on a copy."""
    return discs_run.with_name("discs")


@pytest.fixture(scope="session")
def model(bundle):
    return conceptlens.load(bundle)


@pytest.fixture(scope="session")
def marks_table(made_once):
    """Grey and multi-label, with patients, a rare label and some unknown cells."""

    def fill(folder):
        lines = ["file,bright,dark,rare,patient,sex"]
        for index in range(500):
            bright, dark, patient = index % 2, index // 2 % 2, index // 5
            marks(bright, dark, index).save(folder / f"{index}.png")
            known = "" if bright and index % 3 == 0 else bright
            rare = int(index % 23 == 0)
            lines.append(f"{index}.png,{known},{dark},{rare},p{patient},{'FM'[patient % 2]}")
        (folder / "labels.csv").write_text("\n".join(lines))

    return made_once("marks", fill) / "labels.csv"


@pytest.fixture(scope="session")
def marks_bundle(marks_table, made_once):
    """Without an editor."""

    def fill(folder):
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
        exported(folder / "run", folder / "marks")

    return made_once("marks-run", fill) / "marks"


@pytest.fixture(scope="session")
def marks_model(marks_bundle):
    return conceptlens.load(marks_bundle)


@pytest.fixture(scope="session")
def ecr(made_once):
    """Small ECR sets, in the folders plain, half-circle and spot."""

    def fill(folder):
        for seed, variant in enumerate(("plain", "half-circle", "spot")):
            write_ecr(folder / variant, variant, seed, 600, 200, lambda done, total: None)

    return made_once("ecr", fill)


@pytest.fixture(scope="session")
def real_data(made_once):
    """A folder with tomato, pneumonia, chestxray14 and full_size in it."""
    source = os.environ.get("CONCEPTLENS_TEST_DATA")
    if not source:
        pytest.skip("CONCEPTLENS_TEST_DATA doesn't name a folder of real images")

    def fill(folder):
        for archive in Path(source).glob("*.tar.gz"):
            with tarfile.open(archive) as content:
                content.extractall(folder, filter="data")
        (folder / "full_size").symlink_to(Path(source).resolve() / "full_size")

    return made_once("real", fill)
