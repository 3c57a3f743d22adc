import gc
import importlib
import os
import shutil
import tarfile
from functools import partial
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

import conceptlens
import forked
from conceptlens_training.data.ecr import write_ecr
from described import COLUMNS, write_described
from helpers import MODELS, ROOT, command, unpack, write_discs, write_marks
from mixed import write_mixed
from signs import CONFIG, WITH_PICTURES, write_backbone, write_signs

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
TRAINED = {"discs_run", "signs"}
SLOW_FILES = {
    *("page", "packaging", "test_published_tables", "test_notebook", "test_memory"),
    *("test_nothing_lost", "test_dicomweb", "test_dicom_results", "test_gpu_process"),
    *("test_access", "test_clients", "test_contract", "test_versions", "test_monitoring"),
    *("test_overload", "test_listener", "test_review"),
}


def pytest_collection_modifyitems(items):
    """Marks the slow tests, and those that train. The files of those are long, so they go first."""
    for item in items:
        if SLOW_FILES & {item.path.parent.name, item.path.stem} or "postgresql" in item.name:
            item.add_marker(pytest.mark.slow)
        if item.path.parent.name == "training" or TRAINED & set(item.fixturenames):
            item.add_marker(pytest.mark.training)
    long_files = {item.path for item in items if item.get_closest_marker("training")}
    items.sort(key=lambda item: (item.path not in long_files, item.path.parent.name != "training"))


def pytest_collection_finish(session):
    trains = any(item.get_closest_marker("training") for item in session.items)
    forked.preload(for_training=trains)
    if trains:
        importlib.import_module("quick_exports")
    gc.freeze()  # collections would walk through all that was imported, time and again


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    """No test reads or changes what the developer's own servers have chosen."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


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
    return made_once("discs", write_discs)


@pytest.fixture(scope="session")
def discs_run(discs, made_once):
    def fill(folder):
        (config := folder / "config.toml").write_text(DISCS_CONFIG)
        command("train", "clap", discs, "--config", config, "--out", folder / "run")
        command("export", folder / "run", "--out", folder / "discs")

    return made_once("discs-run", fill) / "run"


@pytest.fixture(scope="session")
def trained_bundle(discs_run):
    """Trained and exported by today's commands. Tests that change it work on a copy."""
    return discs_run.with_name("discs")


@pytest.fixture(scope="session")
def trained_model(trained_bundle):
    return conceptlens.load(trained_bundle)


@pytest.fixture(scope="session")
def signs_data(made_once):
    return made_once("signs-data", write_signs)


@pytest.fixture(scope="session")
def signs(signs_data, made_once):
    """A folder with `data`, a tiny `backbone`, and a `config.toml` for a parts model on them."""

    def fill(folder):
        shutil.copytree(signs_data, folder / "data")
        write_backbone(folder / "backbone")
        (folder / "config.toml").write_text(CONFIG)

    return made_once("signs", fill)


@pytest.fixture(scope="session")
def lesions(signs, made_once):
    """A folder with described `data`, and the `run` and the bundle `lesions` of their model."""

    def fill(folder):
        (folder / "data").mkdir()
        data = write_described(folder / "data")
        flags = [each for name in COLUMNS for each in ("--concept-column", name)]
        flags += ["--backbone", signs / "backbone", "--config", data / "config.toml"]
        done = command("train", "parts", data / "labels.csv", *flags, "--out", folder / "run")
        (folder / "notes.txt").write_text(done.stderr)
        command("export", folder / "run", "--out", folder / "lesions", "--examples")

    return made_once("lesions", fill)


@pytest.fixture(scope="session")
def signs_run(signs, made_once):
    def fill(folder):
        options = ["--backbone", signs / "backbone", "--config", signs / "config.toml"]
        done = command("train", "parts", signs / "data", *options, "--out", folder / "run")
        (folder / "notes.txt").write_text(done.stderr)
        command("export", folder / "run", "--out", folder / "signs", "--examples")

    return made_once("signs-run", fill) / "run"


@pytest.fixture(scope="session")
def trained_signs(signs_run):
    """That run's export, with example patches."""
    return signs_run.with_name("signs")


@pytest.fixture(scope="session")
def signs_bundle(models):
    """A parts model on `signs_data`, with example patches. Tests that change it work on a copy."""
    return models / "signs"


@pytest.fixture(scope="session")
def signs_model(signs_bundle):
    return conceptlens.load(signs_bundle)


@pytest.fixture(scope="session")
def painting_bundle(signs, signs_run, made_once):
    """The same model, after its run has gone on to the stages that draw."""

    def fill(folder):
        shutil.copytree(signs_run, folder / "run")
        (folder / "config.toml").write_text(WITH_PICTURES)
        options = ["--backbone", signs / "backbone", "--config", folder / "config.toml"]
        command("train", "parts", signs / "data", *options, "--out", folder / "run")
        command("export", folder / "run", "--out", folder / "signs")

    return made_once("painting-run", fill) / "signs"


@pytest.fixture(scope="session")
def frozen(made_once):
    """The tiny bundles, runs and data that the first release stored."""
    return made_once("frozen", partial(unpack, ROOT / "tests/releases/686fe8a/stored.tar.xz"))


@pytest.fixture(scope="session")
def models(made_once):
    """Three trained bundles, which spare most tests a training."""
    return made_once("models", partial(unpack, MODELS))


@pytest.fixture(scope="session")
def bundle(models):
    """CLAP with an editor, on `discs`. Tests that change it work on a copy."""
    return models / "discs"


@pytest.fixture(scope="session")
def model(bundle):
    return conceptlens.load(bundle)


@pytest.fixture(scope="session")
def marks_table(made_once):
    return made_once("marks", write_marks) / "labels.csv"


@pytest.fixture(scope="session")
def marks_bundle(models):
    """CLAP without an editor, on `marks_table`."""
    return models / "marks"


@pytest.fixture(scope="session")
def marks_model(marks_bundle):
    return conceptlens.load(marks_bundle)


@pytest.fixture(scope="session")
def mixed_bundle(made_once):
    return made_once("mixed", write_mixed) / "mixed"


@pytest.fixture(scope="session")
def ecr(made_once):
    """Small ECR sets, in the folders plain, half-circle and spot."""

    def fill(folder):
        for seed, variant in enumerate(("plain", "half-circle", "spot")):
            write_ecr(folder / variant, variant, seed, 600, 200, lambda done, total: None)

    return made_once("ecr", fill)


@pytest.fixture(scope="session")
def real_data(made_once):
    """A folder with each shipped model's real images, and full_size, in it."""
    source = os.environ.get("CONCEPTLENS_TEST_DATA")
    if not source:
        pytest.skip("CONCEPTLENS_TEST_DATA doesn't name a folder of real images")

    def fill(folder):
        for name in ("tomato", "pneumonia", "chestxray14", "leaves", "blood", "chest"):
            with tarfile.open(Path(source, f"{name}.tar.gz")) as content:
                content.extractall(folder, filter="data")
        (folder / "full_size").symlink_to(Path(source).resolve() / "full_size")

    return made_once("real", fill)
