import pytest
from playwright.sync_api import expect

import conceptlens
from conceptlens.bundle.store import Bundle, find
from conceptlens_training.core.feedback import read_feedback
from conceptlens_training.methods.clap.revise import ClapRevision
from helpers import encoded, marks


def test_a_concept_has_its_traversal_its_weights_and_the_users_extremes(user, site):
    user.open("chestxray14")
    images = {f"{n}.png": encoded(marks(n % 2, n // 2, n)) for n in range(4)}
    user.add(images)
    user.go("Concepts")
    concepts = site.get("/models/chestxray14").json()["concepts"]
    card = user.see(f"Concept {concepts[1]['id']}")
    expect(card.locator(".filmstrip img")).to_have_count(7)
    shown = card.locator(".weights .number").all_inner_texts()
    weights = sorted(concepts[1]["weights"].values(), reverse=True)
    assert [float(text.replace("−", "-")) for text in shown] == pytest.approx(weights, abs=0.006)
    model = conceptlens.load("chestxray14")
    order = sorted(images, key=lambda name: model.predict(images[name]).concepts[1].activation)
    assert [tile.get_attribute("title") for tile in card.locator(".tile").all()] == order
    card.get_by_role("group", name="Your highest").get_by_role("button").last.click()
    expect(user.page.locator("h1")).to_have_text(order[-1])


def test_a_name_stays_text_and_reaches_later_predictions_and_other_processes(user, site, names):
    page, name = user.open("chestxray14", "concepts"), "<b>drain</b> & 管"
    title = user.region("Concept c8").locator("h2")
    user.press("Name and note", within="Concept c8")
    page.get_by_role("textbox", name="Note").fill("<script>seen</script>")
    user.press("Save")
    expect(user.region("Concept c8").locator(".note")).to_have_text("<script>seen</script>")
    expect(title).to_contain_text("model-labelled")

    user.press("Name and note", within="Concept c8")
    page.get_by_role("textbox", name="Name").fill(name)
    page.keyboard.press("Enter")
    expect(title).to_have_text(f"c8 {name}")
    expect(user.region("Concept c8").get_by_role("button", name="Name and note")).to_be_focused()
    user.go("Model")
    expect(page.get_by_role("cell", name=name)).to_be_visible()

    image = encoded(marks(0, 0, 0))
    user.add({"a.png": image})
    user.go("Case")
    user.numbers()
    expect(user.region("Logits")).to_contain_text(name)
    concepts = site.post("/predict?model=chestxray14", content=image).json()["concepts"]
    assert concepts[-1]["name"] == name
    elsewhere = conceptlens.load("chestxray14", annotations=names)
    assert elsewhere.predict(image).concepts[-1].name == name


def test_two_peoples_edits_never_overwrite_each_other_unseen(visit, site):
    first, second = visit(site.base_url, site.key), visit(site.base_url, site.key)
    for person, name in ((first, "big"), (second, "huge")):
        person.open("ecr", "concepts")
        person.press("Name slot 0", within="Concept c2")
        person.page.get_by_role("textbox", name="Name").fill(name)
    first.page.get_by_role("textbox", name="Note").fill("38 px")
    first.press("Save")
    expect(first.region("Concept c2").locator("table")).to_contain_text("big")

    def stored():
        slot = site.get("/models/ecr").json()["concepts"][2]["slots"][0]
        return slot["name"], slot["note"]

    second.press("Save")
    expect(second.page.locator("dialog dd")).to_have_text(["big", "38 px"])
    with second.page.expect_response("**/slots/0?*") as again:
        second.page.get_by_role("textbox", name="Name").press("Enter")
    assert (again.value.status, stored()) == (412, ("big", "38 px"))
    expect(second.page.get_by_role("button", name="Cancel")).to_be_enabled()
    second.press("Save mine instead")
    expect(second.region("Concept c2").locator("table")).to_contain_text("huge")
    assert stored() == ("huge", "38 px")


def test_a_save_whose_answer_is_lost_says_so_and_can_be_repeated(user):
    page = user.open("ecr", "concepts")

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    page.route("**/concepts/c2/slots/1?*", lose_the_answer, times=1)
    user.press("Name slot 1", within="Concept c2")
    page.get_by_role("textbox", name="Name").fill("tiny")
    user.press("Save")
    expect(page.get_by_role("alert")).to_contain_text("isn't known whether this was saved")
    user.press("Save")
    expect(page.locator("dialog")).to_have_count(0)
    expect(user.region("Concept c2").locator("table")).to_contain_text("tiny")


def test_retired_concepts_become_feedback_and_one_concept_must_stay(user, tmp_path):
    page = user.open("chestxray14", "concepts")
    for concept in ("c1", "c2", "c4", "c6", "c7", "c8"):
        user.press("Retire", within=f"Concept {concept}")
    expect(page.get_by_role("button", name="Retire")).to_be_disabled()
    user.press("Keep", within="Concept c2")
    user.region("Feedback").get_by_role("button", name="Undo").first.click()
    feedback = read_feedback(user.download_feedback(tmp_path))
    revision = ClapRevision(feedback, Bundle.read(find("chestxray14")).manifest)
    assert revision.retired == {"c4", "c6", "c7", "c8"}
