"""The page with a model that mixes the types of concept."""

from playwright.sync_api import expect

from helpers import serving


def test_each_view_shows_each_concept_as_its_type(visit, mixed_bundle, tmp_path):
    image = (mixed_bundle / "pictures/sample-0.jpg").read_bytes()
    with serving(mixed_bundle, "--annotations", tmp_path) as server:
        user = visit(server.base_url, server.key)
        page = user.open("mixed")
        user.add({"cell.jpg": image})
        prediction = server.post("/predict", content=image).json()
        expect(user.region("Answer")).to_contain_text(prediction["reason"])
        expect(page.locator("path.region").first).to_be_visible()
        user.numbers()
        what_if = user.see("What if?")
        for name in ("size", "stain"):
            expect(what_if).to_contain_text(name)

        user.go("Concepts")
        for name in ("c0", "c20", "c21"):
            expect(page.locator("main")).to_contain_text(name)
        user.go("Teach")
        expect(page.get_by_role("group", name="Concept").get_by_role("button")).to_have_count(1)
        slot = user.region(f"Slot {prediction['concepts'][-1]['slot']}")
        expect(slot.locator(".tile")).to_have_attribute("title", "cell.jpg")
