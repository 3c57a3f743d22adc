"""Installs that stand outside the checkout. They borrow this environment's dependencies."""

import os
import shutil
import site
import subprocess
import sys
import venv

import pytest

from helpers import ROOT, command, serving

SHIPPED = sorted(path.parent.name for path in ROOT.glob("exported/*/manifest.json"))
WATCH = """
import sys
sys.modules["torch"] = None
notes = open({notes!r}, "a", buffering=1)

def note(event, arguments):
    if event == "socket.getaddrinfo":
        print(arguments[0], file=notes)
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        print(arguments[1][0], file=notes)

sys.addaudithook(note)
"""


@pytest.fixture
def python(tmp_path):
    """An interpreter that has the dependencies and can't see the checkout."""
    venv.create(tmp_path / "venv", symlinks=True)
    packages = next((tmp_path / "venv").glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    return tmp_path / "venv/bin/python"


def assert_serves_the_first_request(client):
    assert sorted(model["name"] for model in client.get("/models").json()["models"]) == SHIPPED
    sample = client.get("/models/tomato/sample?caption=false").content
    assert len(client.post("/predict?model=tomato", content=sample).json()["labels"]) == 10


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_serves_and_packs_the_shipped_models(python, tmp_path, source):
    pip, offline = (python, "-m", "pip"), ("--no-deps", "--no-build-isolation", "--no-index")
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        command("wheel", *offline, ROOT, "--wheel-dir", tmp_path, program=pip)
        package = next(tmp_path.glob("*.whl"))
    elif not (ROOT / ".git").exists():
        pytest.skip("this isn't a git checkout")
    command("install", *offline, "--ignore-installed", package, program=pip, cwd=tmp_path)
    where = "import conceptlens_training as t; print(t.__file__)"
    assert str(tmp_path) in command("-c", where, program=[python], cwd=tmp_path).stdout
    program = [python.with_name("conceptlens")]
    if source == "git":
        environment = {**os.environ, "BENTOML_HOME": str(tmp_path / "home")}
        command("bento", "ecr", program=program, cwd=tmp_path, env=environment)
        assert any(tmp_path.glob("home/bentos/*/*/src/exported/ecr/encoder.onnx"))
        return
    with serving(program=program, cwd=tmp_path) as client:
        assert_serves_the_first_request(client)


def test_bentoml_build_packs_only_the_listed_files(tmp_path):
    project = tmp_path / "project"
    shutil.copytree(ROOT, project, ignore=shutil.ignore_patterns(".*", "runs", "dist"))
    for stray in ("patient.dcm", "exported/tomato/patient.png", "service/conceptlens/keys.txt"):
        (project / stray).write_text("private")
    environment = {**os.environ, "BENTOML_HOME": str(tmp_path), "BENTOML_DO_NOT_TRACK": "true"}
    build = [sys.executable, "-m", "bentoml", "build"]
    subprocess.run(build, cwd=project, env=environment, check=True)
    packed = [path for path in tmp_path.glob("bentos/*/*/src/**/*") if path.is_file()]
    assert len(packed) > 50 and not any(path.read_bytes() == b"private" for path in packed)
    assert not any("conceptlens_training" in path.parts or "tests" in path.parts for path in packed)


def test_a_bento_of_ones_own_bundle_starts_offline_without_torch(python, tmp_path):
    shutil.copytree(ROOT / "exported/ecr", tmp_path / "mine")
    environment = {**os.environ, "BENTOML_HOME": str(tmp_path / "home")}
    tag = command("bento", "mine", cwd=tmp_path, env=environment).stdout.strip()
    shutil.rmtree(tmp_path / "mine")
    # Every Python process of the server now fails on torch, and notes where it connects to.
    packages = next((tmp_path / "venv").glob("lib/*/site-packages"))
    (packages / "watch.py").write_text(WATCH.format(notes=str(tmp_path / "connections")))
    (packages / "watch.pth").write_text("import watch")
    environment["CONCEPTLENS_API_KEYS"] = key = "a-key-for-the-bento"
    with serving(tag, program=(python, "-m", "bentoml"), cwd=tmp_path, env=environment) as client:
        client.headers["Authorization"] = f"Bearer {key}"
        assert "lost with it" in client.patch("/models/mine/concepts/c0", json={"name": "x"}).text
        default = {"version": client.get("/models/mine").json()["version"]}
        assert "CONCEPTLENS_STATE" in client.put("/models/mine/default", json=default).text
        assert [model["name"] for model in client.get("/models").json()["models"]] == ["mine"]
        sample = client.get("/models/mine/sample?caption=false").content
        assert client.post("/predict", content=sample).json()["concepts"][1]["name"] == "shape"
        assert "listening on http://127.0.0.1" in client.log()
    assert set((tmp_path / "connections").read_text().split()) <= {"127.0.0.1", "localhost"}
