import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import conceptlens
from conceptlens.bundle.names import AnnotationStore
from conceptlens.bundle.store import Bundle
from conceptlens.concepts.names import Annotation, Annotations
from conceptlens.errors import InvalidBundle, InvalidRequest, NotFound, Unsupported
from conceptlens.reports.card import render_card
from conceptlens.reports.markdown import parse_markdown
from helpers import disc


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "copy")


def edit(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("name", ["encoder.onnx", "head.onnx", "editor.onnx", "familiarity.onnx"])
def test_a_changed_or_missing_graph_is_refused(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-1] + b"?")
    with pytest.raises(InvalidBundle, match=f"{name} doesn't match"):
        conceptlens.load(copy)
    (copy / name).unlink()
    with pytest.raises(InvalidBundle, match=name):
        conceptlens.load(copy)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: m.update(format=99), "format 99.*Upgrade"),
        (lambda m: m.pop("format"), "isn't a ConceptLens manifest"),
        (lambda m: m.pop("labels"), "labels"),
        (lambda m: m.update(about=json.loads("[" * 500 + "]" * 500)), "recursion limit"),
        (lambda m: m["labels"].pop(), "don't fit"),
        (lambda m: m["concepts"].pop(), "don't fit"),
        (lambda m: m["preprocessing"].update(channels=1), "don't fit"),
        (lambda m: m["sha256"].pop("head.onnx"), "lacks head.onnx"),
        (lambda m: m["sha256"].update({"../other.onnx": "0"}), "sha256"),
        (lambda m: m.update(concept_space="../up"), "concept_space"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(copy, change, cause):
    edit(copy, change)
    with pytest.raises(InvalidBundle, match=cause):
        conceptlens.load(copy)


def test_a_migrated_bundle_written_back_keeps_its_version_and_numbers(bundle, model, tmp_path):
    assert json.loads((bundle / "manifest.json").read_text())["format"] == 1
    Bundle.read(bundle).write(tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_text())["format"] == 3
    again = conceptlens.load(tmp_path)
    assert again.version == model.version
    assert again.predict(disc("red", 1)).labels == model.predict(disc("red", 1)).labels


def test_weights_that_arent_the_graphs_are_refused(bundle, tmp_path):
    Bundle.read(bundle).write(tmp_path)
    edit(tmp_path, lambda m: m["head"]["weights"][0].reverse())
    with pytest.raises(InvalidBundle, match="don't fit"):
        conceptlens.load(tmp_path)


def test_a_bundle_without_a_decoder_gives_what_ifs_as_numbers(bundle, model, tmp_path):
    def drop_pictures(manifest):
        manifest["capabilities"] = ["predict", "intervene", "counterfactual", "locate"]
        manifest["typical"] = []
        for name in ("decoder.onnx", "editor.onnx"):
            del manifest["sha256"][name]

    Bundle.read(bundle).write(tmp_path)
    edit(tmp_path, drop_pictures)
    plain, image = conceptlens.load(tmp_path), disc("red", 1)
    result = plain.counterfactual(image, "blue")
    assert result.labels == model.counterfactual(image, "blue").labels
    assert result.picture_score is None and result.png()
    for draw in (plain.sample, lambda: plain.traverse(image)):
        with pytest.raises(Unsupported, match="draws no pictures"):
            draw()


def test_a_card_keeps_links_images_and_html_as_text():
    card = parse_markdown("# A\n\n<b>x</b> [y](http://z) ![i](j) *k*\n\n| p |\n|---|\n| q\\|r |")
    title, paragraph, table = card.children
    assert (title.tag, paragraph.children[0]) == ("h1", "<b>x</b> [y](http://z) ![i](j) ")
    assert paragraph.children[1].tag == "em"
    assert table.children[1].children[0].children[0].children == ["q|r"]


def test_the_version_follows_the_outputs_and_not_the_prose(copy, model):
    (copy / "README.md").write_text("Ours")
    edit(copy, lambda m: m["about"].update(title="Another title"))
    assert conceptlens.load(copy).version == model.version
    edit(copy, lambda m: m["labels"][0].update(name="azure"))
    assert conceptlens.load(copy).version != model.version


def test_a_run_or_an_unknown_name_is_no_bundle(frozen):
    with pytest.raises(NotFound, match="conceptlens export"):
        conceptlens.load(frozen / "runs/finished")
    with pytest.raises(NotFound, match="tomato"):
        conceptlens.load("potato")


def test_a_bundle_holds_no_path_of_the_machine_that_made_it(trained_bundle, discs):
    for file in trained_bundle.iterdir():
        for trace in (b".py", str(discs).encode()):
            assert trace + b'"' not in file.read_bytes() and trace + b"/" not in file.read_bytes()


def test_a_name_reaches_a_model_that_is_already_loaded(copy):
    reader, writer = conceptlens.load(copy), conceptlens.load(copy)
    first = reader.info().concepts[0].id
    writer._model.names.change(first, {"name": "hue"})
    assert reader.predict(disc("red", 1)).concepts[0].name == "hue"


@pytest.fixture
def tmp_path(tmp_path):
    """It passes for a bundle's folder."""
    (tmp_path / "manifest.json").touch()
    return tmp_path


def test_names_never_attach_to_another_models_concepts(tmp_path):
    AnnotationStore(tmp_path, "old").update("c0", {"name": "hue"})
    assert AnnotationStore(tmp_path, "new").read().concepts == {}
    AnnotationStore(tmp_path, "new").update("c0", {"name": "size"})
    assert AnnotationStore(tmp_path, "new").read().concepts["c0"].name == "size"
    assert AnnotationStore(tmp_path, "old").read().concepts["c0"].name == "hue"


def test_names_kept_elsewhere_start_from_the_bundles_own(tmp_path):
    AnnotationStore(tmp_path, "a").update("c0", {"name": "hue"})
    apart = AnnotationStore(tmp_path, "a", tmp_path / "elsewhere")
    apart.update("c1", {"name": "size"})
    assert list(apart.read().concepts) == ["c0", "c1"]
    assert list(AnnotationStore(tmp_path, "a").read().concepts) == ["c0"]


def test_a_new_name_is_trimmed_and_loses_the_mark_that_a_note_leaves(tmp_path):
    store = AnnotationStore(tmp_path, "a")
    store.update("c0", {"name": "hue", "model_labelled": True})
    assert store.update("c0", {"note": "sure"}).marked() == "hue (model-labelled)"
    assert store.update("c0", {"name": " tint "}).marked() == "tint"
    assert store.update("c0", {"name": " "}) == Annotation(note="sure")


def test_writers_at_the_same_time_lose_nothing(tmp_path):
    def write(number):
        AnnotationStore(tmp_path, "a").update(f"c{number}", {"name": "x"})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(24)))
    assert len(AnnotationStore(tmp_path, "a").read().concepts) == 24


def test_a_name_with_control_characters_is_refused(tmp_path):
    with pytest.raises(InvalidRequest, match="name: it may not hold a tab"):
        AnnotationStore(tmp_path, "a").update("c0", {"name": "a\x1b[2J"})


def test_the_card_has_the_figures_and_keeps_names_as_text(bundle, model):
    named = {model.info().concepts[0].id: Annotation(name="<b>|x", model_labelled=True)}
    card = render_card(Bundle.read(bundle), Annotations(concept_space="a", concepts=named))
    for text in (
        "not a medical device",
        "constant predictor",
        "Three labels or fewer",
        "background",
    ):
        assert text in card
    assert r"\<b\>\|x (model-labelled)" in card
