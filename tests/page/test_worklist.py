"""A reviewer works through a case store with the keyboard."""

from playwright.sync_api import expect

from helpers import command, serving
from hospital_parts import scan
from listener_bench import Bench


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
        page.goto(f"{user.url}#key={server.key}")
        names = user.region("Cases").locator("td:first-child")
        expect(names).to_have_text([f"A{number}" for number in range(5, -1, -1)])
        assert server.key not in page.url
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
        for id in stored.values():  # nobody judged the label that the model doesn't assess
            given = server.get(f"/cases/{id}").json()["verdicts"]
            assert all(each["labels"]["rare"] is None for each in given)
        assert not any(
            request.post_data_buffer for request in user.requests if request.method == "POST"
        )
        user.go("Model")
        expect(user.region("Agreement")).to_contain_text("25% of 4")


def test_a_failed_image_and_a_failed_report_are_seen(visit, marks_model, tmp_path):
    with Bench(tmp_path / "store", marks_model._model) as bench:
        bench.pacs.refusal = "It is <b>full</b>."
        bench.run(scan(1), scan(1, 1, NumberOfFrames=2))
    with serving(marks_model._model.folder, "--cases", tmp_path / "store") as server:
        user = visit(server.base_url, server.key)
        page = user.open("marks", "worklist")
        expect(page.get_by_role("alert").last).to_contain_text("refused: It is <b>full</b>.")
        user.press("Show the failed images")
        expect(user.region("Cases")).to_contain_text("holds 2 frames")
        user.press("A1", within="Cases")
        expect(user.region("Answer")).to_contain_text("FailedThe file holds 2 frames")
        expect(page.get_by_role("button", name="Agree")).to_have_count(0)
