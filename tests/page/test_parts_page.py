"""The page with a parts model, which draws nothing."""

import json

import pytest
from playwright.sync_api import expect

from helpers import encoded, serving
from signs import leaf


@pytest.fixture(scope="module")
def parts_site(signs_bundle, tmp_path_factory):
    with serving(signs_bundle, "--annotations", tmp_path_factory.mktemp("names")) as client:
        yield client


def test_a_case_has_its_reason_its_labels_parts_and_a_what_if(visit, parts_site):
    user, image = visit(parts_site.base_url), encoded(leaf(["rust"], 9999)[0])
    page = user.open("signs")
    expect(page.get_by_text("Or try a sample")).to_have_count(0)
    expect(page.get_by_role("button", name="Sample")).to_have_count(0)
    user.add({"leaf.png": image})
    prediction = parts_site.post("/predict", content=image).json()
    expect(user.region("Prediction")).to_contain_text(prediction["reason"])
    concepts = parts_site.get("/models/signs").json()["concepts"]
    for_rust = [concept for concept in concepts if concept["weights"]["rust"] > 0]
    expect(user.region("Why").locator("button.row")).to_have_count(len(for_rust))
    expect(page.locator(".map canvas")).to_be_visible()
    expect(page.get_by_alt_text("patches")).to_be_visible()

    what_if = user.region("What if?")
    what_if.get_by_role("combobox").select_option("blight")
    user.press("Find the least change")
    expect(what_if.locator(".verdict")).to_contain_text("blight")
    expect(what_if).to_contain_text("only the numbers move")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_part_is_shown_by_patches_and_can_be_retired(visit, parts_site, tmp_path):
    user = visit(parts_site.base_url)
    user.open("signs", "concepts")
    expect(user.region("Concept c0").get_by_alt_text("patches")).to_be_visible()
    user.press("Retire", within="Concept c0")
    rules = json.loads(user.download_feedback(tmp_path).read_text())["rules"]
    assert rules == [{"rule": "retire", "concept": "c0"}]
