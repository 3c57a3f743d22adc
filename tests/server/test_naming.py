import pytest

URL = "/models/ecr/concepts/c1"


def test_a_slot_has_a_prototype_and_every_worker_uses_its_new_name(server):
    shape = server.get("/models/ecr").json()["concepts"][1]
    slot = next(each for each in shape["slots"] if each["share"])
    url, headers = f"{URL}/slots/{slot['slot']}", {"If-Match": slot["etag"]}
    prototype = server.get(url, params={"caption": False}).content

    answer = server.patch(url, json={"name": "<b>mine"}, headers=headers)
    assert answer.json() == {"name": "<b>mine", "note": None, "model_labelled": False}
    assert server.patch(url, json={"name": "theirs"}, headers=headers).status_code == 412
    again = server.patch(url, json={"note": "sure"}, headers={"If-Match": answer.headers["ETag"]})
    assert again.json()["name"] == "<b>mine"
    for _ in range(10):
        answer = server.post(
            "/predict?model=ecr", content=prototype, headers={"Connection": "close"}
        )
        concept = answer.json()["concepts"][1]
        assert (concept["slot"], concept["slot_name"]) == (slot["slot"], "<b>mine")


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.org"},
        {"Host": "example.org"},
        {"X-Forwarded-For": "192.0.2.1"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_other_sites_and_proxies_cant_write(server, headers):
    assert server.patch(URL, json={"name": "x"}, headers=headers).status_code == 403
    assert server.get("/models/ecr").json()["concepts"][1]["name"] == "shape"
