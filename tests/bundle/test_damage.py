"""Whatever is done to a bundle, it either explains an image or is refused with a clear error."""

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import conceptlens
from conceptlens.errors import InvalidBundle
from conceptlens.runtime.reference import warm_and_check
from helpers import ROOT, disc

VALUES = st.sampled_from(
    [None, True, -1, 0, 0.5, 3, 128, 1e308, "", "clap", "icsn", "none", [], {}]
)
GONE = object()


@pytest.fixture(scope="module", params=["ecr", "pneumonia", "measuring", "shapes"])
def copy(request, frozen, tmp_path_factory):
    """The shipped bundles have format 2, and the frozen ones format 1."""
    original = ROOT / "exported" / request.param
    if not original.exists():
        original = frozen / "bundles" / request.param
    return original, shutil.copytree(original, tmp_path_factory.mktemp("damaged") / "model")


@settings(max_examples=80)
@given(st.data(), VALUES | st.just(GONE))
def test_a_changed_manifest_works_or_is_refused(copy, data, value):
    parent = record = json.loads((copy[0] / "manifest.json").read_text())
    while True:
        key = data.draw(st.sampled_from([*parent] if type(parent) is dict else range(len(parent))))
        if not isinstance(parent[key], dict | list) or not parent[key] or data.draw(st.booleans()):
            break
        parent = parent[key]
    if value is GONE:
        del parent[key]
    else:
        parent[key] = value
    (copy[1] / "manifest.json").write_text(json.dumps(record))
    try:
        model = conceptlens.load(copy[1], device="cpu", threads=1)
        warm_and_check(model._model)
    except InvalidBundle as error:
        assert len(str(error)) > 20
        return
    assert model.info().concepts and model.predict(disc("red", 1)).concepts
    if "sample" in model.info().capabilities:
        assert model.sample(model.info().labels[-1].name, size=64).width == 64


@settings(max_examples=25)
@given(st.data())
def test_a_changed_or_cut_file_is_refused_by_name(copy, data):
    shutil.copy(copy[0] / "manifest.json", copy[1])
    name = data.draw(st.sampled_from(sorted(each.name for each in copy[0].glob("*.onnx"))))
    content = (copy[0] / name).read_bytes()
    at = data.draw(st.integers(0, len(content) - 1))
    rest = data.draw(st.sampled_from([b"", bytes([content[at] ^ 1]) + content[at + 1 :]]))
    (copy[1] / name).write_bytes(content[:at] + rest)
    try:
        with pytest.raises(InvalidBundle, match=name):
            conceptlens.load(copy[1])
    finally:
        (copy[1] / name).write_bytes(content)


def test_names_damaged_while_in_use_stay_as_they_were_and_arent_overwritten(tmp_path):
    model = conceptlens.load(shutil.copytree(ROOT / "exported/ecr", tmp_path / "ecr"))
    before = model.predict(disc("red", 1))
    (tmp_path / "ecr/annotations.json").write_text("{half")
    assert model.predict(disc("red", 1)) == before
    with pytest.raises(InvalidBundle, match="annotations.json"):
        model._model.names.change("c0", {"name": "hue"})
