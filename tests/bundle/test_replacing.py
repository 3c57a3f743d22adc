"""Replacing a bundle touches only our own files, and a kill at any moment loses nothing."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count

import pytest

import conceptlens
from conceptlens.bundle.names import AnnotationStore
from conceptlens.bundle.store import Bundle
from conceptlens.concepts.names import Annotation, Annotations
from conceptlens.errors import InvalidRequest, NotFound
from conceptlens.reports.publish import check_destination, publish
from helpers import disc

THEIRS = ("backup/encoder.onnx", "mine.onnx", "notes.safetensors", "examples/mine.png")


def names_of(bundle, **names):
    concepts = {id: Annotation(name=name) for id, name in names.items()}
    return Annotations(concept_space=bundle.manifest.concept_space, concepts=concepts)


def stored_names(folder, bundle):
    names = AnnotationStore(folder, bundle.manifest.concept_space).read()
    return {id: each.name for id, each in names.concepts.items()}


@pytest.fixture(scope="module")
def old(bundle):
    return replace(Bundle.read(bundle), examples={"c0": b"patches"})


@pytest.fixture(scope="module", params=["same concepts", "other concepts"])
def new(request, old, marks_bundle):
    other = Bundle.read(marks_bundle)
    if request.param == "same concepts":
        return other.changed(concept_space=old.manifest.concept_space)
    return other


@pytest.fixture
def folder(old, tmp_path):
    publish(old, tmp_path / "model", names_of(old, c0="hue"))
    for name in THEIRS:
        (tmp_path / "model" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "model" / name).write_text("theirs")
    return tmp_path / "model"


def is_killed_at(step, work):
    """Does the work in a child process, which dies before that many files are moved or removed."""
    if (child := os.fork()) == 0:
        steps = count()

        def dying(real):
            return lambda *a, **k: os._exit(9) if next(steps) == step else real(*a, **k)

        for name in ("rename", "replace", "unlink", "rmdir"):
            setattr(os, name, dying(getattr(os, name)))
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    return status == 9


@pytest.mark.slow
def test_a_kill_at_any_step_leaves_the_old_bundle_or_the_new(folder, old, new, tmp_path):
    seen = set()
    inherited = names_of(new, c1="size")
    for step in count():
        copy = shutil.copytree(folder, tmp_path / str(step), copy_function=os.link)
        killed = is_killed_at(step, lambda copy=copy: publish(new, copy, inherited))
        version = Bundle.read(copy).manifest.version()
        seen.add(version)
        assert stored_names(copy, old)["c0"] == "hue"
        if version == new.manifest.version():
            assert stored_names(copy, new)["c1"] == "size" and not Bundle.read(copy).examples

        publish(new, copy, inherited)
        left = {str(path.relative_to(copy)) for path in copy.rglob("[!.]*") if path.is_file()}
        ours = {*new.all_files(), "README.md", "annotations.json"}
        aside = f"annotations.{old.manifest.concept_space}.json"
        assert left - {aside} == {*ours, *THEIRS} and stored_names(copy, old)["c0"] == "hue"
        if not killed:
            break
    assert seen == {old.manifest.version(), new.manifest.version()}


def test_readers_and_names_go_on_while_it_is_replaced(folder, old, new):
    store = AnnotationStore(folder, old.manifest.concept_space)

    def export():
        for bundle in (new, old) * 4:
            publish(bundle, folder, names_of(bundle))

    with ThreadPoolExecutor(3) as pool:
        exporting = pool.submit(export)
        naming = pool.submit(lambda: [store.update(f"c{n}", {"name": "x"}) for n in range(40)])
        while not exporting.done():
            store.read()
            Bundle.read(folder)
    exporting.result(), naming.result()
    assert len(store.read().concepts) == 40


def test_a_folder_with_someone_elses_manifest_is_no_bundle(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(InvalidRequest, match="isn't a ConceptLens bundle"):
        check_destination(tmp_path, overwrite=True)


def test_a_users_file_in_the_way_is_not_replaced(marks_bundle, old, tmp_path):
    folder = shutil.copytree(marks_bundle, tmp_path / "marks")
    (folder / "editor.onnx").write_text("theirs")
    with pytest.raises(InvalidRequest, match="editor.onnx isn't the old bundle's own"):
        publish(old, folder, names_of(old))
    assert (folder / "editor.onnx").read_text() == "theirs" and Bundle.read(folder)


def test_an_empty_folder_stays_in_its_place_as_a_mount_point_must(old, tmp_path):
    (tmp_path / "lost+found").mkdir()
    before = tmp_path.stat().st_ino
    publish(old, tmp_path, names_of(old))
    assert tmp_path.stat().st_ino == before and conceptlens.load(tmp_path)


def test_naming_doesnt_bring_a_deleted_bundle_back(folder, old):
    store = AnnotationStore(folder, old.manifest.concept_space)
    shutil.rmtree(folder)
    with pytest.raises(NotFound, match="gone"):
        store.update("c0", {"name": "x"})
    assert not folder.exists()


@pytest.mark.parametrize("name", ["sheet.png", "sweep.gif"])
def test_a_picture_replaces_only_one_of_ours(model, tmp_path, name):
    traversal = model.traverse(disc("red", 1), "c0", steps=2)
    for _ in range(2):
        traversal.save(tmp_path / name)
    disc("red", 1).save(tmp_path / name)
    with pytest.raises(InvalidRequest, match="didn't write it"):
        traversal.save(tmp_path / name)
