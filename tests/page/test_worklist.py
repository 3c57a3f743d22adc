"""A reviewer works through a case store with the keyboard."""

from playwright.sync_api import expect

from helpers import command, serving
from hospital_parts import scan


def test_cases_are_filtered_judged_and_counted(visit, marks_bundle, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(6):
        (tmp_path / f"in/{number}").write_bytes(scan(number, bright=number > 1))
    command(
        "score", "in", "--model", marks_bundle, "--out", "r.csv", "--cases", "store", cwd=tmp_path
    )

    with serving(marks_bundle, "--cases", tmp_path / "store") as server:
        user = visit(server.base_url)
        page = user.page
        page.goto(user.url)
        names = user.region("Cases").locator("td:first-child")
        expect(names).to_have_text([f"A{number}" for number in range(5, -1, -1)])
        page.get_by_label("Answer").select_option("finding:bright")
        expect(names).to_have_text(["A5", "A4", "A3", "A2"])

        def at(name, *keys):
            expect(page.locator("h1")).to_have_text(name)
            expect(user.region("Answer")).to_contain_text("bright")
            for key in keys:
                page.keyboard.press(key)

        names.first.get_by_role("button").press("Enter")
        at("A5", "a")
        at("A4", "m", "d", "Space", "Enter")
        at("A3", "d", "Enter")
        at("A2", "p")
        expect(page.locator(".verdicts")).to_contain_text("corrected: no finding")
        at("A3", "n")
        stored = {each["name"]: each["id"] for each in server.get("/cases").json()["cases"]}
        at("A2")
        server.put(f"/cases/{stored['A2']}/verdict", json={"labels": {"bright": False}})
        at("A2", "d", "Enter")
        expect(page.get_by_role("alert")).to_contain_text("Someone else has judged")
        page.keyboard.press("Escape")

        def verdicts(name):
            given = server.get(f"/cases/{stored[name]}").json()["verdicts"]
            return [[label for label, has in each["labels"].items() if has] for each in given]

        expected = [[["bright"]], [["bright", "dark"]], [[]], [[]]]
        assert [verdicts(name) for name in ("A5", "A4", "A3", "A2")] == expected
        assert not any(
            request.post_data_buffer for request in user.requests if request.method == "POST"
        )
        user.go("Model")
        expect(user.region("Agreement")).to_contain_text("25% of 4")
