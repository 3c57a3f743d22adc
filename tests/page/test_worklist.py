"""A reviewer works through a case store with the keyboard."""

import re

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
        names = user.region("Cases").locator("td:first-child button")
        expect(names).to_have_text([f"A{number}" for number in range(5, -1, -1)])
        assert server.key not in page.url
        page.get_by_label("Answer").select_option("finding:bright")
        expect(names).to_have_text(["A5", "A4", "A3", "A2"])

        def at(name, *keys):
            expect(page.locator("h1")).to_have_text(name)
            expect(user.region("Answer")).to_contain_text("bright")
            for key in keys:
                page.keyboard.press(key)

        names.first.press("Enter")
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
        expect(page.get_by_role("alert")).to_contain_text("corrected: no finding")
        user.press("Keep theirs")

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


def test_a_verdict_loses_nothing_and_the_address_keeps_the_place(visit, marks_bundle, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(110):
        (tmp_path / f"in/{number}").write_bytes(scan(number, bright=False))
    command("score", "in", "--model", marks_bundle, "--out", "r.csv", "--cases", "s", cwd=tmp_path)
    with serving(marks_bundle, "--cases", tmp_path / "s") as server:
        user = visit(server.base_url, server.key)
        page = user.open("marks", "worklist")
        names = user.region("Cases").locator("td:first-child button")
        page.get_by_label("State").first.select_option("")
        page.get_by_label("From").press_sequentially("01012")
        page.get_by_role("button", name="Show more").dblclick()
        expect(names).to_have_count(100)
        id = names.nth(70).get_attribute("data-key")
        names.nth(70).click()

        def judge(*keys):
            expect(user.region("Answer")).to_contain_text("doesn't mean a normal image")
            for key in keys:
                page.keyboard.press(key)

        def latest():
            expect(page).not_to_have_url(re.compile(f"/{id}\\?"))
            page.go_back()
            page.reload()
            case = server.get(f"/cases/{id}").json()
            return case["state"], [e for e, has in case["verdicts"][-1]["labels"].items() if has]

        judge("d", "Enter")
        expect(page.get_by_role("alert")).to_contain_text("the model's own answer")
        judge("b", "Space", "Enter")
        assert latest() == ("corrected", ["bright"])
        judge("m", "d", "Space", "Enter")
        assert latest() == ("corrected", ["bright", "dark"])
        judge()
        server.put(f"/cases/{id}/verdict", json={"labels": {}, "note": "blurred"})
        assert server.get(f"/cases/{id}").json()["state"] == "undecided"
        assert server.get("/cases/agreement").json()["weeks"][0]["reviewed"] == 0
        assert server.get("/cases/agreement?version=0").json()["weeks"] == []
        judge("m", "Enter")
        expect(page.get_by_role("alert")).to_contain_text("it can't be judged. blurred")
        user.press("Save mine instead")
        assert latest() == ("corrected", ["bright", "dark"])

        judge("l")
        page.reload()
        expect(names).to_have_count(100)
        expect(names.nth(70)).to_be_focused()
        expect(page.get_by_label("State").first).to_have_value("")
        server.delete(f"/cases/{id}")
        page.keyboard.press("Enter")
        user.press("Next case")
        expect(user.region("Answer")).to_be_visible()


def test_a_key_without_the_role_is_told_why_there_is_no_worklist(visit, marks_model, tmp_path):
    with Bench(tmp_path / "store", marks_model._model) as bench:
        bench.run(scan(1))
    (tmp_path / "keys").write_text(f"{'k' * 20} predict")
    options = ["--cases", tmp_path / "store", "--api-key-file", tmp_path / "keys"]
    with serving(marks_model._model.folder, *options) as server:
        page = visit(server.base_url, "k" * 20).open("marks", "worklist")
        expect(page.locator("main")).to_contain_text("needs a reviewer's key")
