"""The page with a parts model, which draws nothing."""

import json

import pytest
from playwright.sync_api import expect

import conceptlens
from helpers import command, encoded, exported, serving
from signs import SIGNS, leaf


@pytest.fixture(scope="module")
def parts_site(signs_bundle, tmp_path_factory):
    with serving(signs_bundle, "--annotations", tmp_path_factory.mktemp("names")) as client:
        yield client


def shares_of(element, frame):
    box, whole = element.bounding_box(), frame.bounding_box()
    left, top = (box["x"] - whole["x"]) / whole["width"], (box["y"] - whole["y"]) / whole["height"]
    return [left, top, left + box["width"] / whole["width"], top + box["height"] / whole["height"]]


def test_a_part_is_outlined_where_it_lies_and_lit_with_its_row(visit, parts_site):
    user, (image, boxes) = visit(parts_site.base_url, parts_site.key), leaf(["rust"], 9999)
    page = user.open("signs")
    expect(page.get_by_role("button", name="Samples")).to_have_count(0)
    user.add({"leaf.png": encoded(image)})
    prediction = parts_site.post("/predict", content=encoded(image)).json()
    expect(user.region("Answer")).to_contain_text(prediction["reason"])

    amounts = prediction["labels"][0]["contributions"]
    leading = f'[data-concept="{max(amounts, key=amounts.get)}"]'
    outline, row = page.locator(f"path{leading}"), page.locator(f"button{leading}")
    expect(page.locator("path.region")).to_have_count(sum(each > 0 for each in amounts.values()))
    assert shares_of(outline, page.locator(".scan")) == pytest.approx(boxes["rust"], abs=0.13)
    expect(row.get_by_alt_text("patches")).to_be_visible()
    row.hover()
    expect(outline).to_contain_class("lit")
    page.locator("h1").hover()
    expect(row).not_to_contain_class("lit")
    page.locator(f".region-name{leading}").hover()
    expect(row).to_contain_class("lit")

    what_if = user.region("What if?")
    what_if.get_by_role("combobox").select_option("blight")
    user.press("Find the least change")
    expect(what_if.locator(".verdict")).to_contain_text("blight")
    expect(what_if).to_contain_text("only the numbers move")
    page.emulate_media(media="print")
    expect(what_if.get_by_text("The least change that makes this blight")).to_be_visible()


def test_edits_show_their_consequences_and_outlast_a_reload(visit, parts_site, tmp_path):
    user, concepts = (
        visit(parts_site.base_url, parts_site.key),
        parts_site.get("/models/signs").json()["concepts"],
    )
    page = user.open("signs", "concepts")
    user.add({f"{sign}.png": encoded(leaf([sign], 9999)[0]) for sign in SIGNS})
    for_rust = [each["id"] for each in concepts if each["weights"]["rust"] > 0]
    best = user.see(f"Concept {for_rust[0]}").locator(".tile").first
    expect(best).to_have_attribute("title", "rust.png")
    expect(best.locator("canvas")).to_be_visible()
    for concept in for_rust:
        user.press("Retire", within=f"Concept {concept}")
    values = dict.fromkeys(for_rust, 0)
    (after,) = (
        conceptlens.load(parts_site.get("/models/signs/origin").json()["bundle"])
        .intervene(leaf(["rust"], 9999)[0], values)
        .predicted
    )
    changed = [] if after == "rust" else [f"rust.png: rust → {after}"]
    expect(page.locator(".consequences li")).to_have_text(changed)

    page.reload()
    rules = json.loads(user.download_feedback(tmp_path).read_text())["rules"]
    assert rules == [{"rule": "retire", "concept": each} for each in for_rust]


def test_boxes_teach_a_part_and_the_commands_work_for_two_rounds(
    visit, parts_site, signs, tmp_path
):
    (tmp_path / "my images").mkdir()
    drawn = {f"{seed}.png": leaf([(20, 20, 200)], seed) for seed in range(3)}
    for name, (image, _) in drawn.items():
        image.save(tmp_path / "my images" / name)

    def revised(user):
        user.page.get_by_label("Training data").fill(str(signs / "data"))
        user.download_feedback(tmp_path)
        revise, export, serve = user.commands()
        command(*revise, "--steps", 60, cwd=tmp_path)
        exported(tmp_path / export[1], tmp_path / export[-1])
        return serve[1:]

    user = visit(parts_site.base_url, parts_site.key)
    page = user.open("signs", "concepts")
    user.add({name: (tmp_path / "my images" / name).read_bytes() for name in drawn})
    page.get_by_label("Name of the new concept").fill("blue spot")
    for name, (_, boxes) in drawn.items():
        user.region("Teach a new concept").get_by_title(name).click()
        expect(page.locator("rect.box")).to_have_count(0)
        (frame := page.locator(".frame")).scroll_into_view_if_needed()
        side, (box,) = frame.bounding_box()["width"], boxes.values()
        corners = [{"x": side * x, "y": side * y} for x, y in (box[:2], box[2:])]
        frame.drag_to(frame, source_position=corners[0], target_position=corners[1])
        assert shares_of(page.locator("rect.box"), frame) == pytest.approx(box, abs=0.02)
    page.get_by_label("Folder with the images").fill("my images")

    with serving(*(first := revised(user)), cwd=tmp_path) as corrected:
        found = corrected.post("/predict", content=encoded(leaf([(20, 20, 200)], 77)[0])).json()
        assert next(each["share"] for each in found["concepts"] if each["name"] == "blue spot") > 0
        later = visit(corrected.base_url, corrected.key)
        later.open(first[0], "concepts")
        ids = [each["id"] for each in found["concepts"]]
        later.press("Merge", within=f"Concept {ids[1]}")
        second = revised(later)
    assert second[0] != first[0] and second[1:] == first[1:] != []
    assert ids[1] not in [
        each.id for each in conceptlens.load(tmp_path / second[0]).info().concepts
    ]
