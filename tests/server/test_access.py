import json
import os
import subprocess
import sys

import pytest

from conceptlens.errors import InvalidRequest
from conceptlens.server.access import read_keys
from helpers import command, disc, encoded, free_port, serving

FILED, GIVEN = "key-from-the-file-0123", "key-from-the-environment"
NAME = "/models/ecr/concepts/c0"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """With keys and TLS."""
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "keys").write_bytes(f"\ufeff# radiology\r\n{FILED}\r\n".encode())
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    command(*request.split(), *files.split(), program=["openssl"], cwd=folder)
    options = (
        "--api-key-file keys --ssl-certfile cert.pem --ssl-keyfile key.pem --annotations names"
    )
    environment = os.environ | {"CONCEPTLENS_API_KEYS": GIVEN}
    with serving(
        "ecr", *options.split(), trust=folder / "cert.pem", cwd=folder, env=environment
    ) as client:
        yield client


def test_every_route_needs_a_key_but_health_and_the_pages_files(guarded):
    spec = guarded.get("/docs.json", headers=bearer(GIVEN)).json()
    assert spec["security"] == [{"key": []}]
    routes = [(method, path) for path, methods in spec["paths"].items() for method in methods]
    for method, path in [*routes, ("get", "/docs.json"), ("get", "/schema.json"), ("post", "/")]:
        for headers in ({}, bearer(FILED[:-1]), bearer(""), {"Authorization": FILED}):
            headers = {name: value.strip() for name, value in headers.items()}
            answer = guarded.request(method, path, headers=headers)
            assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert {guarded.get(path).status_code for path in ("/livez", "/readyz", "/")} == {200}


@pytest.mark.parametrize("key", [FILED, GIVEN])
def test_a_key_from_either_source_works_and_is_never_logged(guarded, key):
    answer = guarded.post("/predict", content=encoded(disc("red", 1)), headers=bearer(key))
    assert answer.status_code == 200 and key not in guarded.log()


def test_with_a_key_one_writes_through_a_proxy_but_not_for_another_site(guarded):
    proxied = bearer(GIVEN) | {"X-Forwarded-For": "192.0.2.1", "Host": "lens.example"}
    for site, status in (("same-origin", 200), ("cross-site", 403)):
        answer = guarded.patch(NAME, json={"name": "x"}, headers=proxied | {"Sec-Fetch-Site": site})
        assert answer.status_code == status
    preflight = guarded.options(NAME, headers={"Origin": "https://other.example"})
    assert "access-control-allow-origin" not in preflight.headers


def test_the_health_check_of_the_container_works_over_tls(guarded):
    probe = (sys.executable, "-m", "conceptlens.server.probe")
    command(guarded.base_url.port, program=probe)
    command(free_port(), program=probe, succeeds=False)


GUARDED = [
    ("GET", "/models/ecr/concepts/c0/examples"),
    ("GET", "/models/ecr/origin"),
    ("PATCH", NAME),
    ("PATCH", f"{NAME}/slots/0"),
    ("PUT", "/models/ecr/default"),
]


def test_a_server_without_keys_makes_one_for_patients_data_and_changes(tmp_path):
    with serving("ecr", "--annotations", tmp_path, "--workers", 2) as server:
        assert f"{server.base_url}/#key={server.key}" in server.log()
        assert server.log().count(server.key) == 1
        assert server.patch(NAME, json={"name": "x"}).is_success
        del server.headers["Authorization"]
        assert {server.request(*route).status_code for route in GUARDED} == {401}
        assert server.post("/predict", content=encoded(disc("red", 1))).is_success
        assert server.get("/metrics").is_success


def test_a_container_makes_no_key_and_refuses_those_routes():
    with serving("ecr", env=os.environ | {"CONCEPTLENS_CONTAINER": "true"}) as server:
        assert server.key is None
        for answer in (server.request(*route) for route in GUARDED):
            assert answer.status_code == 403 and "CONCEPTLENS_API_KEYS" in answer.text


@pytest.mark.skipif(os.geteuid() != 0, reason="a network namespace needs root")
def test_a_worker_knows_which_address_it_listens_on():
    program = (
        "import socket; from conceptlens.server.bento.sockets import listens_on_loopback as check\n"
        "for host in '127.0.0.1', '0.0.0.0':\n"
        "    with socket.create_server((host, 0)): print(check())"
    )
    apart = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "-", sys.executable]
    assert subprocess.check_output([*apart, "-c", program]).split() == [b"True", b"False"]


@pytest.mark.parametrize("text", ["", "# none yet\n", "short", "two words that are long enough"])
def test_a_source_without_good_keys_is_refused_rather_than_ignored(text, tmp_path, monkeypatch):
    (tmp_path / "keys").write_text(text)
    with pytest.raises(InvalidRequest, match="must hold API keys"):
        read_keys(tmp_path / "keys")
    monkeypatch.setenv("CONCEPTLENS_API_KEYS", text)
    with pytest.raises(InvalidRequest, match="CONCEPTLENS_API_KEYS"):
        read_keys(None)


def test_each_request_is_a_line_of_json_with_its_id(guarded):
    own = "0f8fad5b-d9cb-469f-a165-70867728950e"
    answers = [
        guarded.get("/models/ecr", headers=bearer(GIVEN) | {"X-Request-ID": each})
        for each in (own, "IM_0001.dcm")
    ]
    ids = [each.headers["X-Request-ID"] for each in answers]
    assert ids[0] == own and len(ids[1]) == 32
    guarded.get("/models")  # by now the two before it are logged
    entries = [json.loads(line) for line in guarded.log().splitlines()[1:]]
    found = [(e["route"], e["model"], e["status"]) for e in entries if e.get("request_id") in ids]
    assert found == [("/models/{name}", "ecr", 200)] * 2
