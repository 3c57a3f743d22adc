"""From an archive to verdicts over HTTP, and from those to figures and a training."""

import json
import os
import shutil
import sys

import pytest

from helpers import command, serving, trained
from hospital_parts import PRIVATE, scan

KEYS = {role: f"a-long-key-for-{role}" for role in ("predict", "review", "admin", "plain")}
CASES = 240


def with_key(role):
    return {"Authorization": f"Bearer {KEYS[role]}"}


@pytest.fixture(scope="module")
def store(marks_bundle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    (folder / "in").mkdir()
    for n in range(CASES):
        (folder / f"in/{n}").write_bytes(scan(n, bright=n % 2, dark=n // 2 % 2))
    options = ("--out", "r.csv", "--cases", "store", "--review-share", 0.6)
    command("score", "in", "--model", marks_bundle, *options, cwd=folder)
    return folder / "store"


@pytest.fixture(scope="module")
def server(marks_bundle, store):
    entries = [f"{KEYS[role]} {role} The {role} desk" for role in ("predict", "review", "admin")]
    keys = {"CONCEPTLENS_API_KEYS": ",".join([*entries, KEYS["plain"]])}
    with serving(marks_bundle, "--cases", store, env=os.environ | keys) as client:
        client.headers.update(with_key("review"))
        yield client


def listed(server, **query):
    return server.get("/cases", params={"limit": 200, **query}).json()["cases"]


def test_a_stored_case_is_explained_as_its_upload_would_be(server):
    summary = listed(server, finding="dark")[0]
    number, case = int(summary["name"][1:]), server.get(f"/cases/{summary['id']}").json()
    upload = scan(number, bright=number % 2, dark=1)
    expected = server.post("/predict", content=upload).json()
    assert server.post(f"/predict?case={case['id']}").json() == expected
    assert case["prediction"]["reason"] == expected["reason"]
    located = server.post(f"/locate?case={case['id']}")
    assert located.content == server.post("/locate", content=upload).content
    file = server.get(f"/cases/{case['id']}/image").content
    assert server.post("/predict", content=file).json() == expected
    assert not any(word.encode() in file or word in json.dumps(case) for word in PRIVATE)
    assert summary["name"] not in server.log() + server.get("/metrics").text


def test_each_role_has_its_rights_and_a_plain_key_all(server):
    first, second = (each["id"] for each in listed(server, drawn=False)[:2])
    for path in ("/cases", f"/cases/{first}/image"):
        assert server.get(path, headers=with_key("predict")).status_code == 403
    assert server.post(f"/preview?case={first}", headers=with_key("predict")).status_code == 403
    assert server.post("/predict", content=scan(1), headers=with_key("predict")).is_success
    assert server.delete(f"/cases/{first}").status_code == 403
    assert server.delete(f"/cases/{first}", headers=with_key("admin")).status_code == 204
    assert server.delete(f"/cases/{second}", headers=with_key("plain")).status_code == 204
    assert server.get(f"/cases/{first}").status_code == 404


def test_cases_need_keys_beyond_loopback_and_are_otherwise_not_kept(marks_bundle, store):
    if shutil.which("unshare"):
        arguments = (
            "-m",
            "conceptlens",
            "serve",
            marks_bundle,
            "--cases",
            store,
            "--host",
            "0.0.0.0",
        )
        program = ["unshare", "-rn", sys.executable]
        assert "need API keys" in command(*arguments, program=program, succeeds=False).stderr
    with serving(marks_bundle) as plain:
        assert "--cases" in plain.get("/cases").json()["error"]["message"]


def test_verdicts_become_weighted_data(server, store, marks_bundle, tmp_path):
    def judge(case, etag='"0"'):
        number = int(case["name"][1:])
        labels = {
            "bright": bool(number % 2),
            "dark": bool(number // 2 % 2),
            "rare": number % 5 == 0,
        }
        return server.put(
            f"/cases/{case['id']}/verdict", json={"labels": labels}, headers={"If-Match": etag}
        )

    drawn = listed(server, drawn=True)
    answers = [judge(case).json() for case in drawn]
    assert {each["verdicts"][0]["who"] for each in answers} == {"The review desk"}
    assert {each["verdicts"][0]["chance"] for each in answers} == {0.6}
    assert judge(drawn[0]).status_code == 412
    weeks = server.get("/cases/agreement").json()["weeks"]
    assert sum(week["drawn_reviewed"] for week in weeks) == len(drawn)

    figures = json.loads(command("evaluate", store, "--model", marks_bundle, "--json").stdout)
    assert figures["scores"]["images"] == len(drawn)
    command("cases", "export", store, "--out", tmp_path / "labels.csv")
    weighted = ("--weight-column", "sampling weight", "--model", marks_bundle, "--json")
    again = json.loads(command("evaluate", tmp_path / "labels.csv", *weighted).stdout)
    assert again["scores"]["mean_auroc"] == pytest.approx(figures["scores"]["mean_auroc"], abs=1e-3)
    command("calibrate", store, "--model", marks_bundle, "--out", tmp_path / "local")
    both = ("--model", marks_bundle, "--model", tmp_path / "local")
    assert "would flatter" in command("compare", store, *both, succeeds=False).stderr
    command("compare", store, *both, "--split", "all")
    small = {"steps": 5, "clap": {"width": 8}, "editor": {"steps_ratio": 0}}
    assert any("Images:" in note for note in trained("clap", store, tmp_path / "run", **small))
    assert "Deleted 1 case" in command("cases", "delete", store, "--name", drawn[0]["name"]).stdout
    assert "ROOM1" in command("cases", "show", store).stdout
